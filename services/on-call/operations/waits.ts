import type { Database } from "../../../db/connection.ts";
import { type FleetState, fleetStates } from "../../../db/consumers.ts";
import type { JobRow } from "../../../db/schema.ts";
import { selectJobs } from "../../jobs/store/queries.ts";
import { databaseNow } from "../queries/activity.ts";
import { stoppedTenants } from "../queries/tenants.ts";
import { type OwedDelivery, type RunningStep, runningSteps } from "../queries/waits.ts";
import { type Context, consumerNames, secondsBetween } from "./context.ts";
import { NO_PROGRESS_SECONDS } from "./stalls.ts";
import { WAIT_WORDS } from "./words.ts";

// What a delivery or a job waits for, and since when. Every page and command asks here.

/** Where a person finds what the work waits for. */
export type Obstacle =
  | { readonly kind: "job"; readonly id: string }
  | { readonly kind: "group"; readonly group: string }
  | { readonly kind: "tenant"; readonly consumer: string; readonly tenant: string }
  | { readonly kind: "consumer" | "unknown_outcomes" | "dead_letters"; readonly consumer: string };

export interface Wait {
  readonly because: string;
  /** Since when this work has waited for that. */
  readonly since: Date;
  /** When it next runs, if that is known. */
  readonly until: Date | null;
  readonly on: Obstacle | null;
}

/** A delivery, a job, or both. */
export interface Waiter extends Pick<OwedDelivery, "consumer" | "tenant" | "groupId" | "place" | "placedAt"> {
  /** Its row, if it has begun and not ended. */
  readonly job?: JobRow;
}

interface Surroundings {
  readonly now: Date;
  readonly fleets: readonly FleetState[];
  readonly tenants: Awaited<ReturnType<typeof stoppedTenants>>;
  readonly steps: readonly RunningStep[];
}

const wait = (because: string, since: Date, on: Obstacle | null = null): Wait => ({
  because,
  since,
  until: null,
  on,
});

const later = (one: Date, other: Date): Date => (one > other ? one : other);

/** Null for a step that gives no reason to think that it waits. */
function waitOfRunning(job: JobRow, { now, steps }: Surroundings): Wait | null {
  const step = steps.find(({ jobId }) => jobId === job.id);
  if (!step) return null;
  if (step.leaseEnd < now) return wait("its worker died or froze, and it waits for another", step.leaseEnd);
  const alone = "it runs alone, and its worker starts no other job";
  if (secondsBetween(step.progressedAt, now) >= NO_PROGRESS_SECONDS)
    return wait(`it has saved no progress${step.isAlone ? `; ${alone}` : ""}`, step.progressedAt);
  return step.isAlone ? wait(alone, step.startedAt) : null;
}

function ifForPerson({ consumer, place, placedAt, job }: Waiter): Wait | undefined {
  const since = job?.updatedAt ?? placedAt;
  if (job?.state === "held") {
    const because = "its outcome is unknown, and it waits for a person to resolve it";
    return wait(because, since, { kind: "unknown_outcomes", consumer });
  }
  if (job?.state !== "exhausted" && job?.state !== "invalid" && place !== "dead") return undefined;
  return wait("it waits for a person to redrive or discard it", since, { kind: "dead_letters", consumer });
}

function ifStopped({ consumer, tenant }: Waiter, since: Date, around: Surroundings): Wait | undefined {
  const fleet = around.fleets.find(({ name }) => name === consumer);
  const stopped = around.tenants.find((row) => row.consumer === consumer && row.name === tenant);
  if (fleet?.pausedAt)
    return wait("the consumer is paused", later(since, fleet.pausedAt), { kind: "consumer", consumer });
  if (stopped) {
    const because = stopped.isPaused ? "its tenant is paused" : "its tenant is down";
    return wait(because, since, { kind: "tenant", consumer, tenant: stopped.name });
  }
  if (!fleet?.breakerOpen) return undefined;
  return wait("the consumer's circuit breaker is open", since, { kind: "consumer", consumer });
}

