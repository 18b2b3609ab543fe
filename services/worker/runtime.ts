import type { Logger } from "pino";
import { inTransaction, surviveLostConnections } from "../../db/connection.ts";
import { addCounts, noteBlocked, noteBreakerOpen, noteIsolation, noteLastError } from "../../db/fleet.ts";
import { budgetOf } from "../../db/pool-budget.ts";
import { DefinitionError } from "../app/errors.ts";
import { embeddedMetrics, WORKER_METRICS } from "../app/metrics.ts";
import { quotaShareOf } from "../app/quota.ts";
import { type ConsumerPlan, consumerNamed, LOCAL_STAGE, type Topology } from "../app/topology.ts";
import { wakeReadable } from "../deliveries/parked.ts";
import { rulesOf } from "../jobs/rules.ts";
import { checkDatabase } from "../runtime/database-check.ts";
import { consumerAttributes } from "../runtime/instruments.ts";
import { createLogger, type ServiceOptions } from "../runtime/service.ts";
import { planProcess } from "../transport/choice.ts";
import { WorkerInstruments } from "./instruments.ts";
import { WorkerMetrics } from "./metrics.ts";
import { Intake } from "./protecting/intake.ts";
import { isolationGate } from "./protecting/isolation-gate.ts";
import { Quota } from "./protecting/quota.ts";
import type { StopSignals } from "./protecting/stop-signals.ts";
import { Processor, type Slots } from "./receiving/processor.ts";
import { type HandlerOptions, Handlers } from "./running/handlers.ts";
import { JobRunner } from "./running/job-runner.ts";
import { limitedPool } from "./running/limited-pool.ts";
import { Transactions } from "./running/transactions.ts";
import { Upkeep } from "./upkeep.ts";
import { WaitWatch } from "./waiting/wait-watch.ts";

export interface ConsumerOptions
  extends ServiceOptions,
    Pick<HandlerOptions, "environment" | "secrets" | "clients"> {
  /** The consumer's name. */
  readonly consumer: string;
}

/** In a rollout, an older worker may park again what this one has woken. */
const WAKE_READABLE_MS = 10_000;
const WOKEN_AT_ONCE = 5000;
/** A shorter wait behind a job that runs alone is not worth a person's time. */
const NOTED_ISOLATION_SECONDS = 10;

/** For a driver that is handed its messages, as on Lambda, and cannot see whether more are waiting. */
const NO_SLOTS: Slots = { hold: () => () => {}, keepsUp: () => false };

/** Builds the parts of one consumer in one process, and gives each what it needs. */
export class Runtime {
  readonly plan: ConsumerPlan;
  readonly log: Logger;
  readonly handlers: Handlers;
  readonly intake: Intake;
  readonly upkeep: Upkeep;
  readonly #options: ConsumerOptions;
  readonly #topology: Topology;
  readonly #metrics: WorkerMetrics;
  readonly #transactions: Transactions;
  readonly #waitWatch: WaitWatch;
  #loggedConcurrency: number;
  #wokeReadableAt = Number.NEGATIVE_INFINITY;

