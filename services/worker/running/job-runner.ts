import type { Hooks } from "../../app/hooks.ts";
import { DELETE, type Disposition, type Next, type Report, release } from "../../jobs/decision.ts";
import {
  type Delivery,
  hasWork,
  type LateAnswer,
  type Lease,
  type Readiness,
  type StepEnding,
  tenantOf,
  type WorkerInput,
} from "../../jobs/inputs.ts";
import { firstLease } from "../../jobs/store/fast-paths.ts";
import { type Applied, applyAll, type OtherKey } from "../../jobs/store/store.ts";
import { batched } from "../../runtime/batched.ts";
import type { Work } from "../../runtime/content.ts";
import { backoff, pause } from "../../runtime/timing.ts";
import type { WorkerMetrics } from "../metrics.ts";
import type { Intake } from "../protecting/intake.ts";
import { isolationGate } from "../protecting/isolation-gate.ts";
import { LeaseKeeper } from "../protecting/lease-keeper.ts";
import { RateLimiter } from "../protecting/rate-limiter.ts";
import { diagnose } from "./diagnose.ts";
import { isOutage, labelOf } from "./failure.ts";
import { type FirstLease, type FirstRun, handleForms, leaseNew, runUnleased } from "./first-attempt.ts";
import { tellOfFailures } from "./on-error.ts";
import { sharedTransactions } from "./shared-transactions.ts";
import { recordForms, runStep, type StepOptions } from "./steps.ts";
import { TenantSteps } from "./tenant-steps.ts";

interface JobRunnerOptions extends StepOptions {
  readonly intake: Intake;
  readonly metrics: WorkerMetrics;
  readonly hooks: Hooks;
}

export interface Ending {
  readonly disposition: Disposition;
  /** The group's parked message whose turn has come. */
  readonly follower?: string;
  /** The job's tenant, if the job ran and others were waiting in its line. */
  readonly line?: string;
  /** Set if the delivery's event has this key instead. Nothing has run. */
  readonly storedKey?: string;
  /** It was parked, so the later messages of its group will have to wait too. */
  readonly isParked?: boolean;
}

/** Why a message is run now, if that says something about its job. */
export type Occasion = "behind_parked" | "turn_came";

/** What to do next, and when the store was asked, by `performance.now()`. */
type Answer = Pick<Applied, "next" | "follower"> &
  Pick<Ending, "line" | "storedKey" | "isParked"> & { readonly askedAt: number };

/** Long enough for several receives to fill one `handleBatch` call, and too short for anyone to notice. */
const BATCH_LINGER_MS = 2;
/** About five minutes. After that the lease runs out, and the job is treated as crashed. */
const TRIES_TO_RECORD = 150;
const STORE_BATCH = { size: 100, lingerMs: 0 };

/** Takes one delivery to its end: done, duplicate, waiting or given up. The machine decides, and this acts. */
export class JobRunner {
  readonly #options: JobRunnerOptions;
  readonly #rate: RateLimiter;
  readonly #leases: LeaseKeeper;
  readonly #tenantSteps: TenantSteps | undefined;
  readonly #runUnleased: (delivery: Delivery<Work>) => Promise<FirstRun | undefined>;
  readonly #leaseNew: (delivery: Delivery<Work>) => Promise<FirstLease>;
  readonly #applyTogether: (input: WorkerInput) => Promise<Applied | OtherKey | undefined | "alone">;
  /** Copies of a job in this process run one at a time, so that no batch holds a job twice. */
  readonly #latestCopy = new Map<string, Promise<Ending>>();

