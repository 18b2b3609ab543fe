import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import type { Database } from "./connection.ts";
import {
  activity,
  deadLetters,
  emailEvents,
  groupLocks,
  history,
  jobs,
  openEvents,
  outbox,
} from "./schema.ts";

export interface Expired {
  readonly table: PgTable;
  readonly where: SQL;
}

const daysAgo = (days: number): SQL => sql`now() - interval '1 day' * ${days}`;

/** An unresolved job keeps all that explains it, however old. */
const jobIsNotOpen = sql`not exists (select from ${jobs} job where job.id = old.job_id and job.resolved_at is null)`;

const ACTIVITY_DAYS = 7;

export function expiredRows(historyDays: number, keyDays: { consumer: string; days: number }[]): Expired[] {
  const before = daysAgo(historyDays);
  const stillOwed = sql`exists (select from ${openEvents} open where open.event_id = old.event_id)`;
  return [
    { table: history, where: sql`at < ${before} and ${jobIsNotOpen}` },
    { table: emailEvents, where: sql`at < ${before} and ${jobIsNotOpen}` },
    { table: deadLetters, where: sql`resolved_at < ${before}` },
    { table: outbox, where: sql`published_at < ${before} and not ${stillOwed}` },
    { table: groupLocks, where: sql`used_at < ${daysAgo(1)}` },
    { table: activity, where: sql`bucket < ${daysAgo(ACTIVITY_DAYS)}` },
    ...keyDays.map(({ consumer, days }) => ({
      table: jobs,
      where: sql`consumer = ${consumer} and resolved_at < ${daysAgo(days)}`,
    })),
  ];
}

/** Deletes at most `limit` rows, waits for no lock, and returns how many went. */
export async function prune(db: Database, { table, where }: Expired, limit: number): Promise<number> {
  const { rowCount } = await db.execute(sql`
    delete from ${table} where ctid = any(array(
      select ctid from ${table} old where ${where} limit ${limit} for update skip locked))`);
  return rowCount ?? 0;
}