  constructor(
    options: ConsumerOptions,
    stopping: AbortSignal,
    { canStopReceiving }: { canStopReceiving: boolean },
  ) {
    const { stage, pool } = options;
    this.#options = options;
    this.#topology = planProcess(options);
    this.plan = consumerNamed(this.#topology, options.consumer);
    const { name, definition, settings } = this.plan;
    this.log = (options.log ?? createLogger()).child({ consumer: name });
    const instruments = new WorkerInstruments(consumerAttributes(this.#topology, this.plan));
    this.#metrics = new WorkerMetrics(this.log, stage === LOCAL_STAGE, instruments);
    this.#loggedConcurrency = settings.concurrency;
    this.#waitWatch = new WaitWatch(pool, settings.timeoutSeconds);
    this.#transactions = new Transactions(pool, {
      share: budgetOf(pool).addWorker(this.plan, stopping),
      waitWatch: this.#waitWatch,
      timeoutSeconds: settings.timeoutSeconds,
      isolation: definition.isolation,
    });
    const forHandlers = limitedPool(pool, () => this.#transactions.takeSlot());
    this.handlers = new Handlers(
      { ...options, pool: forHandlers, log: this.log, instruments },
      this.plan,
      stopping,
    );
    this.intake = new Intake({
      plan: this.plan,
      pool,
      log: this.log,
      stopping,
      canStopReceiving,
      checkDatabase: () => checkDatabase(pool, this.#topology),
      probeProvider: () => this.handlers.probe(),
    });
    this.upkeep = new Upkeep(
      { topology: this.#topology, pool },
      this.log,
      () => this.intake.hasCheckedDatabase,
    );
    surviveLostConnections(pool);
  }

  /** For one stretch of work: a worker's life, or one Lambda invocation. */
  processor(
    stop: StopSignals,
    { parksFollowers, slots = NO_SLOTS }: { parksFollowers: boolean; slots?: Slots },
  ): Processor {
    const { plan, log, handlers, intake } = this;
    const { app, pool } = this.#options;
    const rules = rulesOf(plan, app);
    const shared = { plan, pool, intake, stop, metrics: this.#metrics };
    const share = quotaShareOf(app, plan.definition);
    const jobs = new JobRunner({
      ...shared,
      quota: share && new Quota(pool, plan, share, stop.draining),
      rules,
      hooks: app,
      log,
      handlers,
      breaker: intake.breaker,
      transactions: this.#transactions,
      waitWatch: this.#waitWatch,
    });
    const { canPark } = rules;
    return new Processor({
      ...shared,
      jobs,
      canPark,
      slots,
      ownSource: `/${app.name}`,
      parksFollowers: parksFollowers && canPark,
    });
  }

  /**
   * Reads the fleet's pause switch, and shares this worker's numbers and breaker. Resolves to the
   * reason if the database is one that must not be used.
   */
  async sync(): Promise<DefinitionError | undefined> {
    const { name, definition } = this.plan;
    const { pool } = this.#options;
    const { reason } = this.intake.breaker;
    this.#metrics.breakerWasOpen ||= reason !== undefined;
    this.#logCrowding();
    try {
      await this.intake.readPause();
      const counts = this.#metrics.takeActivity();
      if (counts) await inTransaction(pool, (db) => addCounts(db, name, counts));
      const { lastError } = this.#metrics;
      this.#metrics.lastError = undefined;
      if (lastError) await inTransaction(pool, (db) => noteLastError(db, name, lastError));
      if (reason) await inTransaction(pool, (db) => noteBreakerOpen(db, name, reason));
      const lock = this.#waitWatch.takeLock();
      if (lock) await inTransaction(pool, (db) => noteBlocked(db, name, lock));
      const { closedSeconds } = isolationGate;
      if (closedSeconds >= NOTED_ISOLATION_SECONDS)
        await inTransaction(pool, (db) => noteIsolation(db, name, closedSeconds));
      if (performance.now() - this.#wokeReadableAt > WAKE_READABLE_MS) {
        await wakeReadable(pool, name, definition.events, WOKEN_AT_ONCE);
        this.#wokeReadableAt = performance.now();
      }
    } catch (error) {
      this.intake.ownStatementFailed(error);
      if (error instanceof DefinitionError) return error;
    }
    this.intake.onChange();
    return undefined;
  }

  #logCrowding(): void {
    const { concurrency } = this.intake;
    if (concurrency < this.#loggedConcurrency)
      this.log.warn({ concurrency }, "jobs keep each other from the CPU, so fewer run at once");
    if (concurrency > this.#loggedConcurrency) this.log.info({ concurrency }, "more jobs run at once again");
    this.#loggedConcurrency = concurrency;
  }

  emitMetrics(): void {
    const values = this.#metrics.takeMetrics(this.intake.concurrency);
    const dimensions = { App: this.#topology.prefix, Consumer: this.plan.name };
    this.#options.onMetrics?.(embeddedMetrics(WORKER_METRICS, dimensions, values));
  }
}