/** It is parked for something other than a time. */
function ifInLine({ consumer, tenant, groupId, place, placedAt }: Waiter): Wait | undefined {
  if (place === "outbox" || place === "queued" || place === "time" || place === "dead") return undefined;
  const because = `it waits for ${WAIT_WORDS[place]}`;
  if (place === "turn" && groupId !== null) return wait(because, placedAt, { kind: "group", group: groupId });
  if (place === "tenant" && tenant !== null)
    return wait(because, placedAt, { kind: "tenant", consumer, tenant });
  return wait(because, placedAt);
}

function ifNotDue({ consumer, job }: Waiter, now: Date): Wait | undefined {
  if (!job?.until || job.until <= now) return undefined;
  const { state, updatedAt, unknownAt, until } = job;
  if (state !== "unknown") return { ...wait(`it waits for ${WAIT_WORDS.time}`, updatedAt), until };
  const because = "its outcome is unknown, and it waits to check on the call";
  return { because, since: unknownAt ?? updatedAt, until, on: { kind: "unknown_outcomes", consumer } };
}

/** No row says which worker holds a message, or which consumers share a process, so "may" is all that is known. */
function waitForWorker({ consumer, place, placedAt, job }: Waiter, { now, steps }: Surroundings): Wait {
  if (place === "outbox" && !job) return wait("its event is still in the outbox", placedAt);
  const since = job ? (job.until ?? job.updatedAt) : placedAt;
  const alone = steps.filter(({ isAlone, leaseEnd }) => isAlone && leaseEnd >= now);
  const ahead = alone.find((step) => step.consumer === consumer) ?? alone[0];
  if (ahead) {
    const because = `it may be behind a job of ${ahead.consumer} that runs alone, whose process starts no other job`;
    return wait(because, later(since, ahead.startedAt), { kind: "job", id: ahead.jobId });
  }
  if (job?.crashedStep) return wait("it waits to run alone, once a worker's other jobs have ended", since);
  if (job || place === "time") return wait("it is due, and waits for a worker", since);
  return wait("it is in the queue, or with a worker", since);
}

/** The first rule that applies decides. What stops a whole consumer or tenant outranks the work's own wait. */
function waitOf(waiter: Waiter, around: Surroundings): Wait | null {
  if (waiter.job?.state === "running") return waitOfRunning(waiter.job, around);
  const own = ifInLine(waiter) ?? ifNotDue(waiter, around.now) ?? waitForWorker(waiter, around);
  return ifForPerson(waiter) ?? ifStopped(waiter, own.since, around) ?? own;
}

/** In the order of the waiters. Null stands for a job that runs and is not held up. */
export async function waitsOf(
  db: Database,
  { topology }: Pick<Context, "topology">,
  waiters: readonly Waiter[],
): Promise<(Wait | null)[]> {
  if (waiters.length === 0) return [];
  const running = waiters.flatMap(({ job }) => (job?.state === "running" ? job.id : []));
  const around = {
    now: await databaseNow(db),
    fleets: await fleetStates(db),
    tenants: await stoppedTenants(db, waiters),
    steps: await runningSteps(db, running, consumerNames(topology)),
  };
  return waiters.map((waiter) => waitOf(waiter, around));
}

/** A delivery is owed until its job has ended, so it also waits while that runs. */
export async function withWaits<Owed extends OwedDelivery>(
  db: Database,
  context: Pick<Context, "topology">,
  owed: readonly Owed[],
): Promise<(Owed & { wait: Wait })[]> {
  if (owed.length === 0) return [];
  const jobs = await selectJobs(
    db,
    owed.flatMap(({ jobId }) => jobId ?? []),
  );
  const waiters = owed.map((delivery): Waiter => {
    const job = jobs.find(({ id, resolvedAt }) => id === delivery.jobId && !resolvedAt);
    return { ...delivery, tenant: job?.tenant ?? delivery.tenant, job };
  });
  const waits = await waitsOf(db, context, waiters);
  return owed.map((delivery, at) => ({
    ...delivery,
    wait: waits[at] ?? wait("its job is running", waiters[at]?.job?.updatedAt ?? delivery.placedAt),
  }));
}
