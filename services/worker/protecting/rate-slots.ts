import type { Pool } from "pg";
import { NO_LOCK_TIMEOUT, runCall, WITHOUT_DISK } from "../../../db/connection.ts";
import { prepared } from "../../../db/prepared.ts";
import { column, readRows } from "../../../db/rows.ts";

export interface SlotRequest {
  readonly jobId: string;
  readonly eventId: string;
  readonly groupId: string | null;
  /** The machine has asked for a slot. Otherwise the job gets one only if an attempt seems to come next. */
  readonly isNeeded: boolean;
}

/** The plan is kept, and the tables swing between empty and large. */
const KEPT_PLAN = ["set local enable_seqscan = off", "set local jit = off"].map(prepared);

const RESERVE = prepared(`
  with wanted as (
    select at, row_number() over (order by at desc) as from_last
    from json_to_recordset($3) as given(at int, job uuid, event uuid, name text, needed boolean)
    where needed or (
      coalesce((select state = 'waiting' and result is null and ended_by is null and coalesce(until <= now(), true)
        from onceward.jobs where id = job), true)
      and coalesce(event = onceward.head_of_group($1::text, given.name), true))),
  reserved as (
    insert into onceward.consumers as fleet (name, next_slot_at)
    select $1::text, clock_timestamp() + make_interval(secs => $2) * count(*) from wanted having count(*) > 0
    on conflict (name) do update
    set next_slot_at = greatest(fleet.next_slot_at, clock_timestamp()) + make_interval(secs => $2) * (select count(*) from wanted)
    returning next_slot_at)
  select at, extract(epoch from next_slot_at - make_interval(secs => $2) * from_last - clock_timestamp()) * 1000 as wait from wanted, reserved`);

/**
 * Reserves the rate limit's next slots, evenly spaced, and returns the milliseconds until each job's.
 * A duplicate, or a job that must wait anyway, gets none. Idle time earns no burst.
 */
export async function reserveSlots(
  pool: Pool,
  consumer: string,
  perSecond: number,
  requests: readonly SlotRequest[],
): Promise<(number | undefined)[]> {
  const rows = requests.map(({ jobId, eventId, groupId, isNeeded }, at) => ({
    at,
    job: jobId,
    event: eventId,
    name: groupId,
    needed: isNeeded,
  }));
  const result = await runCall(pool, [
    // Every worker waits for this one row, so nobody holds it while the disk is written. A crash only frees slots.
    WITHOUT_DISK,
    NO_LOCK_TIMEOUT,
    ...KEPT_PLAN,
    RESERVE.with(consumer, String(1 / perSecond), JSON.stringify(rows)),
  ]);
  const slots = readRows(result.rows, { at: column.number, wait: column.number });
  const waits = new Map(slots.map(({ at, wait }) => [at, Math.max(0, wait)]));
  return requests.map((_, at) => waits.get(at));
}
