import type { Logger } from "pino";
import { runScript } from "../../../db/connection.ts";
import { wasCutOffBeforeCall } from "../../app/before-call.ts";
import type { Reconciliation } from "../../app/consumer.ts";
import { RetryLater } from "../../app/errors.ts";
import type { Delivery, LateAnswer, Lease, StepEnding } from "../../jobs/inputs.ts";
import { firstHeartbeatSeconds, type Rules } from "../../jobs/rules.ts";
import { type Completion, completion, readFollower } from "../../jobs/store/fast-paths.ts";
import type { Work } from "../../runtime/content.ts";
import { stopLateCalls } from "../protecting/late-calls.ts";
import type { KeptLease } from "../protecting/lease-keeper.ts";
import type { Quota } from "../protecting/quota.ts";
import type { StopSignals } from "../protecting/stop-signals.ts";
import type { WaitWatch } from "../waiting/wait-watch.ts";
import { type Deadline, JobCancelled, withDeadline } from "./deadline.ts";
import { type Dependencies, diagnose } from "./diagnose.ts";
import { DatabaseDown, failureOf, provesNoEffect } from "./failure.ts";
import { concernsWholeBatch, inHalves } from "./halves.ts";
import type { Handlers } from "./handlers.ts";
import { resultAsJson } from "./result.ts";
import { type Forms, oneAfterAnother } from "./shared-transactions.ts";
import type { Script, Session, Transactions } from "./transactions.ts";

export interface StepOptions extends Dependencies {
  readonly rules: Rules;
  readonly handlers: Handlers;
  readonly transactions: Transactions;
  readonly waitWatch: WaitWatch;
  readonly stop: StopSignals;
  readonly log: Logger;
  readonly quota?: Quota;
  /** Records a result that is fresh from `perform`, in a transaction that it may share. */
  readonly recordShared?: (performed: Performed) => Promise<StepOutcome>;
}

interface Performed {
  readonly job: LeasedJob;
  readonly result: string;
}

export interface LeasedJob {
  readonly delivery: Delivery<Work>;
  readonly lease: Lease;
  readonly kept: KeptLease;
  onLateAnswer(answer: LateAnswer): void;
}

/** `follower` is the group's parked message whose turn has come. */
export type StepOutcome = { readonly kind: "committed"; readonly follower: string | undefined } | StepEnding;

const MAX_CHECKPOINT_BYTES = 16 * 1024;

/** Runs the step that the lease is for. It never throws. */
export function runStep(options: StepOptions, job: LeasedJob): Promise<StepOutcome> {
  switch (job.lease.step) {
    case "attempt":
      return options.rules.calls
        ? perform(options, job)
        : handle(options, [job]).then(([outcome]) => outcome as StepOutcome);
    case "reconcile":
      return reconcile(options, job);
    case "record":
      return record(options, job, job.lease.job.result ?? "null");
    case "give_up":
      return giveUp(options, job);
  }
}

/** Runs `script` with the statements that complete its jobs, and returns the group's follower. */
export async function runToCompletion(
  { transactions, stop, pool }: Pick<StepOptions, "transactions" | "stop" | "pool">,
  script: Omit<Script, "closing">,
  complete: (snapshot: { seesLatestCommits: boolean }) => Completion | undefined,
): Promise<string | undefined> {
  let statements: Completion | undefined;
  const closed = await transactions.run(stop, {
    ...script,
    closing(snapshot) {
      statements = complete(snapshot);
      return statements?.closing ?? [];
    },
  });
  if (!statements) return undefined;
  const { afterwards } = statements;
  return readFollower(afterwards.length > 0 ? (await runScript(pool, afterwards))[0] : closed);
}

/** One transaction that runs `body` and completes the jobs. */
async function commit(
  options: StepOptions,
  jobs: readonly LeasedJob[],
  script: Pick<Script, "body" | "isUrgent" | "timeoutSeconds">,
): Promise<StepOutcome> {
  const leased = jobs.map(({ delivery: { jobId }, lease }) => ({ jobId, lease }));
  const follower = await runToCompletion(options, script, (snapshot) =>
    completion(options.rules, leased, snapshot),
  );
  return { kind: "committed", follower };
}

