import type { Database } from "../../../db/connection.ts";
import { type FleetState, fleetStates } from "../../../db/consumers.ts";
import { EMAIL_EVENTS_TOPIC } from "../../app/app.ts";
import { quotaShareOf } from "../../app/quota.ts";
import { worryingAge } from "../../app/settings.ts";
import type { ConsumerPlan, Topology } from "../../app/topology.ts";
import { after } from "../../runtime/dates.ts";
import { type ActivityBucket, activitySince, databaseNow } from "../queries/activity.ts";
import { jobsWithoutProgress, type Retrying, retryingJobs, unreportedSenders } from "../queries/progress.ts";
import { consumerNames, secondsBetween } from "./context.ts";
import { type Growth, readGrowth, tenantWithMost } from "./growth.ts";
import { BUCKET_SECONDS, depthOf, total } from "./rates.ts";

// Whether work is getting done, judged from the database alone. The console and the `Stalled`
// metric both ask here, so the alarm cannot disagree with the page.

/** With the activity table's buckets, a stall shows 30 to 45 s after it began. */
const STILL_SECONDS = 30;
const FEWEST_SAMPLES = 3;
/** As the failure-rate alarm counts. */
const FAILING = { seconds: 300, fewest: 5, share: 0.1, latestSeconds: 60 };
/**
 * A running job that has saved no progress for this long says so. It needs a person only if it has a
 * checkpoint, since a handler that never calls `progress` may well be healthy.
 */
export const NO_PROGRESS_SECONDS = 300;
/** A worker shares an error a moment after it met it. */
const SHARING_SECONDS = 5;
/** With no samples to show a trend, a queue in which messages wait this long is not being kept up with. */
const UNSAMPLED = { waitSeconds: 10, fewestMessages: 3 };

export type Stall =
  /** Messages wait, and no worker takes or finishes any. */
  | { readonly kind: "no_worker"; readonly messages: number }
  /** Jobs wait for another transaction. */
  | { readonly kind: "blocked"; readonly lock: string }
  /** A process takes no job, so that one which may have crashed it can run alone. */
  | { readonly kind: "isolated"; readonly since: Date }
  /** Jobs meet errors, and none gets a result. */
  | { readonly kind: "no_result" }
  /** Some work gets done, and some has waited too long. */
  | { readonly kind: "old"; readonly seconds: number }
  /** The app has no supervisor, so only the queue's present depth is known. */
  | { readonly kind: "backlog"; readonly messages: number; readonly hasWorkers: boolean }
  | { readonly kind: "no_reports"; readonly sender: string };

export interface Progress {
  readonly stall: Stall | null;
  readonly growth: Growth | null;
  /** Set while a tenth of its tries or more fail, or are refused by a provider. */
  readonly failing: { readonly failed: number; readonly of: number; readonly seconds: number } | null;
  /** With a stall or failures: the tenant, if there is one, that has most of the waiting work. */
  readonly waitingTenant: string | null;
  /** Long jobs whose checkpoints stand still. */
  readonly withoutProgress: { readonly count: number; readonly since: Date } | null;
  /** An error from before this time is no part of the present trouble. */
  readonly errorsSince: Date;
}

/** For the alarm. One tenant's backlog is that tenant's trouble, and wakes nobody. */
export const isStalled = (progress: Progress | undefined): boolean =>
  Boolean(progress?.stall || (progress?.growth && progress.growth.cause.kind !== "tenant"));

const within = (buckets: readonly ActivityBucket[], seconds: number, now: Date): ActivityBucket[] =>
  buckets.filter(({ bucket }) => secondsBetween(bucket, now) < seconds + BUCKET_SECONDS);

function stallOf(
  { settings }: Pick<ConsumerPlan, "settings">,
  buckets: readonly ActivityBucket[],
  retrying: Pick<Retrying, "oldestAt"> | undefined,
  now: Date,
): Stall | null {
  const recent = within(buckets, STILL_SECONDS, now);
  const retryingSeconds = retrying ? secondsBetween(retrying.oldestAt, now) : 0;
  if (total(recent, "completed") === 0) {
    const depths = recent.flatMap((bucket) => (bucket.backlog === null ? [] : depthOf(bucket)));
    const hasMessages = depths.length >= FEWEST_SAMPLES && depths.every((depth) => depth > 0);
    if (retryingSeconds >= STILL_SECONDS || (hasMessages && total(recent, "setbacks") > 0))
      return { kind: "no_result" };
    // A worker that has a long job in hand, or parks a flood, is at work.
    const latest = within(buckets, BUCKET_SECONDS, now);
    if (hasMessages && total(latest, "working") + total(latest, "deleted") === 0)
      return { kind: "no_worker", messages: Math.round(depths.at(-1) ?? 0) };
  }
  const seconds = Math.max(retryingSeconds, ...recent.map(({ waitedSeconds }) => Math.round(waitedSeconds)));
  return seconds >= worryingAge(settings) ? { kind: "old", seconds } : null;
}

