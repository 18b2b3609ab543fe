import { withDatabase } from "../../db/connection.ts";
import { reserveSlot } from "../../db/fleet.ts";
import { batched } from "../runtime/batched.ts";
import type { Work } from "../runtime/content.ts";
import { backoff, pause } from "../runtime/timing.ts";
import { type Admission, admit, type Ending, type Lease, type Readiness } from "./admission.ts";
import { DELETE, type Delivery, hasWork, release } from "./delivery.ts";
import { type FirstRun, leaseNew, runUnleased } from "./first-attempt.ts";
import type { Runtime } from "./runtime.ts";
import { type Setback, type Settlement, settle } from "./settlement.ts";
import type { Shift } from "./shift.ts";
import { solitude } from "./solitude.ts";
import { diagnose, runStep } from "./steps.ts";
import { passingWait } from "./waiting.ts";

/** Long enough for several receives to fill one `handleBatch` call, and too short for anyone to notice. */
const BATCH_LINGER_MS = 2;
/** About five minutes. After that the lease runs out, and the job is treated as crashed. */
const SETTLE_TRIES = 150;

const DUPLICATE: Ending = { disposition: DELETE, report: { outcome: "duplicate" } };

/** The job is not over: ask admission again, this much better prepared. */
type Again = { readonly again: Readiness };

/** Takes one delivery to its end: done, duplicate, waiting or given up. */
export class JobRunner {
  readonly #runtime: Runtime;
  readonly #shift: Shift;
  readonly #runUnleased: (delivery: Delivery<Work>) => Promise<FirstRun>;
  readonly #leaseNew: (delivery: Delivery<Work>) => Promise<Lease | "duplicate" | undefined>;
  /** Copies of a job in this process take turns, so that no batch holds a job twice. */
  readonly #latestCopy = new Map<string, Promise<Ending>>();

  constructor(runtime: Runtime, shift: Shift) {
    const { definition, settings } = runtime.plan;
    this.#runtime = runtime;
    this.#shift = shift;
    this.#runUnleased = definition.handleBatch
      ? batched((deliveries) => runUnleased(runtime, shift, deliveries), {
          size: Math.min(settings.batchSize, settings.concurrency),
          lingerMs: BATCH_LINGER_MS,
        })
      : async (delivery) => (await runUnleased(runtime, shift, [delivery]))[0];
    this.#leaseNew = batched((deliveries) => leaseNew(runtime, deliveries), { size: 100, lingerMs: 0 });
  }