  constructor(options: JobRunnerOptions) {
    const { pool, plan, rules, metrics, stop, log } = options;
    const { batchSize, concurrency } = plan.settings;
    const mayShare = !rules.isOrdered && !rules.perTenant;
    const recordShared = mayShare ? sharedTransactions(plan.settings, log, recordForms(options)) : undefined;
    this.#options = { ...options, recordShared };
    this.#rate = new RateLimiter(pool, plan, metrics, stop.draining, options.quota);
    this.#leases = new LeaseKeeper(pool, rules);
    this.#tenantSteps =
      rules.perTenant && new TenantSteps(options, rules.perTenant, this.#rate, BATCH_LINGER_MS);
    const forms = handleForms(options);
    const handleOne = mayShare ? sharedTransactions(plan.settings, log, forms) : forms.alone;
    this.#runUnleased = plan.definition.handleBatch
      ? batched((deliveries) => runUnleased(options, deliveries), {
          size: Math.min(batchSize, concurrency),
          lingerMs: BATCH_LINGER_MS,
        })
      : handleOne;
    this.#leaseNew = batched((deliveries) => leaseNew(pool, rules, deliveries), STORE_BATCH);
    this.#applyTogether = batched<WorkerInput, Applied | OtherKey | undefined | "alone">(
      // If one job is what failed the batch, it must not fail the others.
      (inputs) =>
        applyAll(pool, rules, inputs).catch((error) =>
          isOutage(error) || inputs.length === 1 ? Promise.reject(error) : inputs.map(() => "alone"),
        ),
      STORE_BATCH,
    );
  }

  /** Never rejects. */
  async run(delivery: Delivery, occasion?: Occasion): Promise<Ending> {
    const start = (): Promise<Ending> => this.#runToEnd(delivery, occasion);
    // Copies that waited here for a tenant that hangs would fill the worker.
    if (this.#hasTenant(delivery)) return start();
    const running = this.#latestCopy.get(delivery.jobId)?.then(start) ?? start();
    this.#latestCopy.set(delivery.jobId, running);
    const ending = await running;
    if (this.#latestCopy.get(delivery.jobId) === running) this.#latestCopy.delete(delivery.jobId);
    return ending;
  }

  async #runToEnd(delivery: Delivery, occasion: Occasion | undefined): Promise<Ending> {
    const { metrics, intake, stop } = this.#options;
    metrics.occupy(1);
    try {
      if (stop.draining.aborted) return { disposition: release(0) };
      const mayStart = intake.acceptsWork && hasWork(delivery) && occasion !== "behind_parked";
      const isWithinRate =
        this.#needsNoSlot(delivery) ||
        (mayStart && !this.#asksFirst(delivery) && (await this.#rate.takeSlot(delivery, false)));
      let readiness: Readiness = { isAlone: false, isWithinRate };
      let answer =
        isWithinRate && this.#looksNew(delivery, occasion) ? await this.#tryAsNew(delivery) : undefined;
      for (;;) {
        const asked = readiness;
        answer ??= await this.#runSteps(delivery, asked.isAlone, () => this.#askToStart(delivery, asked));
        const { next, follower, line, storedKey, isParked } = answer;
        if (next.kind === "end")
          return { disposition: next.disposition, follower, line, storedKey, isParked };
        if (next.kind === "run" || next.kind === "refused")
          throw new TypeError(`A job was left with "${next.kind}".`);
        // The machine asks for the rate limit first, so a job that must run alone has its slot.
        readiness = {
          isAlone: next.kind === "await_isolation",
          isWithinRate: true,
          mayCallAgainAfter: next.mayCallAgainAfter,
        };
        if (next.kind === "await_rate") await this.#rate.takeSlot(delivery, true);
        answer = undefined;
      }
    } catch (error) {
      intake.ownStatementFailed(error);
      return this.#defer(delivery);
    } finally {
      metrics.occupy(-1);
    }
  }

  #hasTenant(delivery: Delivery): boolean {
    return tenantOf(this.#options.rules, delivery) !== undefined;
  }

  /** A tenant's job waits for the consumer's rate limit once it has its lease. */
  #needsNoSlot(delivery: Delivery): boolean {
    return this.#rate.isUnlimited || this.#hasTenant(delivery);
  }

  /** It may end with no attempt, or its slots are others' too, so it takes one only once the machine asks for that. */
  #asksFirst({ content }: Delivery<Work>): boolean {
    const { rules, quota } = this.#options;
    const ageSeconds = (Date.now() - content.event.time.getTime()) / 1000;
    return (
      quota !== undefined || rules.hasSingletons || ageSeconds >= (rules.expiresAfterSeconds ?? Infinity)
    );
  }

