import type { Pool } from "pg";
import type { Logger } from "pino";
import { createLogger, type Health, type Service } from "../runtime/service.ts";
import { backoff, pause } from "../runtime/timing.ts";
import { openPool } from "./configuration.ts";
import { serveHealth } from "./health.ts";
import { findSecrets } from "./secrets.ts";

export interface Resources {
  readonly pool: Pool;
  readonly log: Logger;
  readonly secrets: Record<string, string>;
}

interface ProcessPlan {
  readonly poolSize: number;
  readonly secrets: readonly string[];
  readonly healthPort: number | undefined;
  /** The service itself listens on `healthPort` once it has started. */
  readonly takesOverPort?: boolean;
  start(resources: Resources): Promise<Service[]>;
}

const POOL_CLOSE_MS = 1000;

function combined(services: Service[]): Health {
  const states = services.map((service) => service.health());
  const reason = states.find(({ ready }) => !ready)?.reason;
  return { live: states.every(({ live }) => live), ready: reason === undefined, reason };
}

/** A long-lived process: waits for its secrets, runs until SIGTERM or SIGINT, stops, and exits. */
export async function runProcess(plan: ProcessPlan): Promise<never> {
  const log = createLogger();
  const stopping = new AbortController();
  const stopped = new Promise((resolve) => stopping.signal.addEventListener("abort", resolve));
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => stopping.abort());
  const pool = openPool(plan.poolSize);
  let waitingFor = "it is starting";
  let services: Service[] | undefined;
  const closeHealth = await serveHealth(plan.healthPort, () =>
    services ? combined(services) : { live: true, ready: false, reason: waitingFor },
  );

  for (let tries = 1; !services && !stopping.signal.aborted; tries += 1) {
    const secrets = await findSecrets(plan.secrets);
    if ("values" in secrets) {
      if (plan.takesOverPort) await closeHealth();
      services = await plan.start({ pool, log, secrets: secrets.values });
      log.info("started");
    } else {
      if (secrets.waitingFor !== waitingFor) log.warn(`waiting, because ${secrets.waitingFor}`);
      waitingFor = secrets.waitingFor;
      await pause(backoff(tries, 500, 30_000), stopping.signal);
    }
  }

  await stopped;
  await Promise.all((services ?? []).map((service) => service.stop()));
  await Promise.race([pool.end(), pause(POOL_CLOSE_MS)]);
  log.info("stopped");
  // A handler that ignored its signal, or a client from `setup`, would otherwise keep the process alive.
  process.exit(0);
}
