import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Logger, pino } from "pino";
import { inTransaction } from "../../db/connection.ts";
import { startApp, type TransportName } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { chunks } from "../../services/runtime/batched.ts";
import { percentile, type Section, type Spread, shown, shownSpread, spreadOf } from "./report.ts";
import { app, type Rig } from "./rig.ts";
import { placed, STAGE } from "./work.ts";

// What Onceward is measured on by itself.

const [LATENCY_WARM_UP, LATENCY_ROUNDS, LATENCY_SAMPLES, IDLE_MS] = [50, 3, 500, 40];

export async function idleLatency(rig: Rig, transport: TransportName): Promise<Section> {
  const pool = await rig.newDatabase();
  let committed = Promise.withResolvers<number>();
  const log: Logger = pino(
    {},
    { write: (line) => void (JSON.parse(line).key === key && committed.resolve(performance.now())) },
  );
  let key = "";
  const aws = localAws(rig.endpoint);
  const running = await startApp({ app, consumers: ["handle"], stage: STAGE, pool, transport, aws, log });
  const samples: number[] = [];
  for (let serial = 0; serial < LATENCY_WARM_UP + LATENCY_ROUNDS * LATENCY_SAMPLES; serial += 1) {
    await sleep(IDLE_MS);
    [key, committed] = [randomUUID(), Promise.withResolvers()];
    const start = performance.now();
    await inTransaction(pool, (tx) => app.publish(tx as never, placed, { id: key, serial, group: "" }));
    if (serial >= LATENCY_WARM_UP) samples.push((await committed.promise) - start);
    else await committed.promise;
  }
  await running.stop();
  const inRounds = (share: number): Spread =>
    spreadOf(chunks(samples, LATENCY_SAMPLES).map((round) => percentile(round, share)));
  const [p50, p99, max] = [inRounds(0.5), inRounds(0.99), inRounds(1)];
  return {
    title: `From BEGIN of the publisher to COMMIT of the worker, when idle, on ${transport}`,
    rows: [
      {
        "Samples a round": LATENCY_SAMPLES,
        "p50 ms": shownSpread(p50),
        "p99 ms": shownSpread(p99),
        "max ms": shownSpread(max),
      },
    ],
    targets: [
      {
        name: `Publish to commit when idle, p99, on ${transport}`,
        wanted: "50 ms",
        measured: `${shownSpread(p99)} ms`,
        met: p99.median <= 50,
      },
    ],
  };
}

const MEMORY_MESSAGES = 1_000_000;

export async function memory(rig: Rig): Promise<Section> {
  const { memoryMb, peakMemoryMb } = await rig.run(
    "memory",
    await rig.newDatabase(),
    { consumer: "batch" },
    MEMORY_MESSAGES,
  );
  // The heap has reached its working size by the third tenth.
  const growth = Math.max(...memoryMb.slice(7)) / Math.max(...memoryMb.slice(2, 5));
  return {
    title: `Resident memory over ${shown(MEMORY_MESSAGES)} messages, handleBatch`,
    rows: [
      { "MB after each tenth": memoryMb.map((mb) => shown(mb)).join(", "), "Peak MB": shown(peakMemoryMb) },
    ],
    targets: [
      {
        name: "Worker memory, peak",
        wanted: "250 MB",
        measured: `${shown(peakMemoryMb)} MB`,
        met: peakMemoryMb <= 250,
      },
      {
        name: "Worker memory, end to middle",
        wanted: "flat (1.05×)",
        measured: shown(growth, 2),
        met: growth <= 1.05,
      },
    ],
  };
}
