import { type SQL, sql } from "drizzle-orm";
import type { PgUpdateSetSource } from "drizzle-orm/pg-core";
import type { Pool } from "pg";
import { type Database, runScript } from "./connection.ts";
import { prepared } from "./prepared.ts";
import { activity, consumers } from "./schema.ts";
import { secondsFromNow, storable } from "./values.ts";

// What all of a consumer's workers share.

const PAUSED = prepared("select from onceward.consumers where name = $1 and paused_at is not null");

/** Each worker asks once a second, so it takes one round trip. */
export async function isPaused(pool: Pool, consumer: string): Promise<boolean> {
  const [paused] = await runScript(pool, [PAUSED.with(consumer)]);
  return paused?.rowCount === 1;
}

/** Workers renew a notice each second, so it lapses soon after its cause ends or its worker dies. */
const NOTICE_SECONDS = 5;

async function noteOnFleet(
  db: Database,
  name: string,
  notice: PgUpdateSetSource<typeof consumers>,
  renewal: PgUpdateSetSource<typeof consumers> = {},
): Promise<void> {
  await db
    .insert(consumers)
    .values({ ...notice, name } as typeof consumers.$inferInsert)
    .onConflictDoUpdate({ target: consumers.name, set: { ...notice, ...renewal } });
}

export const noteBreakerOpen = (db: Database, name: string, reason: string): Promise<void> =>
  noteOnFleet(
    db,
    name,
    {
      breakerOpenUntil: secondsFromNow(NOTICE_SECONDS),
      breakerReason: storable(reason, 1000),
      breakerOpenedAt: sql`now()`,
    },
    {
      breakerOpenedAt: sql`case when ${consumers.breakerOpenUntil} > now() then ${consumers.breakerOpenedAt} else now() end`,
    },
  );

export const noteIsolation = (db: Database, name: string, seconds: number): Promise<void> =>
  noteOnFleet(db, name, {
    isolatedUntil: secondsFromNow(NOTICE_SECONDS),
    isolatedSince: secondsFromNow(-seconds),
  });

/** Long enough for a blocked job's backoff, and for its next attempt to be found waiting too. */
const BLOCKED_NOTICE_SECONDS = 25;

export const noteBlocked = (db: Database, name: string, lock: string): Promise<void> =>
  noteOnFleet(db, name, {
    blockedUntil: secondsFromNow(BLOCKED_NOTICE_SECONDS),
    blockedBy: storable(lock, 1000),
  });

export const noteLastError = (db: Database, name: string, reason: string): Promise<void> =>
  noteOnFleet(db, name, { lastError: storable(reason, 1000), lastErrorAt: sql`now()` });

export type Counts = Record<
  | "completed"
  | "duplicates"
  | "failed"
  | "deleted"
  | "woken"
  | "setbacks"
  | "putOff"
  | "busySeconds"
  | "working"
  | "waitedSeconds",
  number
>;

export async function upsertActivity(
  db: Database,
  consumer: string,
  values: Record<string, number>,
  set: Record<string, number | SQL>,
): Promise<void> {
  const bucket = sql`date_bin('10 seconds', now(), 'epoch')`;
  await db
    .insert(activity)
    .values({ consumer, bucket, ...values })
    .onConflictDoUpdate({ target: [activity.consumer, activity.bucket], set });
}

export function addCounts(db: Database, consumer: string, counts: Counts): Promise<void> {
  const sums = Object.entries(counts).map(([name, count]) => [
    name,
    sql`${activity[name as keyof Counts]} + ${count}`,
  ]);
  const waitedSeconds = sql`greatest(${activity.waitedSeconds}, ${counts.waitedSeconds})`;
  return upsertActivity(db, consumer, counts, { ...Object.fromEntries(sums), waitedSeconds });
}

export function noteSample(
  db: Database,
  consumer: string,
  sample: Record<"backlog" | "inFlight", number> | Record<"waiting", number>,
): Promise<void> {
  return upsertActivity(db, consumer, sample, sample);
}
