import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { textArray, uuidArray } from "../../../db/queryable.ts";
import { column, type RowOf } from "../../../db/rows.ts";
import { deliveries, events, heartbeats, openJobs, outbox, tenants } from "../../../db/schema.ts";
import { IS_OWED } from "../../deliveries/rows.ts";
import { WAITS } from "../../deliveries/states.ts";
import { PROGRESSED_AT } from "./progress.ts";

// Where owed work is, and what stands in its way.

const { text, number, boolean, date, nullable, oneOf } = column;

const OWED = {
  eventId: text,
  consumer: text,
  /** Null while its key is not known. */
  jobId: nullable(text),
  tenant: nullable(text),
  groupId: nullable(text),
  place: oneOf(["outbox", "queued", ...WAITS, "dead"]),
  placedAt: date,
};

export type OwedDelivery = RowOf<typeof OWED>;

const owedWhere = (condition: SQL): SQL => sql`
  select event_id as "eventId", consumer, coalesce(job_id, keyed_job_id) as "jobId", tenant, group_id as "groupId",
    case when state = 'queued' and exists (
      select from ${events} own join ${outbox} using (id) where own.event_id = ${deliveries}.event_id)
      then 'outbox' else state end as place,
    case state when 'queued' then created_at when 'dead' then dead_at else coalesce(in_line_at, parked_at) end as "placedAt"
  from ${deliveries} where ${IS_OWED} and ${condition}`;

export const owedDeliveriesOf = (db: Database, eventIds: readonly string[]): Promise<OwedDelivery[]> =>
  selectRows(db, owedWhere(sql`event_id = any(${uuidArray(eventIds)})`), OWED);

/** Sorts what a batch is owed into kinds that wait for the same thing, and gives the longest waiting of each. */
export function kindsOwedTo(
  db: Database,
  batchId: string,
  limit: number,
): Promise<(OwedDelivery & { events: number })[]> {
  const kind = sql`owed.consumer, place, job.state, job.until > now(), job.crashed_step is null, stopped.name`;
  const statement = sql`
    select * from (
      select owed.*, count(*) over kind as events, row_number() over (kind order by "placedAt", "eventId") as rank
      from (${owedWhere(sql`batch_id = ${batchId}`)}) owed
      left join ${openJobs} job on job.id = "jobId"
      left join ${tenants} stopped on (stopped.consumer, stopped.name) = (owed.consumer, coalesce(job.tenant, owed.tenant))
        and (paused_at is not null or down_since is not null)
      window kind as (partition by ${kind})) ranked
    where rank = 1 order by "placedAt", consumer, "eventId" limit ${limit}`;
  return selectRows(db, statement, { ...OWED, events: number });
}

const STEP = {
  jobId: text,
  consumer: text,
  isAlone: boolean,
  startedAt: date,
  leaseEnd: date,
  progressedAt: date,
};

export type RunningStep = RowOf<typeof STEP>;

/** Of these jobs, and of every job of these consumers that runs alone. */
export function runningSteps(
  db: Database,
  jobIds: readonly string[],
  consumers: readonly string[],
): Promise<RunningStep[]> {
  const statement = sql`
    select id as "jobId", consumer, ran_alone as "isAlone", updated_at as "startedAt",
      case when beat.fence = job.fence then beat.until else job.until end as "leaseEnd",
      ${PROGRESSED_AT} as "progressedAt"
    from ${openJobs} job left join ${heartbeats} beat on job_id = id
    where consumer = any(${textArray(consumers)}) and state = 'running' and (ran_alone or id = any(${uuidArray(jobIds)}))
    order by updated_at`;
  return selectRows(db, statement, STEP);
}
