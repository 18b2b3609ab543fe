import { type Database, inTransaction } from "../../db/connection.ts";
import { addHistory, countInterruptions, lockJobNow, saveJob } from "../../db/jobs.ts";
import { wakeJob } from "../../db/parked.ts";
import type { Job } from "../../db/schema.ts";
import type { Reconciliation } from "../app/consumer.ts";
import type { Lease } from "./admission.ts";
import { blankJobOf, type Delivery, historyOf } from "./delivery.ts";
import type { Failure } from "./failure.ts";
import type { Runtime } from "./runtime.ts";
import type { Report } from "./tally.ts";
import { afterFailure, afterReconcile, type Transition } from "./transitions.ts";

/** How a step ended, short of completing its job. Results are JSON. */
export type Setback =
  | { readonly failure: Failure; readonly result?: string }
  | { readonly answer: Reconciliation<string>; readonly reason?: string };

export interface Settlement {
  readonly report?: Report;
  readonly mayCallAgain?: boolean;
}

async function keepLateAnswer(
  tx: Database,
  job: Job,
  delivery: Delivery,
  lease: Lease,
  answer: LateAnswer,
): Promise<void> {
  const told = "result" in answer ? { detail: { result: JSON.parse(answer.result) } } : answer;
  await addHistory(tx, [historyOf(job, delivery, "late_answer", { attempt: lease.attempt, ...told })]);
  if (!("result" in answer) || job.resolvedAt || job.result !== null) return;
  // The provider has answered after all, so only `record` is left to do.
  const isIdle = ["unknown", "held", "waiting"].includes(job.state);
  await saveJob(tx, {
    ...job,
    result: answer.result,
    unknownAt: null,
    ...(isIdle && { state: "waiting", until: null }),
  });
  await wakeJob(tx, job.id);
}

type LateAnswer = { readonly result: string } | { readonly reason: string };

/** `perform` came back after its deadline. */
export function noteLateAnswer(
  runtime: Runtime,
  delivery: Delivery,
  lease: Lease,
  answer: LateAnswer,
): Promise<void> {
  return inTransaction(runtime.pool, async (tx) => {
    const { job } = await lockJobNow(tx, delivery.jobId);
    if (job) await keepLateAnswer(tx, job, delivery, lease, answer);
  });
}

/** Between two of them the database worked, so a job that meets more is what breaks its connection. */
const FREE_INTERRUPTIONS = 4;

async function blamed(tx: Database, job: Job, failure: Failure): Promise<Failure> {
  const isCause = failure.interrupted && (await countInterruptions(tx, job.id)) >= FREE_INTERRUPTIONS;
  return isCause ? { ...failure, blame: "own" } : failure;
}

function reportOf(before: Job, transition: Transition, setback: Setback): Report | undefined {
  const { job, reason } = transition;
  const kind = transition.kind === "interrupted" ? "deferred" : transition.kind;
  if (kind !== "failed" && kind !== "deferred" && kind !== "unknown" && kind !== "held") return undefined;
  const label = "failure" in setback ? setback.failure.label : undefined;
  return {
    outcome: kind,
    attempt: before.attempts + 1,
    spent: job.attempts > before.attempts,
    label,
    reason,
  };
}

/**
 * Records a setback. With a lease it is safe to repeat: the second time, the lease is gone. With
 * none, the step was a first attempt whose claim was rolled back with it.
 */
export function settle(
  runtime: Runtime,
  delivery: Delivery,
  lease: Lease | undefined,
  setback: Setback,
): Promise<Settlement> {
  const { plan } = runtime;
  return inTransaction(runtime.pool, async (tx) => {
    const { now, job = blankJobOf(plan.name, delivery, now) } = await lockJobNow(tx, delivery.jobId);
    const result = "result" in setback ? setback.result : undefined;
    const isOurs = lease ? job.state === "running" && job.fence === lease.fence : job.state === "waiting";
    if (!isOurs) {
      const weFinishedIt = job.resolvedAt !== null && job.fence === lease?.fence;
      if (lease && result !== undefined && !weFinishedIt)
        await keepLateAnswer(tx, job, delivery, lease, { result });
      return {};
    }
    // The step came back, so it is no longer suspected of a crash.
    const ended: Job = {
      ...job,
      crashedStep: lease && job.crashedStep === job.step ? null : job.crashedStep,
      ranAlone: lease !== undefined && job.ranAlone,
      ...(result !== undefined && { result, unknownAt: null }),
    };
    const transition: Transition & Settlement =
      "failure" in setback
        ? afterFailure(ended, plan, await blamed(tx, job, setback.failure), now)
        : afterReconcile(ended, plan, setback.answer, lease?.startedAt ?? now, now);
    await saveJob(tx, transition.job);
    const { kind, detail, mayCallAgain } = transition;
    const reason =
      [transition.reason, "reason" in setback && setback.reason].filter(Boolean).join(" ") || undefined;
    if (kind) await addHistory(tx, [historyOf(job, delivery, kind, { reason, detail })]);
    return { report: reportOf(job, transition, setback), mayCallAgain };
  });
}
