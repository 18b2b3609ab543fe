import type { Pool } from "pg";
import { runScript } from "../../../db/connection.ts";
import { column, readRows } from "../../../db/rows.ts";
import { forIds } from "../../../db/statements.ts";
import { jsonLiteral } from "../../../db/values.ts";

export interface Heartbeat {
  readonly jobId: string;
  readonly fence: number;
  /** JSON, to replace the job's checkpoint. */
  readonly checkpoint?: string;
}

/** Makes each lease end `seconds` from now, unless it has passed to another worker. Answers whether it did. */
export async function renewLeases(
  pool: Pool,
  seconds: number,
  beats: readonly Heartbeat[],
): Promise<boolean[]> {
  const [result] = await runScript(pool, [
    `insert into onceward.heartbeats as old (job_id, fence, until, checkpoint, progressed_at)
    select "jobId", fence, clock_timestamp() + make_interval(secs => ${seconds}), checkpoint,
      case when checkpoint is not null then clock_timestamp() end
    from json_to_recordset(${jsonLiteral(beats)}) as given("jobId" uuid, fence int, checkpoint text)
    where (select job.fence = given.fence and state = 'running' from onceward.open_jobs job where id = "jobId")
    order by 1
    on conflict (job_id) do update
    set fence = excluded.fence, until = excluded.until, checkpoint = coalesce(excluded.checkpoint, old.checkpoint),
      progressed_at = case when excluded.checkpoint = old.checkpoint then old.progressed_at
        else coalesce(excluded.progressed_at, old.progressed_at) end
    where old.fence <= excluded.fence
    returning job_id`,
  ]);
  const renewed = new Set(readRows(result?.rows ?? [], { job_id: column.text }).map((row) => row.job_id));
  return beats.map(({ jobId }) => renewed.has(jobId));
}

/** Those of the jobs that were cancelled. */
export async function cancelledAmong(pool: Pool, jobIds: readonly string[]): Promise<Set<string>> {
  const [result] = await runScript(
    pool,
    forIds(jobIds, (ids) => `select id from onceward.jobs where id = any(${ids}) and ended_by = 'cancel'`),
  );
  return new Set(readRows(result?.rows ?? [], { id: column.text }).map(({ id }) => id));
}
