import type { Database } from "../../../db/connection.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import type { ActivityBucket } from "../queries/activity.ts";
import { latestErrorOfTenant, mostWaitingTenant } from "../queries/progress.ts";
import { secondsBetween } from "./context.ts";
import { BUCKET_SECONDS, total } from "./rates.ts";

// Whether a consumer keeps up, judged by its owed work alone. A fault that nobody foresaw shows here too.

/** Just under a minute, unless the backlog is so large that it is counted less often. */
const SAMPLES = 6;
const NEWEST_SAMPLE_SECONDS = 60;
const FEWEST_JOBS = 3;
/** A backlog that the workers would clear in less than this is the usual noise of a busy consumer. */
const NOISE_SECONDS = 2;
const ERROR_SHARE = 0.1;
const LIMIT_SHARE = 0.8;

export interface Trend {
  readonly from: number;
  readonly to: number;
  readonly since: Date;
  readonly seconds: number;
}

export type GrowthCause =
  /** Most of the waiting work is one tenant's. */
  | { readonly kind: "tenant"; readonly tenant: string; readonly error: { text: string; at: Date } | null }
  | { readonly kind: "errors"; readonly setbacks: number; readonly of: number }
  | { readonly kind: "rate_limit"; readonly perSecond: number }
  /** The workers do their jobs, and too few of them. */
  | { readonly kind: "busy"; readonly perSecond: number; readonly secondsEach: number | null };

export interface Growth extends Trend {
  readonly cause: GrowthCause;
}

const bucketsOf = ({ since }: Pick<Trend, "since">, buckets: readonly ActivityBucket[]): ActivityBucket[] =>
  buckets.filter(({ bucket }) => bucket >= since);

/**
 * Set if waiting work rose through each third of the last minute. Both a third's lowest and its highest
 * sample must rise, so one burst is no trend, however large it is.
 */
export function trendOf(buckets: readonly ActivityBucket[], now: Date): Trend | null {
  const sampled = buckets.filter(({ waiting }) => waiting !== null).slice(-SAMPLES);
  const [first, last] = [sampled[0], sampled[SAMPLES - 1]];
  if (!first || !last || secondsBetween(last.bucket, now) > NEWEST_SAMPLE_SECONDS) return null;
  // Another producer's events have no delivery while they are in the queue.
  const sizes = sampled.map(({ waiting, backlog }) => Math.round(Math.max(waiting ?? 0, backlog ?? 0)));
  const thirds = [sizes.slice(0, 2), sizes.slice(2, 4), sizes.slice(4)];
  const rises = (pick: (...sizes: number[]) => number): boolean => {
    const [early = 0, middle = 0, late = 0] = thirds.map((third) => pick(...third));
    return early < middle && middle < late;
  };
  const seconds = Math.max(BUCKET_SECONDS, secondsBetween(first.bucket, now));
  const trend = { from: sizes[0] ?? 0, to: sizes.at(-1) ?? 0, since: first.bucket, seconds };
  const noise = (NOISE_SECONDS * total(bucketsOf(trend, buckets), "completed")) / seconds;
  const isLarge = trend.to - trend.from >= FEWEST_JOBS && trend.to > noise;
  return isLarge && rises(Math.min) && rises(Math.max) ? trend : null;
}

/** The tenant, if there is one, that has over half of the consumer's `waiting` jobs. */
export async function tenantWithMost(
  db: Database,
  { name, perTenant }: ConsumerPlan,
  waiting: number,
): Promise<string | null> {
  const most = perTenant && (await mostWaitingTenant(db, name));
  return most && most.count * 2 > waiting ? most.tenant : null;
}

/** The first cause that fits. `limit` is the consumer's rate limit or quota, in jobs a second. */
async function causeOf(
  db: Database,
  plan: ConsumerPlan,
  limit: number,
  trend: Trend,
  buckets: readonly ActivityBucket[],
): Promise<GrowthCause> {
  const tenant = await tenantWithMost(db, plan, trend.to);
  if (tenant !== null) {
    const error = await latestErrorOfTenant(db, { consumer: plan.name, tenant, since: trend.since });
    return { kind: "tenant", tenant, error: error ?? null };
  }
  const [completed, setbacks] = [total(buckets, "completed"), total(buckets, "setbacks")];
  const of = completed + setbacks;
  if (setbacks > 0 && setbacks >= ERROR_SHARE * of) return { kind: "errors", setbacks, of };
  if (of / trend.seconds >= LIMIT_SHARE * limit) return { kind: "rate_limit", perSecond: limit };
  const secondsEach = of > 0 ? total(buckets, "busySeconds") / of : null;
  return { kind: "busy", perSecond: completed / trend.seconds, secondsEach };
}

export async function readGrowth(
  db: Database,
  plan: ConsumerPlan,
  limit: number,
  buckets: readonly ActivityBucket[],
  now: Date,
): Promise<Growth | null> {
  const trend = trendOf(buckets, now);
  return trend && { ...trend, cause: await causeOf(db, plan, limit, trend, bucketsOf(trend, buckets)) };
}