  /** A message that comes back with no outcome may have killed a worker, so it is not new: a lease must mark it. */
  #looksNew(delivery: Delivery, occasion: Occasion | undefined): delivery is Delivery<Work> {
    const { intake, rules, stop } = this.#options;
    if (!intake.acceptsWork || stop.draining.aborted || this.#hasTenant(delivery)) return false;
    if (rules.hasSingletons || occasion === "behind_parked") return false;
    const { parked, jobId, message } = delivery;
    // A follower's turn comes once. If it kills this worker, a wake message brings it to the next.
    if (parked && (occasion !== "turn_came" || parked.jobId !== jobId)) return false;
    if (message.handover.hasComeBack || !hasWork(delivery)) return false;
    // The machine judges an event's age by the database's clock. Leave it any that are near the limit.
    const ageDays = (Date.now() - delivery.content.event.time.getTime()) / 86_400_000;
    return ageDays < rules.keyRetentionDays / 2;
  }

  /** Undefined if the job is not new after all. */
  async #tryAsNew(delivery: Delivery<Work>): Promise<Answer | undefined> {
    const { rules, breaker } = this.#options;
    if (rules.calls) return this.#runSteps(delivery, false, () => this.#claim(delivery));
    const ran = await this.#runUnleased(delivery);
    if (ran?.kind === "duplicate") return this.#ended(delivery, { outcome: "duplicate" });
    if (ran?.kind === "done") breaker.providerAnswered();
    if (ran?.kind === "done")
      return { ...this.#ended(delivery, { outcome: "done", attempt: 1 }), follower: ran.follower };
    if (ran?.kind !== "failed") return undefined;
    const failure = await diagnose(this.#options, ran.error);
    if (failure.blame === "stop") return answerOf(release(0));
    if (failure.blame === "database") return answerOf(this.#defer(delivery).disposition);
    return this.#runSteps(delivery, false, () =>
      this.#recordEnding(delivery, undefined, { kind: "failed", failure }, false),
    );
  }

  async #claim(delivery: Delivery<Work>): Promise<Answer> {
    if (this.#options.stop.draining.aborted) return answerOf(release(0));
    const askedAt = performance.now();
    const { claim, at } = await this.#leaseNew(delivery);
    if (claim === "duplicate") return this.#ended(delivery, { outcome: "duplicate" });
    if (claim === "claimed") return { next: { kind: "run", lease: firstLease(at) }, askedAt };
    return this.#askToStart(delivery, { isAlone: false, isWithinRate: true });
  }

  async #askToStart(delivery: Delivery, readiness: Readiness): Promise<Answer> {
    const answer = await this.#apply({
      kind: "delivered",
      delivery,
      readiness: this.#withHoldOff(delivery, readiness),
    });
    return answer ?? answerOf(this.#defer(delivery).disposition);
  }

  /** Runs one step after another, for as long as the machine grants leases. */
  #runSteps(delivery: Delivery, isAlone: boolean, first: () => Promise<Answer>): Promise<Answer> {
    return isolationGate.run(isAlone, async () => {
      let answer = await first();
      while (answer.next.kind === "run" && hasWork(delivery)) {
        const { lease } = answer.next;
        answer = await this.#runLeased(delivery, lease, answer.askedAt, isAlone);
        if (lease.tenant?.waiting) answer = { ...answer, line: lease.tenant.name };
      }
      return answer;
    });
  }

  async #runLeased(
    delivery: Delivery<Work>,
    lease: Lease,
    askedAt: number,
    isAlone: boolean,
  ): Promise<Answer> {
    const kept = this.#leases.keep(delivery.jobId, lease.fence, askedAt);
    try {
      const onLateAnswer = (answer: LateAnswer): void => void this.#recordLateAnswer(delivery, lease, answer);
      const job = { delivery, lease, kept, onLateAnswer };
      const outcome = await (lease.tenant && this.#tenantSteps
        ? this.#tenantSteps.run(job, lease.tenant)
        : runStep(this.#options, job));
      if (outcome.kind !== "committed") return await this.#recordEnding(delivery, lease, outcome, isAlone);
      const report: Report =
        lease.step === "give_up" ? { outcome: "given_up" } : { outcome: "done", attempt: lease.attempt };
      return { ...this.#ended(delivery, report), follower: outcome.follower };
    } finally {
      kept.drop();
    }
  }

  #recordEnding(
    delivery: Delivery,
    lease: Lease | undefined,
    ending: StepEnding,
    isAlone: boolean,
  ): Promise<Answer> {
    const readiness = { isAlone, isWithinRate: this.#needsNoSlot(delivery) };
    return this.#insist(lease !== undefined, () => ({
      ...ending,
      delivery,
      lease,
      readiness: this.#withHoldOff(delivery, readiness),
    }));
  }

  async #recordLateAnswer(delivery: Delivery, lease: Lease, answer: LateAnswer): Promise<void> {
    await this.#insist(true, () => ({ kind: "answered_late", delivery, lease, answer })).catch((error) =>
      this.#options.log.warn(
        { jobId: delivery.jobId, error: labelOf(error) },
        "a late answer could not be stored",
      ),
    );
  }

  /** Waits for a busy job and, if told to, for the database: a result or a proof that is lost here becomes an unknown outcome. */
  async #insist(outwaitsFailures: boolean, input: () => WorkerInput): Promise<Answer> {
    const { intake, stop } = this.#options;
    for (let tries = 1; ; tries += 1) {
      const isLast = tries === TRIES_TO_RECORD || stop.aborted.aborted;
      const told = input();
      const answer = await this.#apply(told).catch((error) => {
        if (!outwaitsFailures || isLast) throw error;
        intake.ownStatementFailed(error);
      });
      if (answer) return answer;
      if (isLast) return answerOf(this.#defer(told.delivery).disposition);
      await pause(backoff(tries, 20, 2000), stop.aborted);
    }
  }

  /** Undefined if another transaction has the job. */
  async #apply(input: WorkerInput): Promise<Answer | undefined> {
    const { pool, rules, metrics, hooks, log } = this.#options;
    const askedAt = performance.now();
    const together = await this.#applyTogether(input);
    const [applied] = together === "alone" ? await applyAll(pool, rules, [input]) : [together];
    if (applied && "storedKey" in applied) return { ...answerOf(release(0)), ...applied };
    for (const report of applied?.reports ?? []) metrics.report(input.delivery, report);
    if (!applied) return undefined;
    tellOfFailures(hooks, rules, log, input, applied);
    const isParked = applied.effects.some(({ kind }) => kind === "park");
    return { next: applied.next, follower: applied.follower, isParked, askedAt };
  }

  #withHoldOff({ message }: Delivery, readiness: Readiness): Readiness {
    const { stop, intake } = this.#options;
    if (stop.draining.aborted) return { ...readiness, holdOffSeconds: 0 };
    return intake.acceptsWork ? readiness : { ...readiness, holdOffSeconds: intake.passingWait(message) };
  }

  #ended(delivery: Delivery, report: Report): Answer {
    this.#options.metrics.report(delivery, report);
    return answerOf(DELETE);
  }

  #defer(delivery: Delivery): Ending {
    const { metrics, intake } = this.#options;
    metrics.report(delivery, { outcome: "deferred" });
    return { disposition: release(intake.passingWait(delivery.message)) };
  }
}

const answerOf = (disposition: Disposition): Answer => ({
  next: { kind: "end", disposition } satisfies Next,
  askedAt: 0,
});
