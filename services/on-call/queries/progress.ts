import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column, type RowOf } from "../../../db/rows.ts";
import {
  deliveries,
  events,
  FINISHED_PERIOD,
  finishedJobs,
  heartbeats,
  history,
  openJobs,
  PLANNED_WAIT,
} from "../../../db/schema.ts";
import { IS_OWED } from "../../deliveries/rows.ts";

const RETRYING = { consumer: column.text, count: column.number, oldestAt: column.date };

export type Retrying = RowOf<typeof RETRYING>;

/** Jobs that wait to be tried again after an error. A tenant's are that tenant's trouble. */
export function retryingJobs(db: Database, consumers: readonly string[]): Promise<Retrying[]> {
  const statement = sql`
    select consumer, count(*), min(created_at) as "oldestAt" from ${openJobs}
    where consumer = any(${sql.param(consumers)}::text[]) and state in ('waiting', 'unknown')
      and until is not null and tenant is null and cause is distinct from ${PLANNED_WAIT}
    group by 1`;
  return selectRows(db, statement, RETRYING);
}

/** By consumer: owed work, less dead letters, jobs that are running and jobs that have asked for a long wait. */
export async function countWaiting(db: Database): Promise<Map<string, number>> {
  const statement = sql`
    select consumer, greatest(0, sum(count)) as count from (
      select consumer, count(*) from ${deliveries} where ${IS_OWED} and dead_at is null group by 1
      union all
      select consumer, -count(*) from ${openJobs}
      where state = 'running' or (state = 'waiting' and cause = ${PLANNED_WAIT}) group by 1) parts
    group by 1`;
  const rows = await selectRows(db, statement, { consumer: column.text, count: column.number });
  return new Map(rows.map(({ consumer, count }) => [consumer, count]));
}

const TENANT_WAITS = { tenant: column.text, count: column.number };

/** The tenant with the most jobs in its line or waiting to be tried again. */
export async function mostWaitingTenant(
  db: Database,
  consumer: string,
): Promise<RowOf<typeof TENANT_WAITS> | undefined> {
  const statement = sql`
    select tenant, count(*) from (
      select tenant, job_id from ${deliveries} where consumer = ${consumer} and state = 'tenant'
      union
      select tenant, id from ${openJobs} where consumer = ${consumer} and state in ('waiting', 'unknown')
        and cause is distinct from ${PLANNED_WAIT}) waits
    where tenant is not null group by 1 order by 2 desc, 1 limit 1`;
  return (await selectRows(db, statement, TENANT_WAITS))[0];
}

/** The latest error since `since` of the tenant's jobs that have not ended. */
export async function latestErrorOfTenant(
  db: Database,
  { consumer, tenant, since }: { consumer: string; tenant: string; since: Date },
): Promise<{ text: string; at: Date } | undefined> {
  const statement = sql`
    select reason as text, updated_at as at from ${openJobs}
    where consumer = ${consumer} and tenant = ${tenant} and reason is not null
      and cause is distinct from ${PLANNED_WAIT} and updated_at >= ${since.toISOString()}
    order by updated_at desc limit 1`;
  return (await selectRows(db, statement, { text: column.text, at: column.date }))[0];
}

/** Of a running `job` and its `beat`: when its checkpoint last changed, or else when its step began. */
export const PROGRESSED_AT = sql`greatest(beat.progressed_at, job.updated_at)`;

const STILL = { consumer: column.text, count: column.number, since: column.date };

/** Running jobs whose checkpoint has not changed for `seconds` of their present attempt. */
export function jobsWithoutProgress(db: Database, seconds: number): Promise<RowOf<typeof STILL>[]> {
  const statement = sql`
    select consumer, count(*), min(since) as since
    from ${openJobs} job join ${heartbeats} beat on beat.job_id = job.id, ${PROGRESSED_AT} since
    where state = 'running' and checkpoint is not null and since < now() - make_interval(secs => ${seconds})
    group by 1`;
  return selectRows(db, statement, STILL);
}

const EMAILS_CHECKED = 3;

/** The senders whose latest emails, of those that SES has had time to report, it has all said nothing about. */
export async function unreportedSenders(
  db: Database,
  senders: readonly string[],
  seconds: number,
): Promise<string[]> {
  const period = sql.raw(FINISHED_PERIOD);
  const until = sql`now() - make_interval(secs => ${seconds})`;
  const isReported = sql`exists (select from ${history} where job_id = sent.id and kind = 'email_reported' offset 0)`;
  const statement = sql`
    select consumer from unnest(${sql.param(senders)}::text[]) named(consumer), lateral (
      select id from (
        select id, resolved_at, details from ${finishedJobs} where consumer = named.consumer
          and ${period} between now() - interval '1 hour' and ${until} and resolved_at <= ${until}
        order by ${period} desc, resolved_at desc limit 100) latest
      where starts_with(details #>> '{outcome,text}', 'sent')
      order by resolved_at desc limit ${EMAILS_CHECKED}) sent
    group by 1 having count(*) filter (where not ${isReported}) = ${EMAILS_CHECKED}`;
  return (await selectRows(db, statement, { consumer: column.text })).map(({ consumer }) => consumer);
}

/** How many events of each type the app has published. */
export function publishedBetween(
  db: Database,
  { from, to }: { from: Date; to: Date },
): Promise<{ type: string; count: number }[]> {
  const firstSince = (time: Date): SQL => sql`(select onceward.first_event_since(${time.toISOString()}))`;
  const statement = sql`
    select type, count(*) from ${events} where id >= ${firstSince(from)} and id < ${firstSince(to)} group by 1`;
  return selectRows(db, statement, { type: column.text, count: column.number });
}
