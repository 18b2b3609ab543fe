import type { Pool } from "pg";
import type { Logger } from "pino";
import { combinedHealth, type Health, type Service } from "../runtime/service.ts";
import type { Ready } from "../runtime/start-line.ts";
import { backoff, pause } from "../runtime/timing.ts";
import type { DatabaseWatch } from "./database-watch.ts";
import { serveHealth } from "./health.ts";
import { findSecrets, mayWaitFor } from "./secrets.ts";

/** One thing that a process runs: a consumer, the supervisor or the API. */
export interface PartPlan {
  readonly name: string;
  readonly pool: Pool;
  readonly secrets: readonly string[];
  /**
   * Where the app's own server will listen. Its /healthz knows nothing of the database, so it starts
   * only once that has answered. Until then the process answers there.
   */
  readonly server?: { readonly host: string; readonly port: number };
  start(resources: { log: Logger; secrets: Record<string, string> }, ready: Ready): Promise<Service[]>;
}

/** Waits for what a part needs, and then runs it. */
export class Part implements Service {
  readonly #plan: PartPlan;
  readonly #database: DatabaseWatch;
  readonly #log: Logger;
  #services: Service[] | undefined;
  #waitingFor = "it is starting";
  /** It has never worked, so a deploy that leaves it waiting breaks nothing. */
  #mayWait = false;

  constructor(plan: PartPlan, database: DatabaseWatch, log: Logger) {
    this.#plan = plan;
    this.#database = database;
    this.#log = log;
  }

  /** Resolves once it has started, or the process is stopping. It calls `onWait` if that may take long. */
  async start(stopping: AbortSignal, ready: Ready, onWait: () => void): Promise<void> {
    const { name, secrets: names, server } = this.#plan;
    let closeStandIn: (() => Promise<unknown>) | undefined;
    for (let tries = 1; !stopping.aborted; tries += 1) {
      const secrets = await findSecrets(names);
      const mayWait = "waitingFor" in secrets && mayWaitFor(name, secrets.unfilled);
      const needsDatabase = mayWait || server !== undefined;
      const outage = needsDatabase ? await this.#database.outage() : undefined;
      if (stopping.aborted) return;
      if ("values" in secrets && !outage) {
        await closeStandIn?.();
        this.#services = await this.#plan.start({ log: this.#log, secrets: secrets.values }, ready);
        return;
      }
      onWait();
      this.#mayWait ||= mayWait && !outage;
      closeStandIn ??= await serveHealth(server?.port, () => this.health(), server?.host);
      this.#waitBecause(["waitingFor" in secrets && secrets.waitingFor, outage].filter(Boolean).join("; "));
      const rest = pause(backoff(tries, 500, 30_000), stopping);
      await (outage ? Promise.race([rest, this.#database.answered()]) : rest);
    }
  }

  #waitBecause(reason: string): void {
    if (reason !== this.#waitingFor) this.#log.warn(`waiting, because ${reason}`);
    this.#waitingFor = reason;
  }

  health(): Health {
    if (!this.#services)
      return { live: true, ready: false, reason: this.#waitingFor, reached: this.#mayWait };
    const state = combinedHealth(this.#services.map((service) => service.health()));
    return { ...state, reached: state.reached || this.#mayWait };
  }

  async stop(): Promise<void> {
    await Promise.all((this.#services ?? []).map((service) => service.stop()));
  }
}
