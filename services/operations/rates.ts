import type { ActivityBucket } from "../../db/operations/activity.ts";

const BUCKET_SECONDS = 10;

export interface Rates {
  readonly arrivalsPerSecond: number;
  readonly completedPerSecond: number;
  readonly failedPerSecond: number;
  /** How much faster messages leave than arrive. */
  readonly sparePerSecond: number;
}

export type Drain =
  | { readonly state: "empty" | "growing" | "steady" | "unknown" }
  | { readonly state: "draining"; readonly seconds: number };

const isOver = (bucket: ActivityBucket, now: Date): boolean =>
  bucket.bucket.getTime() + BUCKET_SECONDS * 1000 <= now.getTime();

const depthOf = (bucket: ActivityBucket): number => (bucket.backlog ?? 0) + (bucket.inFlight ?? 0);

/**
 * SQS reports no arrivals, so they are what workers took off the queue plus its growth. That needs
 * two samples of its depth; each is the last one of its bucket.
 */
export function ratesOf(buckets: readonly ActivityBucket[], now: Date): Rates | null {
  const sampled = buckets.filter((bucket) => bucket.backlog !== null && isOver(bucket, now));
  const [first, last] = [sampled[0], sampled.at(-1)];
  if (!first || !last || first === last) return null;
  const between = buckets.filter(({ bucket }) => bucket > first.bucket && bucket <= last.bucket);
  const seconds = (last.bucket.getTime() - first.bucket.getTime()) / 1000;
  const rateOf = (column: "deleted" | "completed" | "failed"): number =>
    between.reduce((sum, bucket) => sum + bucket[column], 0) / seconds;
  const sparePerSecond = (depthOf(first) - depthOf(last)) / seconds;
  return {
    arrivalsPerSecond: Math.max(0, rateOf("deleted") - sparePerSecond),
    completedPerSecond: rateOf("completed"),
    failedPerSecond: rateOf("failed"),
    sparePerSecond,
  };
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
    const { completed = 0, failed = 0, backlog = null } = byTime.get(at) ?? {};
    return {
      at: new Date(at),
      completedPerSecond: completed / BUCKET_SECONDS,
      failedPerSecond: failed / BUCKET_SECONDS,
      backlog,
    };
  });
}
