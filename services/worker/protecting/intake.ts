import type { Pool } from "pg";
import type { Logger } from "pino";
import { isPaused } from "../../../db/fleet.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import { messageOf } from "../../runtime/outage-log.ts";
import type { Message } from "../../transport/message.ts";
import { isOutage, labelOf } from "../running/failure.ts";
import { Breaker } from "./breaker.ts";
import { isolationGate } from "./isolation-gate.ts";

interface IntakeOptions {
  readonly plan: ConsumerPlan;
  readonly pool: Pool;
  readonly log: Logger;
  readonly stopping: AbortSignal;
  /** False on Lambda, whose poller cannot be told to wait. */
  readonly canStopReceiving: boolean;
  /** Throws if this database must not be used. It is asked until it has passed once. */
  checkDatabase(): Promise<void>;
  probeProvider(): Promise<unknown>;
}

/** Whether the worker may take on work: not during a pause or an outage. */
export class Intake {
  readonly breaker: Breaker;
  /** Undefined until the database has answered once. */
  paused: boolean | undefined;
  /** Called when there may be room for more messages. */
  onChange: () => void = () => {};
  readonly #options: IntakeOptions;

  constructor(options: IntakeOptions) {
    const { canStopReceiving, plan, log, stopping, probeProvider } = options;
    this.#options = options;
    this.breaker = new Breaker({
      canOpen: canStopReceiving,
      concurrency: plan.settings.concurrency,
      log,
      stopping,
      probe: (dependency) => (dependency === "provider" ? probeProvider() : this.readPause()),
      onChange: () => this.onChange(),
    });
  }

  /** Until then, nothing may be written to it. */
  get hasCheckedDatabase(): boolean {
    return this.paused !== undefined;
  }

  get acceptsWork(): boolean {
    return this.paused === false && !this.breaker.isOpen;
  }

  /** The consumer's setting, or less while the process is crowded. */
  get concurrency(): number {
    return Math.min(this.#options.plan.settings.concurrency, isolationGate.limit);
  }

  /** How many messages the worker may hold. */
  get allowance(): number {
    return this.acceptsWork ? Math.min(this.breaker.allowance, this.concurrency) : 0;
  }

  async readPause(): Promise<void> {
    const { pool, plan, checkDatabase } = this.#options;
    if (!this.hasCheckedDatabase) await checkDatabase();
    this.paused = await isPaused(pool, plan.name);
  }

  /** Opens the breaker if that was an outage, and says so. A bug of ours must not stop every job. */
  ownStatementFailed(error: unknown): boolean {
    const isDown = isOutage(error);
    if (isDown) this.breaker.databaseFailed(error, messageOf(error));
    else this.#options.log.error({ error: labelOf(error) }, "a job's bookkeeping failed, and is tried again");
    return isDown;
  }

  /**
   * For a message that met a busy job, a pause or an outage. Another copy's run ends within its
   * timeout, and a poller takes nothing during the other two. Lambda goes on delivering.
   */
  passingWait({ handover: { backoffSeconds } }: Message): number {
    const { canStopReceiving, plan } = this.#options;
    return canStopReceiving ? Math.min(backoffSeconds, plan.settings.timeoutSeconds) : backoffSeconds;
  }
}