  /** Never rejects. */
  async run(delivery: Delivery): Promise<Ending> {
    const start = (): Promise<Ending> => this.#runToEnd(delivery);
    const running = this.#latestCopy.get(delivery.jobId)?.then(start) ?? start();
    this.#latestCopy.set(delivery.jobId, running);
    const ending = await running;
    if (this.#latestCopy.get(delivery.jobId) === running) this.#latestCopy.delete(delivery.jobId);
    if (ending.report) this.#runtime.tally.report(delivery, ending.report);
    return ending;
  }

  async #runToEnd(delivery: Delivery): Promise<Ending> {
    const { tally, plan } = this.#runtime;
    const isUnlimited = plan.settings.rateLimitPerSecond === Number.POSITIVE_INFINITY;
    tally.occupy(1);
    try {
      if (this.#shift.draining.aborted) return { disposition: release(0) };
      let turn: Ending | Again = { again: {} };
      if (isUnlimited && this.#runtime.acceptsWork && this.#looksNew(delivery))
        turn = await this.#tryAsNew(delivery);
      while ("again" in turn) {
        const readiness = { ...turn.again, hasSlot: turn.again.hasSlot || isUnlimited };
        turn = await solitude.run(readiness.alone === true, () => this.#admitAndRun(delivery, readiness));
        if ("again" in turn && turn.again.hasSlot === false) turn = await this.#awaitSlot(turn.again);
      }
      return turn;
    } catch (error) {
      this.#runtime.databaseFailed(error);
      return {
        disposition: release(passingWait(this.#runtime, delivery.message)),
        report: { outcome: "deferred" },
      };
    } finally {
      tally.occupy(-1);
    }
  }

  #holdOffSeconds({ message }: Delivery): number | undefined {
    if (this.#shift.draining.aborted) return 0;
    return this.#runtime.acceptsWork ? undefined : passingWait(this.#runtime, message);
  }

  #looksNew(delivery: Delivery): delivery is Delivery<Work> {
    if (delivery.parked || !hasWork(delivery)) return false;
    // Admission judges an event's age by the database's clock. Leave it any that are near the limit.
    const ageDays = (Date.now() - delivery.content.event.time.getTime()) / 86_400_000;
    return ageDays < this.#runtime.plan.settings.keyRetentionDays / 2;
  }

  async #tryAsNew(delivery: Delivery<Work>): Promise<Ending | Again> {
    const { perform, ordered } = this.#runtime.plan.definition;
    // A message that comes back with no outcome may have killed a worker. A committed lease marks it.
    if (perform || ordered || delivery.message.receiveCount > 1) {
      return solitude.run(false, async () => {
        if (this.#shift.draining.aborted) return { disposition: release(0) };
        const askedAt = performance.now();
        const lease = await this.#leaseNew(delivery);
        if (lease === "duplicate") return DUPLICATE;
        return lease ? this.#runLeased(delivery, lease, askedAt) : { again: {} };
      });
    }
    const ran = await this.#runUnleased(delivery);
    if (ran === "duplicate") return DUPLICATE;
    if (ran === "done") {
      this.#runtime.breaker.providerAnswered();
      return { disposition: DELETE, report: { outcome: "done", attempt: 1 } };
    }
    if (ran?.blame === "stop") return { disposition: release(0) };
    if (ran?.blame === "database") throw new Error(ran.label);
    if (ran) await this.#settle(delivery, undefined, { failure: await diagnose(this.#runtime, ran) });
    return { again: {} };
  }

  async #admitAndRun(delivery: Delivery, readiness: Readiness): Promise<Ending | Again> {
    const askedAt = performance.now();
    const holdOffSeconds = this.#holdOffSeconds(delivery);
    const admission: Admission = await admit(this.#runtime, delivery, { ...readiness, holdOffSeconds });
    if ("disposition" in admission) return admission;
    if ("lease" in admission) return this.#runLeased(delivery as Delivery<Work>, admission.lease, askedAt);
    return {
      again: { ...readiness, ...(admission.needs === "slot" ? { hasSlot: false } : { alone: true }) },
    };
  }

  async #awaitSlot(readiness: Readiness): Promise<Again> {
    const { pool, plan, tally } = this.#runtime;
    const ms = await withDatabase(pool, (db) => reserveSlot(db, plan.name, plan.settings.rateLimitPerSecond));
    if (ms > 0) {
      tally.rateLimited = true;
      tally.occupy(-1);
      await pause(ms, this.#shift.draining);
      tally.occupy(1);
    }
    return { again: { ...readiness, hasSlot: true } };
  }

  async #runLeased(delivery: Delivery<Work>, lease: Lease, askedAt: number): Promise<Ending | Again> {
    const ended = await runStep({ runtime: this.#runtime, shift: this.#shift, delivery, lease, askedAt });
    if ("next" in ended) {
      return { disposition: DELETE, next: ended.next, report: { outcome: "done", attempt: lease.attempt } };
    }
    const { mayCallAgain } = await this.#settle(delivery, lease, ended);
    return { again: mayCallAgain ? { mayCallAgainAfter: lease.fence } : {} };
  }

  /** Under a lease it outwaits a database outage: a result or a proof that is lost here becomes an unknown outcome. */
  async #settle(delivery: Delivery, lease: Lease | undefined, setback: Setback): Promise<Settlement> {
    for (let tries = 1; ; tries += 1) {
      try {
        const settlement = await settle(this.#runtime, delivery, lease, setback);
        if (settlement.report) this.#runtime.tally.report(delivery, settlement.report);
        return settlement;
      } catch (error) {
        if (!lease || tries === SETTLE_TRIES || this.#shift.aborted.aborted) throw error;
        this.#runtime.databaseFailed(error);
        await pause(backoff(tries, 100, 2000), this.#shift.aborted);
      }
    }
  }
}
