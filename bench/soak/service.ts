import pg from "pg";
import { pino } from "pino";
import { planApp } from "../../services/app/topology.ts";
import { startSupervisor, startWorker, type TransportName } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import type { SupervisorContext } from "../../services/supervisor/context.ts";
import { Duty } from "../../services/supervisor/duty.ts";
import { pruneExpired } from "../../services/supervisor/retention.ts";
import { connectTransport } from "../../services/transport/connect.ts";
import { STAGE } from "../throughput/work.ts";
import { app } from "./app.ts";

// One process of the soak. Its first request starts the service, and each one gets its resident memory.

export interface ServiceRun {
  /** None for the supervisor. */
  readonly consumer?: string;
  readonly databaseUrl: string;
  readonly transport: TransportName;
  readonly endpoint: string;
  readonly retentionDays: number;
}

/** No app may set a retention under a day, so the supervisor's duty runs a second time with a shorter one. */
function pruneSooner(parts: SupervisorContext, days: number): Duty {
  const planned = parts.topology;
  const consumers = planned.consumers.map((plan) => ({
    ...plan,
    settings: { ...plan.settings, keyRetentionDays: days },
  }));
  const context = { ...parts, topology: { ...planned, consumers, historyRetentionDays: days } };
  return new Duty("shortened retention", () => pruneExpired(context), context);
}

async function start({
  consumer,
  databaseUrl,
  transport,
  endpoint,
  retentionDays,
}: ServiceRun): Promise<unknown> {
  const pool = new pg.Pool({ connectionString: databaseUrl });
  const options = {
    app,
    stage: STAGE,
    pool,
    transport,
    aws: localAws(endpoint),
    log: pino({ level: "error" }),
  };
  if (consumer) return startWorker({ ...options, consumer });
  await startSupervisor(options);
  const stopping = new AbortController().signal;
  const topology = planApp(app, STAGE, transport);
  return pruneSooner(
    {
      pool,
      topology,
      transport: await connectTransport({ topology, pool }, options),
      log: options.log,
      stopping,
    },
    retentionDays,
  );
}

let started: Promise<unknown> | undefined;
process.on("message", async (run: ServiceRun) => {
  started ??= start(run);
  await started;
  process.send?.(process.memoryUsage.rss() / 1e6);
});
process.on("disconnect", () => process.exit());
