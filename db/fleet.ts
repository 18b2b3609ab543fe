import { eq, type SQL, sql } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { activity, consumers } from "./schema.ts";
import { secondsFromNow, storable } from "./values.ts";

// What all of a consumer's workers share.

export async function isPaused(db: Database, consumer: string): Promise<boolean> {
  const [row] = await db
    .select({ pausedAt: consumers.pausedAt })
    .from(consumers)
    .where(eq(consumers.name, consumer));
  return Boolean(row?.pausedAt);
}

/** Reserves the rate limit's next slot, and returns the milliseconds until it. Idle time earns no burst. */
export async function reserveSlot(db: Database, consumer: string, perSecond: number): Promise<number> {
  const gap = sql`make_interval(secs => ${1 / perSecond})`;
  const { rows } = await db.execute<{ wait: number }>(sql`
    insert into ${consumers} as fleet (name, next_slot_at) values (${consumer}, clock_timestamp() + ${gap})
    on conflict (name) do update set next_slot_at = greatest(fleet.next_slot_at, clock_timestamp()) + ${gap}
    returning extract(epoch from next_slot_at - ${gap} - clock_timestamp())::float8 * 1000 as wait`);
  return Math.max(0, rows[0]?.wait ?? 0);
}

/** Workers renew it each second, so it lapses soon after the last breaker closes or its worker dies. */
const BREAKER_NOTICE_SECONDS = 5;

export async function noteBreakerOpen(db: Database, name: string, reason: string): Promise<void> {
  const notice = {
    breakerOpenUntil: secondsFromNow(BREAKER_NOTICE_SECONDS),
    breakerReason: storable(reason, 1000),
  };
  await db
    .insert(consumers)
    .values({ name, ...notice })
    .onConflictDoUpdate({ target: consumers.name, set: notice });
}

export type Counts = Record<"completed" | "duplicates" | "failed" | "deleted", number>;

async function upsertActivity(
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
  return upsertActivity(db, consumer, counts, Object.fromEntries(sums));
}

export function noteQueueDepth(
  db: Database,
  consumer: string,
  depth: Record<"backlog" | "inFlight", number>,
): Promise<void> {
  return upsertActivity(db, consumer, depth, depth);
}
