import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column } from "../../../db/rows.ts";
import { deliveries, events, finishedJobs, openJobs, tenants, WAS_GIVEN_UP } from "../../../db/schema.ts";
import { IS_OPEN_LETTER } from "../../deliveries/rows.ts";

const { text, number, date, nullable } = column;

const TENANT = {
  consumer: text,
  name: text,
  running: number,
  waiting: number,
  waitingSince: nullable(date),
  concurrency: nullable(number),
  rateLimit: nullable(number),
  pausedAt: nullable(date),
  pausedReason: nullable(text),
  failures: number,
  reason: nullable(text),
  downSince: nullable(date),
  probeAt: nullable(date),
  allowance: nullable(number),
  recentStarts: number,
  startedAt: date,
  deadLetters: number,
  givenUp: number,
  isLosingJobs: column.boolean,
  lastLoss: nullable(text),
};

export interface TenantLoad {
  readonly consumer: string;
  readonly name: string;
  readonly running: number;
  readonly waiting: number;
  readonly waitingSince: Date | null;
  readonly concurrency: number | null;
  readonly rateLimit: number | null;
  readonly pausedAt: Date | null;
  readonly pausedReason: string | null;
  readonly failures: number;
  readonly reason: string | null;
  readonly downSince: Date | null;
  readonly probeAt: Date | null;
  readonly allowance: number | null;
  readonly recentStarts: number;
  readonly startedAt: Date;
  /** Those that are not being redriven. */
  readonly deadLetters: number;
  /** Jobs that failed for good in the last hour, and that `onGiveUp` closed. */
  readonly givenUp: number;
  /** Too few of its jobs have completed since the latest of those two kinds. */
  readonly isLosingJobs: boolean;
  /** The error of that latest one. */
  readonly lastLoss: string | null;
}

export interface TenantQuery {
  readonly consumers: readonly string[];
  readonly name?: string;
  /** Only those that are failing, down or paused. */
  readonly troubled?: boolean;
}

/** One result clears a tenant that lost one job. One that loses most of its jobs rarely gets this many in a row. */
const RESULTS_TO_CLEAR = 10;

/**
 * Each tenant's jobs that have failed for good. A message that no worker could read has its tenant only in its event.
 * The greatest pair of time and error is the latest, and finding it takes no sort.
 */
const lossesOf = (chosen: (name: SQL) => SQL): SQL => sql`
  select consumer, name, sum(is_letter) as letters, sum(1 - is_letter) as given_up, max(at) as lost_at,
    (max(array[to_char(at at time zone 'UTC', 'YYYYMMDDHH24MISSUS'), error] collate "C"))[2] as error
  from (
    select ${deliveries}.consumer, 1 as is_letter, greatest(job.updated_at, dead_at) as at,
      coalesce(job.tenant, (select tenant from ${events} where event_id = ${deliveries}.event_id)) as name,
      coalesce(job.reason, ${deliveries}.cause) as error
    from ${deliveries} left join ${openJobs} job on job.id = job_id where ${IS_OPEN_LETTER} and redriven_at is null
    union all select consumer, 0, resolved_at, tenant, details ->> 'reason' from ${finishedJobs}
    where ${sql.raw(WAS_GIVEN_UP)} and resolved_at > now() - interval '1 hour'
      and details ->> 'endedBy' in ('attempts', 'never_retry')) lost
  where name is not null and ${chosen(sql`name`)} group by 1, 2`;

/** Most waiting jobs first, then most recent attempts. */
export function selectTenants(db: Database, query: TenantQuery, limit: number): Promise<TenantLoad[]> {
  const chosen = (name: SQL): SQL => sql`consumer = any(${sql.param(query.consumers)}::text[])
    and ${query.name === undefined ? sql`true` : sql`${name} = ${query.name}`}`;
  const toClear = sql`least(letters + given_up, ${RESULTS_TO_CLEAR})`;
  // Grouped, not joined: after a flood, a join that is planned for the old sizes can take quadratic time.
  const statement = sql`
    with losses as (
      select *, ${toClear} > (select count(*) from (
        select from ${finishedJobs} job where (job.consumer, job.tenant) = (lost.consumer, lost.name)
          and resolved_at > lost_at and not ${sql.raw(WAS_GIVEN_UP)} limit ${RESULTS_TO_CLEAR}) done) as is_losing
      from (${lossesOf(chosen)}) lost),
    loads as (
      select consumer, name, sum(running) as running, sum(waiting) as waiting, min(since) as since, max(starts) as starts,
        sum(letters) as letters, sum(given_up) as given_up, bool_or(is_losing) as is_losing, max(error) as error
      from (
        select consumer, name, 0 as running, 0 as waiting, null::timestamptz as since, failures > 0 or paused_at is not null as is_troubled,
          recent_starts * exp(greatest(-100, extract(epoch from started_at - now()) / 60)) as starts,
          0 as letters, 0 as given_up, false as is_losing, null as error
        from ${tenants} where ${chosen(sql`name`)}
        union all select consumer, name, 0, 0, null, is_losing, 0, letters, given_up, is_losing, error from losses
        union all select consumer, tenant, 0, 1, enqueued_at, false, 0, 0, 0, false, null from ${deliveries}
        where state = 'tenant' and due_at is null and ${chosen(sql`tenant`)}
        union all select consumer, tenant, 1, 0, null, false, 0, 0, 0, false, null from ${openJobs}
        where num_nulls(tenant, step) = 0 and ${chosen(sql`tenant`)}) parts
      group by 1, 2 having ${query.troubled ? sql`bool_or(is_troubled)` : sql`true`}
      order by 4 desc, 3 desc, 6 desc, 1, 2 limit ${limit})
    select consumer, name, running, waiting, since as "waitingSince", concurrency, rate_limit as "rateLimit",
      paused_at as "pausedAt", paused_reason as "pausedReason", coalesce(failures, 0) as failures, reason,
      down_since as "downSince", probe_at as "probeAt", allowance, coalesce(recent_starts, 0) as "recentStarts",
      coalesce(started_at, now()) as "startedAt", letters as "deadLetters", given_up as "givenUp",
      is_losing as "isLosingJobs", error as "lastLoss"
    from loads left join ${tenants} using (consumer, name) order by waiting desc, running desc, starts desc, 1, 2`;
  return selectRows(db, statement, TENANT);
}

/** Those of the jobs' tenants that are paused or down. */
export async function stoppedTenants(
  db: Database,
  ofJobs: readonly { consumer: string; tenant: string | null }[],
): Promise<{ consumer: string; name: string; isPaused: boolean }[]> {
  const wanted = ofJobs.flatMap(({ consumer, tenant }) =>
    tenant === null ? [] : { consumer, name: tenant },
  );
  if (wanted.length === 0) return [];
  const statement = sql`
    select distinct consumer, name, paused_at is not null as "isPaused"
    from json_to_recordset(${JSON.stringify(wanted)}) as wanted(consumer text, name text) join ${tenants} using (consumer, name)
    where paused_at is not null or down_since is not null`;
  return selectRows(db, statement, { consumer: text, name: text, isPaused: column.boolean });
}
