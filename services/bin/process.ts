import { once, setMaxListeners } from "node:events";
import { inTransaction } from "../../db/connection.ts";
import { isClaimed } from "../../db/recorded-transport.ts";
import type { Topology } from "../app/topology.ts";
import { inspectDatabase } from "../runtime/database-check.ts";
import { combinedHealth, createLogger } from "../runtime/service.ts";
import { ALONE, StartLine } from "../runtime/start-line.ts";
import { pause } from "../runtime/timing.ts";
import { DatabaseWatch } from "./database-watch.ts";
import { serveHealth } from "./health.ts";
import { Part, type PartPlan } from "./part.ts";

const POOL_CLOSE_MS = 1000;

/** On a database that is claimed already, one consumer's slow `setup` must not hold up the others. */
async function waitAtLine(line: StartLine, { name, pool }: PartPlan): Promise<void> {
  const complete = line.arrive(name);
  const claimed = inTransaction(pool, isClaimed).catch(() => false);
  await Promise.race([complete, claimed.then((is) => (is ? undefined : complete))]);
}

/** A long-lived process: starts each part when it can, runs until SIGTERM or SIGINT, stops, and exits. */
export async function runProcess(
  topology: Topology,
  plans: readonly PartPlan[],
  healthPort?: number,
): Promise<never> {
  const log = createLogger();
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const stopped = once(stopping.signal, "abort");
  for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => stopping.abort());
  const parts = plans.map(
    (plan) =>
      new Part(plan, new DatabaseWatch(() => inspectDatabase(plan.pool, topology), stopping.signal), log),
  );
  await serveHealth(healthPort, () => combinedHealth(parts.map((part) => part.health())));

  // One part that cannot start ends the process, but only after the others have finished their jobs.
  const failures: unknown[] = [];
  const line = new StartLine(plans.map(({ name }) => name));
  const starts = plans.map(async (plan, index) => {
    const excuse = (): void => line.excuse(plan.name);
    const ready = plans.length > 1 ? () => waitAtLine(line, plan) : ALONE;
    try {
      await parts[index]?.start(stopping.signal, ready, excuse);
      excuse();
    } catch (error) {
      failures.push(error);
      line.callOff(error);
      stopping.abort();
    }
  });
  void Promise.all(starts).then(() => stopping.signal.aborted || log.info("started"));

  await stopped;
  await Promise.all(parts.map((part, index) => starts[index]?.then(() => part.stop())));
  const pools = [...new Set(plans.map(({ pool }) => pool))];
  await Promise.race([Promise.all(pools.map((pool) => pool.end())), pause(POOL_CLOSE_MS)]);
  if (failures.length > 0) throw failures[0];
  log.info("stopped");
  // A handler that ignored its signal, or a client from `setup`, would otherwise keep the process alive.
  process.exit(0);
}
