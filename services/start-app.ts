import { surviveLostConnections } from "../db/connection.ts";
import { checkStartOptions } from "./app/start-options.ts";
import { consumerNamed } from "./app/topology.ts";
import { inspectDatabase, throwIfRefused } from "./runtime/database-check.ts";
import { combinedHealth, createLogger, type Service, type ServiceOptions } from "./runtime/service.ts";
import { type Ready, StartLine } from "./runtime/start-line.ts";
import { startSupervisorWhen } from "./supervisor/supervisor.ts";
import { planProcess } from "./transport/choice.ts";
import type { HandlerOptions } from "./worker/running/handlers.ts";
import { startWorkerWhen } from "./worker/worker.ts";

export interface AppOptions
  extends ServiceOptions,
    Pick<HandlerOptions, "environment" | "secrets" | "clients"> {
  /** The names of those to run. By default, all. */
  readonly consumers?: readonly string[];
}

/**
 * Runs the supervisor and the workers in this process, on one pool. If one of them cannot start, none is
 * left running, and nothing has been recorded.
 */
export async function startApp(given: AppOptions): Promise<Service> {
  checkStartOptions("startApp", given);
  const options = { ...given, log: given.log ?? createLogger() };
  const topology = planProcess(options);
  const names = new Set(options.consumers ?? topology.consumers.map(({ name }) => name));
  for (const name of [...names, ...Object.keys(options.clients ?? {})]) consumerNamed(topology, name);

  // First, so that a database that is refused costs no `setup`.
  surviveLostConnections(options.pool);
  await inspectDatabase(options.pool, topology).catch(throwIfRefused);

  // No consumer may be named "supervisor".
  const parts = new Map<string, (ready: Ready) => Promise<Service>>();
  if (options.app.supervisor !== false)
    parts.set("supervisor", (ready) => startSupervisorWhen(ready, options));
  for (const consumer of names)
    parts.set(consumer, (ready) => startWorkerWhen(ready, { ...options, consumer }));
  const line = new StartLine(parts.keys());
  const starts = await Promise.allSettled(
    [...parts].map(([name, start]) =>
      start(() => line.arrive(name)).catch((error) => {
        line.callOff(error);
        throw error;
      }),
    ),
  );
  const services = starts.flatMap((start) => (start.status === "fulfilled" ? start.value : []));
  async function stop(): Promise<void> {
    await Promise.all(services.map((service) => service.stop()));
  }
  const failure = starts.find((start) => start.status === "rejected");
  if (failure) {
    await stop();
    throw failure.reason;
  }
  return { stop, health: () => combinedHealth(services.map((service) => service.health())) };
}
