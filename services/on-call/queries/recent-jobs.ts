import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column } from "../../../db/rows.ts";
import {
  FINISHED_PERIOD,
  finishedJobs,
  heartbeats,
  isResolvedState,
  type JobState,
  openJobs,
  tenants,
  WAS_GIVEN_UP,
} from "../../../db/schema.ts";

export interface JobQuery {
  readonly consumers: readonly string[];
  readonly state?: JobState;
  readonly tenant?: string;
  readonly since?: Date;
  readonly until?: Date;
  /** Only those that have saved a checkpoint. */
  readonly withCheckpoint?: boolean;
  /** Only those that have saved a checkpoint, or whose step has run for this many seconds. */
  readonly longerThan?: number;
  /** Continues a list after the job with this ID and time, in microseconds since 1970. */
  readonly after?: { readonly id: string; readonly at: number };
}

/** Newest first, by when they were resolved or else last changed. */
export function recentJobs(
  db: Database,
  query: JobQuery,
  limit: number,
): Promise<{ id: string; at: number }[]> {
  const { state, tenant, since, until, after, withCheckpoint, longerThan } = query;
  const hasCheckpoint = sql`id = any(array(select job_id from ${heartbeats} where checkpoint is not null))`;
  const afterTime = after && sql`(timestamptz 'epoch' + ${`${after.at} microseconds`}::interval)`;
  const newest = (table: SQL, time: SQL, kind: SQL[], period?: SQL): SQL => {
    const [from, to] = [since, until].map((bound) => bound && sql`${bound.toISOString()}::timestamptz`);
    const conditions = [
      sql`consumer = named.consumer`,
      ...kind,
      tenant !== undefined && sql`tenant = ${tenant}`,
      from && sql`${time} >= ${from}`,
      to && sql`${time} < ${to}`,
      after && sql`${time} <= ${afterTime} and (${time}, id) < (${afterTime}, ${after.id}::uuid)`,
      period && from && sql`${period} > ${from} - interval '10 seconds'`,
      period && (to || after) && sql`${period} <= least(${to ?? null}, ${afterTime ?? null}::timestamptz)`,
      withCheckpoint && hasCheckpoint,
    ].filter((condition) => !!condition);
    return sql`(select id, ${time} as at from ${table} where ${sql.join(conditions, sql` and `)}
      order by ${period && sql`${period} desc,`} 2 desc, id desc limit ${limit})`;
  };
  // Each kind has its own index. The jobs that were given up, and one tenant's, are few among many.
  const isGivenUp = isResolvedState(state) && state !== "done";
  const ofState = isGivenUp
    ? sql`${sql.raw(WAS_GIVEN_UP)} and details ->> 'state' = ${state}`
    : sql`not ${sql.raw(WAS_GIVEN_UP)}`;
  const period = isGivenUp || tenant !== undefined ? undefined : sql.raw(FINISHED_PERIOD);
  const ofOpen = [
    state && sql`state = ${state}`,
    longerThan !== undefined &&
      sql`(${hasCheckpoint} or (state = 'running' and updated_at <= now() - make_interval(secs => ${longerThan})))`,
  ].filter((condition) => !!condition);
  const kinds = [
    !isResolvedState(state) && newest(sql`${openJobs}`, sql`updated_at`, ofOpen),
    longerThan === undefined &&
      (!state || isResolvedState(state)) &&
      newest(sql`${finishedJobs}`, sql`resolved_at`, state ? [ofState] : [], period),
  ].filter((kind) => !!kind);
  const statement = sql`
    select id, (extract(epoch from found.at) * 1000000)::bigint as at
    from unnest(${sql.param(query.consumers)}::text[]) named(consumer), lateral (${sql.join(kinds, sql` union all `)}) found
    order by found.at desc, id desc limit ${limit}`;
  return selectRows(db, statement, { id: column.text, at: column.number });
}

export async function isKnownTenant(
  db: Database,
  consumers: readonly string[],
  name: string,
): Promise<boolean> {
  const ofConsumers = sql`consumer = any(${sql.param(consumers)}::text[])`;
  const statement = sql`
    select where exists (select from ${tenants} where ${ofConsumers} and name = ${name})
      or exists (select from ${finishedJobs} where ${ofConsumers} and tenant = ${name})
      or exists (select from ${openJobs} where ${ofConsumers} and tenant = ${name})`;
  return (await selectRows(db, statement, {})).length > 0;
}
