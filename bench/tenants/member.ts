// One process of a contender's fleet. It answers any message with the size of its heap.
import pg from "pg";
import { pino } from "pino";
import { DEFAULT_SETTINGS, POOL_SIZES } from "../../services/app/settings.ts";
import { startSupervisor, startWorker, type TransportName } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { app, post, RECORD, type Webhook } from "./app.ts";
import { QUEUE, startBoss } from "./boss.ts";

const [role, connectionString = "", stage = "", endpoint = "", transport] = process.argv.slice(2);
const { concurrency, poolSize, timeoutSeconds } = DEFAULT_SETTINGS;
const pool = new pg.Pool({ connectionString, max: role === "supervisor" ? POOL_SIZES.supervisor : poolSize });
const options = {
  app,
  stage,
  pool,
  transport: transport as TransportName,
  aws: localAws(endpoint),
  log: pino({ level: "error" }, process.stderr),
};

if (role === "supervisor") await startSupervisor(options);
else if (role === "worker") await startWorker({ ...options, consumer: "webhooks" });
else {
  const boss = await startBoss(connectionString);
  // The same slots and the same limit for a tenant, with its quickest ways to find work.
  const settings = {
    localConcurrency: concurrency,
    groupConcurrency: concurrency / 2,
    pollingIntervalSeconds: 0.5,
    notifyPollingIntervalSeconds: 0.5,
    burstWhenReadyExceeds: 1,
  };
  await boss.work<Webhook>(QUEUE, settings, async (jobs) => {
    for (const { data } of jobs) {
      await post(data, AbortSignal.timeout(timeoutSeconds * 1000));
      await pool.query(RECORD, [data.id, data.tenant]);
    }
  });
}

process.on("disconnect", () => process.exit());
process.on("message", () => {
  global.gc?.();
  process.send?.(process.memoryUsage().heapUsed);
});
process.send?.("started");
