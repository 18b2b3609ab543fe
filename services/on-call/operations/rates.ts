import type { Counts } from "../../../db/fleet.ts";
import type { ActivityBucket } from "../queries/activity.ts";

export const BUCKET_SECONDS = 10;

export interface Rates {
  readonly arrivalsPerSecond: number;
  readonly completedPerSecond: number;
  /** With the calls that a provider refused, which spend no attempt. */
  readonly failedPerSecond: number;
  /** How much faster messages leave than arrive. */
  readonly sparePerSecond: number;
}

export type Drain =
  | { readonly state: "empty" | "growing" | "steady" | "unknown" }
  | { readonly state: "draining"; readonly seconds: number };

export const total = (buckets: readonly ActivityBucket[], count: keyof Counts): number =>
  buckets.reduce((sum, bucket) => sum + bucket[count], 0);

const isOver = (bucket: ActivityBucket, now: Date): boolean =>
  bucket.bucket.getTime() + BUCKET_SECONDS * 1000 <= now.getTime();

export const depthOf = (bucket: ActivityBucket): number => (bucket.backlog ?? 0) + (bucket.inFlight ?? 0);

const sampledOf = (buckets: readonly ActivityBucket[], now: Date): ActivityBucket[] =>
  buckets.filter((bucket) => bucket.backlog !== null && isOver(bucket, now));

/** The time that rates are averages of. It is short while a supervisor is new, and empty before its second sample. */
export function spanOf(buckets: readonly ActivityBucket[], now: Date): { from: Date; to: Date } {
  const sampled = sampledOf(buckets, now);
  const endOf = (one?: ActivityBucket): Date =>
    one ? new Date(one.bucket.getTime() + BUCKET_SECONDS * 1000) : now;
  return { from: endOf(sampled[0]), to: endOf(sampled.at(-1)) };
}

/**
 * SQS reports no arrivals, so they are what workers took off the queue, but for wake messages, plus its
 * growth. That needs two samples of its depth; each is the last one of its bucket.
 */
export function ratesOf(buckets: readonly ActivityBucket[], now: Date): Rates | null {
  const sampled = sampledOf(buckets, now);
  const [first, last] = [sampled[0], sampled.at(-1)];
  if (!first || !last || first === last) return null;
  const between = buckets.filter(({ bucket }) => bucket > first.bucket && bucket <= last.bucket);
  const seconds = (last.bucket.getTime() - first.bucket.getTime()) / 1000;
  const rateOf = (count: keyof Counts): number => total(between, count) / seconds;
  const sparePerSecond = (depthOf(first) - depthOf(last)) / seconds;
  return {
    arrivalsPerSecond: Math.max(0, rateOf("deleted") - rateOf("woken") - sparePerSecond),
    completedPerSecond: rateOf("completed"),
    failedPerSecond: rateOf("failed") + rateOf("putOff"),
    sparePerSecond,
  };
}

const PACE_BUCKETS = 2;
/** Between two buckets, and beyond the few messages that chance accounts for. */
const STEADY = { share: 0.25, messages: 3 };

/**
 * The rates of the last 20 s, if workers kept one pace through them and since. After a resume, an outage
 * or a new task, an average would be far from the truth, and this is null until the pace has settled.
 */
export function presentRatesOf(
  buckets: readonly ActivityBucket[],
  now: Date,
  resumedAt?: Date | null,
): Rates | null {
  const last = buckets.filter((bucket) => isOver(bucket, now)).slice(-PACE_BUCKETS - 1);
  // The first bucket gives only its sample, which may have been taken at any time in it.
  const [first, earlier, later] = last;
  if (!first || !earlier || !later || (resumedAt && resumedAt > first.bucket)) return null;
  const isSteady =
    Math.abs(later.deleted - earlier.deleted) <= Math.max(STEADY.messages, STEADY.share * later.deleted);
  const isFaster = buckets.some(
    (bucket) => !isOver(bucket, now) && bucket.deleted > later.deleted * (1 + STEADY.share) + STEADY.messages,
  );
  return isSteady && !isFaster ? ratesOf(last, now) : null;
}

export function drainOf(backlog: number | undefined, rates: Rates | null): Drain {
  if (backlog === 0) return { state: "empty" };
  if (backlog === undefined || !rates) return { state: "unknown" };
  if (rates.sparePerSecond <= 0) return { state: rates.sparePerSecond < 0 ? "growing" : "steady" };
  return { state: "draining", seconds: Math.ceil(backlog / rates.sparePerSecond) };
}

export interface ChartPoint {
  readonly at: Date;
  readonly completedPerSecond: number;
  readonly failedPerSecond: number;
  /** Null where the supervisor took no sample. */
  readonly backlog: number | null;
}

/** One point for each finished bucket of the last `seconds`, idle ones included. */
export function chartOf(buckets: readonly ActivityBucket[], now: Date, seconds: number): ChartPoint[] {
  const byTime = new Map(buckets.map((bucket) => [bucket.bucket.getTime(), bucket]));
  const step = BUCKET_SECONDS * 1000;
  const end = Math.floor(now.getTime() / step) * step;
  const length = seconds / BUCKET_SECONDS;
  return Array.from({ length }, (_, index) => {
    const at = end - (length - index) * step;
    const { completed = 0, failed = 0, putOff = 0, backlog = null } = byTime.get(at) ?? {};
    return {
      at: new Date(at),
      completedPerSecond: completed / BUCKET_SECONDS,
      failedPerSecond: (failed + putOff) / BUCKET_SECONDS,
      backlog,
    };
  });
}
