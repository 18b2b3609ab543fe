import { sql } from "drizzle-orm";
import { inNoTable } from "./backlog.ts";
import type { Database } from "./connection.ts";
import { consumers, jobs, openEvents, outbox, parked } from "./schema.ts";

/** Twice the longest wait that a message spends in its queue. */
const LONG_AGO = sql`now() - interval '30 minutes'`;

export const MISSING_HEAD = "The group's first event has not arrived.";
const REASON = `${MISSING_HEAD} Its message may have expired or been purged. If the queue has no backlog, run \`replay --missing\`, or skip it if that finds nothing.`;

/**
 * A group whose head is nowhere would wait forever, and no job would show it. So each such head
 * gets an exhausted job that stands in for it, until the message turns up or a person skips it.
 */
export async function standInForMissingHeads(db: Database): Promise<void> {
  await db.execute(sql`
    with stalled as (
      select distinct consumer, group_id from ${parked}
      where waits_for = 'turn' and parked_at < ${LONG_AGO}
        and consumer not in (select name from ${consumers} where paused_at is not null)),
    heads as (
      select event_id, consumer from stalled, lateral (
        select event_id from ${openEvents} place
        where place.consumer = stalled.consumer and place.group_id = stalled.group_id
        order by position limit 1) head),
    missing as (
      select md5(consumer || event_id)::uuid as id, consumer, group_id, event_id
      from heads join ${openEvents} using (event_id, consumer)
      where ${inNoTable}
        and not exists (select from ${outbox} unsent
          where unsent.event_id = heads.event_id and coalesce(unsent.published_at, now()) > ${LONG_AGO})
        and not exists (select from ${jobs} job
          where job.resolved_at is null and job.consumer = heads.consumer and job.event_id = heads.event_id
            and job.cause is distinct from ${MISSING_HEAD}
            and (job.state in ('exhausted', 'invalid', 'held') or greatest(job.until, job.updated_at) > ${LONG_AGO}))),
    turned_up as (
      delete from ${jobs} where resolved_at is null and cause = ${MISSING_HEAD} and id not in (select id from missing))
    insert into ${jobs} (id, consumer, state, group_id, event_id, cause, reason)
    select id, consumer, 'exhausted', group_id, event_id, ${MISSING_HEAD}, ${REASON} from missing
    on conflict do nothing`);
}