/** Several jobs must be of one tenant and in the same attempt. A batch that fails is split in two. */
export async function handle(options: StepOptions, jobs: readonly LeasedJob[]): Promise<StepOutcome[]> {
  const { handlers, breaker } = options;
  const { attempt, tenant } = (jobs[0] as LeasedJob).lease;
  const deliveries = jobs.map(({ delivery }) => delivery);
  try {
    const committed = await commit(options, jobs, {
      body(session) {
        for (const { kept } of jobs) kept.onCancelled = () => session.deadline.abort(new JobCancelled());
        return handlers.handle(deliveries, attempt, session).finally(() => {
          for (const { kept } of jobs) kept.onCancelled = () => {};
        });
      },
    });
    breaker.providerAnswered();
    return jobs.map(() => committed);
  } catch (error) {
    if (jobs.length > 1 && !concernsWholeBatch(error)) return inHalves(jobs, (part) => handle(options, part));
    const failure = await diagnose(options, error, { tenant });
    return jobs.map(() => ({ kind: "failed", failure }));
  }
}

/** For a step that uses no provider, so that its failure says nothing about one. */
function failedInDatabase({ breaker }: StepOptions, error: unknown, result?: string): StepEnding {
  const failure = failureOf(error);
  if (failure.blame === "database") breaker.databaseFailed(error, failure.label);
  return { kind: "failed", failure, result };
}

function record(options: StepOptions, job: LeasedJob, result: string): Promise<StepOutcome> {
  const body = (session: Session): unknown =>
    options.handlers.record(job.delivery, job.lease, result, session);
  return commit(options, [job], { body, isUrgent: true }).catch((error) =>
    failedInDatabase(options, error, result),
  );
}

/** For jobs in no group, since one transaction can name only one follower. */
export const recordForms = (options: StepOptions): Forms<Performed, StepOutcome> => ({
  alone: ({ job, result }) => record(options, job, result),
  async together(all, timeoutSeconds) {
    const body: Script["body"] = (shared) =>
      oneAfterAnother(shared, all, ({ job, result }, session) =>
        options.handlers.record(job.delivery, job.lease, result, session),
      );
    const jobs = all.map(({ job }) => job);
    const committed = await commit(options, jobs, { body, isUrgent: true, timeoutSeconds });
    return all.map(() => committed);
  },
});

function giveUp(options: StepOptions, job: LeasedJob): Promise<StepOutcome> {
  const body = (session: Session): unknown => options.handlers.giveUp(job.delivery, job.lease, session);
  return commit(options, [job], { body }).catch((error) => failedInDatabase(options, error));
}

function progressOf({ kept }: LeasedJob): (value: unknown) => Promise<void> {
  const save = async (value: unknown): Promise<void> => {
    const json = JSON.stringify(value) ?? "null";
    const bytes = Buffer.byteLength(json);
    if (bytes > MAX_CHECKPOINT_BYTES) {
      throw new RangeError(
        `A checkpoint takes at most ${MAX_CHECKPOINT_BYTES} bytes of JSON, and this one has ${bytes}.`,
      );
    }
    const isOurs = await kept.renew(json).catch((cause) => {
      throw new DatabaseDown("The checkpoint could not be saved.", { cause });
    });
    if (!isOurs) throw new Error("This attempt is over, so its checkpoint was not saved.");
  };
  return (value) => {
    const saving = save(value);
    // A progress listener awaits nothing, and its last call may come after the job. That must not end the process.
    saving.catch(() => {});
    return saving;
  };
}

function jsonOf({ log }: StepOptions, { delivery }: LeasedJob, result: unknown): string {
  const { json, isWhole } = resultAsJson(result);
  if (!isWhole)
    log.warn(
      { jobId: delivery.jobId },
      "a call's result is not JSON, so only what could be read of it is kept",
    );
  return json;
}