/** It cannot tell a burst from growth, and would rather warn of both than be green through either. */
function unsampledStall(messages: number, buckets: readonly ActivityBucket[], now: Date): Stall | null {
  if (messages === 0) return null;
  const recent = within(buckets, STILL_SECONDS, now);
  const [working, deleted] = [total(recent, "working"), total(recent, "deleted")];
  if (working + deleted === 0) return { kind: "backlog", messages, hasWorkers: false };
  // Workers that are all in long jobs receive nothing, and so report no wait.
  const waited = Math.max(deleted === 0 ? working : 0, ...recent.map(({ waitedSeconds }) => waitedSeconds));
  const isBehind = messages >= UNSAMPLED.fewestMessages && waited >= UNSAMPLED.waitSeconds;
  return isBehind ? { kind: "backlog", messages, hasWorkers: true } : null;
}

function failingOf(buckets: readonly ActivityBucket[], now: Date): Progress["failing"] {
  const [longer, latest] = [FAILING.seconds, FAILING.latestSeconds].map((seconds) => {
    const some = within(buckets, seconds, now);
    const failed = total(some, "failed") + total(some, "putOff");
    return { failed, of: failed + total(some, "completed"), seconds };
  });
  if (!longer || !latest?.failed) return null;
  // After a busy spell, new trouble would take minutes to be a tenth of the longer time.
  return (
    [longer, latest].find(({ failed, of }) => failed >= FAILING.fewest && failed >= FAILING.share * of) ??
    null
  );
}

/** What a worker has seen for itself, which says more than the counts do. */
function reportedStall(fleet: FleetState | undefined, buckets: readonly ActivityBucket[]): Stall | null {
  if (fleet?.blockedBy) return { kind: "blocked", lock: fleet.blockedBy };
  const { waiting, backlog } = buckets.findLast((bucket) => bucket.waiting !== null) ?? {};
  return fleet?.isolatedSince && (waiting || backlog)
    ? { kind: "isolated", since: fleet.isolatedSince }
    : null;
}

/** An open breaker and jobs in backoff meet no new errors, so theirs may be older. */
function errorsSince(fleet: FleetState | undefined, retrying: Retrying | undefined, now: Date): Date {
  if (fleet?.breakerOpen) return after(fleet.breakerOpenedAt ?? now, -SHARING_SECONDS);
  const lately = after(now, -FAILING.latestSeconds - BUCKET_SECONDS);
  return retrying && retrying.oldestAt < lately ? retrying.oldestAt : lately;
}

/** A pause and an open breaker are concerns and alarms of their own, and what was queued meanwhile needs a moment. */
const isExplained = (fleet: FleetState | undefined, now: Date): boolean =>
  Boolean(
    fleet?.pausedAt ||
      fleet?.breakerOpen ||
      (fleet?.resumedAt && secondsBetween(fleet.resumedAt, now) < STILL_SECONDS),
  );

/** By consumer. `backlogs` is for an app with no supervisor to sample its queues: what waits in each now. */
export async function readProgress(
  db: Database,
  topology: Topology,
  backlogs?: ReadonlyMap<string, number>,
): Promise<Map<string, Progress>> {
  const now = await databaseNow(db);
  const names = consumerNames(topology);
  const since = new Date(now.getTime() - FAILING.seconds * 1000);
  const activity = Map.groupBy(await activitySince(db, names, since), ({ consumer }) => consumer);
  const [retrying, fleets] = [await retryingJobs(db, names), await fleetStates(db)];
  const senders = topology.consumers.flatMap(({ name, definition }) => (definition.sendsEmail ? name : []));
  const [sender] = senders.length > 0 ? await unreportedSenders(db, senders, STILL_SECONDS) : [];
  const still = await jobsWithoutProgress(db, NO_PROGRESS_SECONDS);
  const progress = new Map<string, Progress>();
  for (const plan of topology.consumers) {
    const { name, definition, settings } = plan;
    const buckets = activity.get(name) ?? [];
    const lacksReports =
      sender !== undefined && definition.events.some(({ topic }) => topic === EMAIL_EVENTS_TOPIC);
    const fleet = fleets.find((row) => row.name === name);
    const retries = retrying.find(({ consumer }) => consumer === name);
    const stall =
      reportedStall(fleet, buckets) ??
      stallOf(plan, buckets, retries, now) ??
      unsampledStall(backlogs?.get(name) ?? 0, buckets, now) ??
      (lacksReports ? { kind: "no_reports", sender } : null);
    const quota = quotaShareOf(topology.app, definition)?.perSecond ?? Number.POSITIVE_INFINITY;
    const limit = Math.min(settings.rateLimitPerSecond, quota);
    const needsNoWords = isExplained(fleet, now);
    const failing = failingOf(buckets, now);
    const waiting = buckets.findLast((bucket) => bucket.waiting !== null)?.waiting ?? 0;
    progress.set(name, {
      stall: needsNoWords ? null : stall,
      growth: needsNoWords ? null : await readGrowth(db, plan, limit, buckets, now),
      failing,
      waitingTenant: (stall || failing) && (await tenantWithMost(db, plan, waiting)),
      withoutProgress: still.find(({ consumer }) => consumer === name) ?? null,
      errorsSince: errorsSince(fleet, retries, now),
    });
  }
  return progress;
}
