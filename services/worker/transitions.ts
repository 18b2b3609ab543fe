import type { HistoryKind, Job, Step } from "../../db/schema.ts";
import type { Reconciliation } from "../app/consumer.ts";
import type { ConsumerPlan } from "../app/topology.ts";
import { jitter } from "../runtime/timing.ts";
import { causeOf, type Failure } from "./failure.ts";

// How a job's row changes. No I/O: callers hold the job's lock and save what these return.

export interface Transition {
  readonly job: Job;
  readonly kind?: HistoryKind;
  readonly reason?: string;
  readonly detail?: Record<string, unknown>;
}

const after = (now: Date, seconds: number): Date => new Date(now.getTime() + seconds * 1000);

export const because = (reason: string): Pick<Job, "reason" | "cause"> => ({
  reason,
  cause: causeOf(reason),
});

/** A lease outlasts the deadline by this much at most, which is time to record the outcome. */
const LEASE_GRACE_SECONDS = 5;

/** Leases are not renewed: a call may be under way until its deadline, whether or not its worker lives. */
export const leaseSeconds = ({ settings }: ConsumerPlan): number =>
  settings.timeoutSeconds + Math.min(LEASE_GRACE_SECONDS, settings.timeoutSeconds);

export function leased(job: Job, plan: ConsumerPlan, step: Step, ranAlone: boolean, now: Date): Job {
  const firstCallAt = job.firstCallAt ?? (plan.definition.perform ? now : null);
  return {
    ...job,
    state: "running",
    fence: job.fence + 1,
    step,
    ranAlone,
    firstCallAt,
    until: after(now, leaseSeconds(plan)),
  };
}

/** An earlier unknown outcome outlives any later failure. */
const resting = (job: Job, until: Date | null): Job => ({
  ...job,
  state: job.unknownAt && job.result === null ? "unknown" : "waiting",
  step: null,
  until,
});

export const exhausted = (job: Job): Job => ({ ...job, state: "exhausted", step: null, until: null });

const outOfAttempts = (job: Job, plan: ConsumerPlan): boolean => job.attempts >= plan.settings.attempts;

/** Its lease ran out. Any job in that process may have been the cause, unless this one ran alone. */
export function afterCrash(job: Job, plan: ConsumerPlan): Transition {
  const wasCalling = job.step === "attempt" && plan.definition.perform !== undefined && job.result === null;
  const reason = job.ranAlone
    ? "The worker died or froze while this job ran alone."
    : "The worker died or froze while this job ran, perhaps because of another job.";
  const crashed = {
    ...job,
    ...because(reason),
    attempts: job.attempts + Number(job.ranAlone),
    crashedStep: job.step,
    unknownAt: wasCalling ? job.until : job.unknownAt,
  };
  const givesUp = job.ranAlone && !wasCalling && outOfAttempts(crashed, plan);
  return { job: givesUp ? exhausted(crashed) : resting(crashed, null), kind: "crashed", reason };
}

const OUTAGE_WAIT_SECONDS = 2;
const SHORTEST_WAIT_SECONDS = 0.5;

function waitAfter(failure: Failure, spent: boolean, job: Job, { settings }: ConsumerPlan): number {
  // Ask the provider soon: `afterReconcile` allows for a call that is still on its way.
  if (failure.unknown) return SHORTEST_WAIT_SECONDS;
  if (spent) return jitter(settings.retryWaitSeconds.slice(0, job.attempts).at(-1) ?? 0);
  if (failure.blame === "stop") return 0;
  if (failure.blame === "dependency") return jitter(OUTAGE_WAIT_SECONDS);
  return Math.max(SHORTEST_WAIT_SECONDS, failure.waitSeconds ?? 0);
}

export function afterFailure(job: Job, plan: ConsumerPlan, failure: Failure, now: Date): Transition {
  const { blame, unknown, reason } = failure;
  const spent = blame === "own" || blame === "hopeless" || (blame === "stall" && job.ranAlone);
  const failed: Job = {
    ...job,
    ...because(reason),
    attempts: job.attempts + Number(spent),
    unknownAt: unknown ? now : job.unknownAt,
    crashedStep: blame === "stall" ? (job.step ?? "attempt") : job.crashedStep,
  };
  const givesUp = blame === "hopeless" || (spent && !unknown && outOfAttempts(failed, plan));
  const kind = spent ? "failed" : failure.interrupted ? "interrupted" : "deferred";
  return {
    job: givesUp ? exhausted(failed) : resting(failed, after(now, waitAfter(failure, spent, failed, plan))),
    kind: unknown ? "unknown" : kind,
    reason,
  };
}

const LONGEST_RECONCILE_WAIT_SECONDS = 60;

/** `askedAt` is when the provider was asked: an answer is only as fresh as its question. */
export function afterReconcile(
  job: Job,
  plan: ConsumerPlan,
  answer: Reconciliation<string>,
  askedAt: Date,
  now: Date,
): Transition & { mayCallAgain?: boolean } {
  const { settleSeconds, reconcileWindowSeconds } = plan.settings;
  const { outcome } = answer;
  const waited = (askedAt.getTime() - (job.unknownAt ?? askedAt).getTime()) / 1000;
  if (answer.outcome === "happened" || (outcome === "not_happened" && waited >= settleSeconds)) {
    const result = answer.outcome === "happened" ? answer.result : job.result;
    return {
      job: resting({ ...job, result, unknownAt: null }, null),
      kind: "reconciled",
      detail: { outcome },
    };
  }
  // With no `reconcile`, only a late answer can still come.
  const asksOn = outcome === "cannot_tell" && plan.definition.reconcile !== undefined;
  const left = Math.max(settleSeconds, asksOn ? reconcileWindowSeconds : 0) - waited;
  if (job.result !== null) return { job: resting(job, null) };
  if (left > 0) {
    const growing = Math.min(LONGEST_RECONCILE_WAIT_SECONDS, Math.max(1, waited));
    return { job: resting(job, after(now, Math.min(left, growing))) };
  }
  if (plan.definition.whenUnknown === "retry") return { job: resting(job, null), mayCallAgain: true };
  const reason = "Nobody can tell whether the call took effect, so the job waits for a person.";
  return { job: { ...job, state: "held", step: null, until: null }, kind: "held", reason };
}