/** Runs `perform` or `reconcile` under its deadline. */
function timedCall<Value>(
  { waitWatch, stop }: StepOptions,
  seconds: number,
  call: (deadline: Deadline) => Promise<Value>,
): Promise<Value> {
  return waitWatch.watch((waits) =>
    withDeadline(seconds, stop.aborted, (deadline) => waits.run(() => call(deadline))),
  );
}

async function perform(options: StepOptions, job: LeasedJob): Promise<StepOutcome> {
  const { handlers, breaker, rules, plan } = options;
  const { timeoutSeconds } = plan.settings;
  const { delivery, lease, kept } = job;
  let call: Promise<string> | undefined;
  let signal: AbortSignal | undefined;
  let hasReturned = false;
  let stopWatching: (() => void) | undefined;
  let result: string;
  try {
    if (options.quota) await options.quota.keepToSlot(delivery);
    if (kept.isCancelled) throw new JobCancelled();
    // The process may have been frozen since it got the lease, and the call must end inside it.
    const safeSeconds = (kept.safeUntil - performance.now()) / 1000;
    if (safeSeconds < Math.min(timeoutSeconds, rules.leaseSeconds) / 2) {
      throw new RetryLater("Too little of the lease was left to call.", { seconds: 0 });
    }
    const isRenewed = firstHeartbeatSeconds(rules) !== null;
    result = await timedCall(
      options,
      isRenewed ? timeoutSeconds : Math.min(timeoutSeconds, safeSeconds),
      (deadline) => {
        kept.onLost = () => deadline.abort(new DatabaseDown("The job's lease could not be renewed."));
        kept.onCancelled = () => deadline.abort(new JobCancelled());
        stopWatching = stopLateCalls({
          isLate: () => deadline.isDue() || performance.now() >= kept.safeUntil,
          abort() {
            if (hasReturned) return;
            if (deadline.isDue()) deadline.expire();
            else kept.onLost();
          },
        });
        signal = deadline.signal();
        call = handlers
          .callProvider("perform", delivery, lease, { signal, progress: progressOf(job) })
          .then((answer) => jsonOf(options, job, answer));
        return call.finally(() => {
          hasReturned = true;
          kept.onLost = () => {};
          kept.onCancelled = () => {};
        });
      },
    ).finally(() => stopWatching?.());
  } catch (error) {
    if (wasCutOffBeforeCall(signal)) call = undefined;
    if (call && !hasReturned) {
      call.then(
        (late) => job.onLateAnswer({ result: late }),
        (refusal) => provesNoEffect(refusal) && job.onLateAnswer({ reason: failureOf(refusal).reason }),
      );
    }
    const unknown = call !== undefined && !provesNoEffect(error);
    return { kind: "failed", failure: await diagnose(options, error, { unknown, tenant: lease.tenant }) };
  }
  breaker.providerAnswered();
  return options.recordShared?.({ job, result }) ?? record(options, job, result);
}

async function reconcile(options: StepOptions, job: LeasedJob): Promise<StepEnding> {
  const { handlers, breaker, plan } = options;
  const cannotTell: StepEnding = { kind: "reconciled", answer: { outcome: "cannot_tell" } };
  try {
    const answer = (await timedCall(options, plan.settings.timeoutSeconds, (deadline) =>
      handlers.callProvider("reconcile", job.delivery, job.lease, {
        signal: deadline.signal(),
        progress: progressOf(job),
      }),
    )) as Reconciliation<unknown> | undefined;
    if (answer?.outcome !== "happened" && answer?.outcome !== "not_happened") return cannotTell;
    breaker.providerAnswered();
    if (answer.outcome !== "happened") return { kind: "reconciled", answer };
    return { kind: "reconciled", answer: { ...answer, result: jsonOf(options, job, answer.result) } };
  } catch (error) {
    // While the provider cannot be asked, the job waits, however long the window has run.
    const failure = await diagnose(options, error, { tenant: job.lease.tenant });
    if (failure.blame !== "own" && failure.blame !== "hopeless") return { kind: "failed", failure };
    return { ...cannotTell, failure };
  }
}
