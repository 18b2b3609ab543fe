import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../db/connection.ts";
import { column } from "../../db/rows.ts";
import { consumers, deliveries, openJobs } from "../../db/schema.ts";
import { IS_OWED, IS_PARKED, NEEDS_ITS_MESSAGE, SENT_BY } from "./rows.ts";

/** Twice the longest wait that a message spends in its queue. */
const LONG_AGO = sql`now() - interval '30 minutes'`;

export interface MissingHead {
  /** Of the job that stands in for it. */
  readonly id: string;
  readonly consumer: string;
  readonly groupId: string;
  readonly eventId: string;
  /** False for one that has a stand-in, and has turned up. */
  readonly isMissing: boolean;
}

/** Groups' heads that are nowhere and have no stand-in yet, and stand-ins, known by `cause`, that are needed no more. */
export function findMissingHeads(db: Database, cause: string): Promise<MissingHead[]> {
  // A head in its first attempt has no job that we can see, but it holds a lock on its delivery.
  const statement = sql`
    with stalled as (
      select distinct consumer, group_id from ${deliveries}
      where ${IS_PARKED} and state = 'turn' and parked_at < ${LONG_AGO}
        and consumer not in (select name from ${consumers} where paused_at is not null)),
    heads as materialized (select onceward.head_of_group(consumer, group_id) as event_id, consumer from stalled),
    missing as (
      select md5(consumer || event_id)::uuid as id, consumer, group_id, event_id
      from heads join ${deliveries} using (event_id, consumer)
      where ${IS_OWED} and ${NEEDS_ITS_MESSAGE}
        and (${SENT_BY} <= ${LONG_AGO} or not exists (select from onceward.events where event_id = heads.event_id offset 0))
        and not exists (select from ${openJobs} job
          where job.consumer = heads.consumer and job.event_id = heads.event_id and job.cause is distinct from ${cause}
            and (job.state in ('exhausted', 'invalid', 'held') or greatest(job.until, job.updated_at) > ${LONG_AGO}))
      for update of deliveries skip locked),
    stand_ins as (select id, consumer, group_id, event_id from ${openJobs} where cause = ${cause})
    select id, consumer, group_id as "groupId", event_id as "eventId", id in (select id from missing) as "isMissing"
    from ((table missing except table stand_ins) union all (table stand_ins except table missing)) changed
    order by id limit 1000`;
  const { text, boolean } = column;
  return selectRows(db, statement, {
    id: text,
    consumer: text,
    groupId: text,
    eventId: text,
    isMissing: boolean,
  });
}
