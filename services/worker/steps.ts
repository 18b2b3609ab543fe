import { finishStatement } from "../../db/claims.ts";
import type { Reconciliation } from "../app/consumer.ts";
import { RetryLater } from "../app/errors.ts";
import type { Work } from "../runtime/content.ts";
import type { Lease } from "./admission.ts";
import { withDeadline } from "./deadline.ts";
import type { Delivery } from "./delivery.ts";
import { type Failure, failureOf, provesNoEffect } from "./failure.ts";
import { callHandle, callProvider, callRecord } from "./handlers.ts";
import type { Runtime } from "./runtime.ts";
import { noteLateAnswer, type Setback } from "./settlement.ts";
import type { Shift } from "./shift.ts";
import type { Session } from "./transaction.ts";
import { leaseSeconds } from "./transitions.ts";

/** The job is committed. `next` is its group's parked message whose turn has come. */
export interface Completion {
  readonly next: string | undefined;
}

export interface LeasedJob {
  readonly runtime: Runtime;
  readonly shift: Shift;
  readonly delivery: Delivery<Work>;
  readonly lease: Lease;
  /** `performance.now()` from just before the lease was asked for. */
  readonly askedAt: number;
}

const toJson = (result: unknown): string => JSON.stringify(result) ?? "null";

/** Tells the breaker, and shifts the blame to the dependency if that turns out to be down. */
export async function diagnose(runtime: Runtime, failure: Failure): Promise<Failure> {
  const { breaker, plan } = runtime;
  const outage: Failure = { ...failure, blame: "dependency" };
  if (failure.blame === "database") breaker.open("database", failure.label);
  if (failure.blame === "dependency") breaker.providerFailed(failure.label);
  if (failure.blame === "hopeless") breaker.providerAnswered();
  if (failure.blame !== "own") return failure;
  if (plan.definition.probe) {
    try {
      await runtime.probe();
    } catch (error) {
      breaker.open("provider", failureOf(error).label);
      return outage;
    }
  } else if (failure.unknown) {
    // With no probe, a run of lost answers is the only sign of an outage.
    breaker.providerFailed(failure.label);
    // Under "retry" each of them may be one more effect, and only the attempts put an end to that.
    return breaker.doubtsProvider && plan.definition.whenUnknown !== "retry" ? outage : failure;
  }
  breaker.providerAnswered();
  return failure;
}

async function commit(
  job: LeasedJob,
  body: (session: Session) => unknown,
  isUrgent: boolean,
): Promise<Completion> {
  const closing = finishStatement(job.delivery.jobId, job.lease.fence);
  const finished = await job.runtime.transactions.run(job.shift, { body, closing, isUrgent });
  return { next: finished?.rows[0].next ?? undefined };
}

async function handle(job: LeasedJob): Promise<Completion | Setback> {
  const { runtime, delivery, lease } = job;
  try {
    const completion = await commit(
      job,
      (session) => callHandle(runtime, [delivery], lease.attempt, session),
      false,
    );
    runtime.breaker.providerAnswered();
    return completion;
  } catch (error) {
    return { failure: await diagnose(runtime, failureOf(error)) };
  }
}

async function record(job: LeasedJob, result: string): Promise<Completion | Setback> {
  const { runtime, delivery, lease } = job;
  try {
    return await commit(job, (session) => callRecord(runtime, delivery, lease, result, session), true);
  } catch (error) {
    return { failure: failureOf(error), result };
  }
}

async function perform(job: LeasedJob): Promise<Completion | Setback> {
  const { runtime, shift, delivery, lease } = job;
  const { timeoutSeconds } = runtime.plan.settings;
  let call: Promise<string> | undefined;
  let hasReturned = false;
  let result: string;
  try {
    // The call must end inside the lease, which began before we heard of it. The process may have been frozen since.
    const seconds = Math.min(
      timeoutSeconds,
      leaseSeconds(runtime.plan) - (performance.now() - job.askedAt) / 1000,
    );
    if (seconds < timeoutSeconds / 2)
      throw new RetryLater("Too little of the lease was left to call.", { seconds: 0 });
    result = await withDeadline(seconds, shift.aborted, ({ signal }) => {
      call = callProvider(runtime, "perform", delivery, lease, signal()).then(toJson);
      return call.finally(() => {
        hasReturned = true;
      });
    });
  } catch (error) {
    if (call && !hasReturned) void awaitLateAnswer(job, call);
    const unknown = call !== undefined && !provesNoEffect(error);
    return { failure: await diagnose(runtime, failureOf(error, { unknown })) };
  }
  runtime.breaker.providerAnswered();
  return record(job, result);
}

async function awaitLateAnswer(
  { runtime, delivery, lease }: LeasedJob,
  call: Promise<string>,
): Promise<void> {
  const answer = await call.then(
    (result) => ({ result }),
    (error) => (provesNoEffect(error) ? { reason: failureOf(error).reason } : undefined),
  );
  if (!answer) return;
  await noteLateAnswer(runtime, delivery, lease, answer).catch((error) =>
    runtime.log.warn(
      { jobId: delivery.jobId, error: failureOf(error).label },
      "a late answer could not be stored",
    ),
  );
}

export const RECONCILE_FAILED = "reconcile failed:";

async function reconcile({ runtime, shift, delivery, lease }: LeasedJob): Promise<Setback> {
  try {
    const answer = (await withDeadline(runtime.plan.settings.timeoutSeconds, shift.aborted, ({ signal }) =>
      callProvider(runtime, "reconcile", delivery, lease, signal()),
    )) as Reconciliation<unknown> | undefined;
    if (answer?.outcome !== "happened" && answer?.outcome !== "not_happened")
      return { answer: { outcome: "cannot_tell" } };
    runtime.breaker.providerAnswered();
    return { answer: answer.outcome === "happened" ? { ...answer, result: toJson(answer.result) } : answer };
  } catch (error) {
    // While the provider cannot be asked, the job waits, however long the window has run.
    const failure = await diagnose(runtime, failureOf(error));
    if (failure.blame !== "own" && failure.blame !== "hopeless") return { failure };
    return { answer: { outcome: "cannot_tell" }, reason: `${RECONCILE_FAILED} ${failure.reason}` };
  }
}

/** Runs the step that the lease is for. It never throws. */
export function runStep(job: LeasedJob): Promise<Completion | Setback> {
  const { step, result } = job.lease;
  if (result !== null) return record(job, result);
  if (step === "reconcile") return reconcile(job);
  return job.runtime.plan.definition.perform ? perform(job) : handle(job);
}
