import { setTimeout as sleep } from "node:timers/promises";
import { SQS } from "@aws-sdk/client-sqs";
import pg from "pg";
import { pino } from "pino";
import { DEFAULT_SETTINGS } from "../../services/app/settings.ts";
import type { TransportName } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { HttpHandler } from "../../services/transport/sqs/http-handler.ts";
import type { Stop } from "./peers.ts";
import { libraryIn } from "./release.ts";
import { serverCpuMicros } from "./server-cpu.ts";
import { benchApp, POOL_SIZE, STAGE } from "./work.ts";

// One contender's process. It stays up between rounds, so that each round meets warm code and connections.

export interface Run {
  /** A peer's name, or none for Onceward. */
  readonly peer?: string;
  /** Whose queue to read. */
  readonly consumer: string;
  readonly queueUrl: string;
  readonly count: number;
  /** Workloads B and E. */
  readonly isDistant: boolean;
  /** Workload E. Its commits are slow too. */
  readonly usesDefaults?: boolean;
  readonly transport?: TransportName;
  /** Set for the last release. */
  readonly root?: string;
  readonly postmaster: number;
  readonly endpoint: string;
  readonly databaseUrl: string;
}

export interface Measurement {
  readonly perSecond: number;
  readonly cpuMicrosPerMessage: number;
  readonly databaseMicrosPerMessage: number;
  readonly sqsCallsPerMessage: number;
  /** Resident memory after each tenth of the run. */
  readonly memoryMb: number[];
  readonly peakMemoryMb: number;
}

const [SQS_DELAY_MS, DATABASE_DELAY_MS, COMMIT_DELAY_MS] = [10, 1, 3];

/** The first and last tenth are left out: one is the ramp up, the other waits for the last slow calls. */
const TIMED_TENTHS = [0, 8];

const distantClient = (commitMs: number): typeof pg.Client =>
  class extends pg.Client {
    override query(...args: unknown[]): never {
      const [query] = args as [string | { text: string }];
      const commits = /(^|;)commit\b/.test(typeof query === "string" ? query : query.text);
      const delay = sleep(DATABASE_DELAY_MS + (commits ? commitMs : 0));
      return delay.then(() => Reflect.apply(super.query, this, args)) as never;
    }
  };

let sqsCalls = 0;
let equipment: Promise<{ sqs: SQS; pool: pg.Pool }> | undefined;

/** A peer's SDK client has Onceward's HTTP handler. The release's has its own. */
async function equip(run: Run): Promise<{ sqs: SQS; pool: pg.Pool }> {
  const requestHandler = run.root ? { httpAgent: { maxSockets: 512 } } : new HttpHandler();
  const sqs = new SQS({ ...localAws(run.endpoint), requestHandler, useQueueUrlAsEndpoint: false });
  sqs.middlewareStack.add((next) => async (args) => {
    sqsCalls += 1;
    if (run.isDistant) await sleep(SQS_DELAY_MS);
    return next(args);
  });
  const max = run.usesDefaults ? DEFAULT_SETTINGS.poolSize : POOL_SIZE;
  const pool = new pg.Pool({
    connectionString: run.databaseUrl,
    max,
    idleTimeoutMillis: 0,
    Client: run.isDistant ? distantClient(run.usesDefaults ? COMMIT_DELAY_MS : 0) : pg.Client,
  });
  for (const client of await Promise.all(Array.from({ length: max }, () => pool.connect()))) client.release();
  return { sqs, pool };
}

async function measure(run: Run): Promise<Measurement> {
  let written = 0;
  const tenths: {
    at: number;
    cpu: number;
    server: number;
    written: number;
    sqsCalls: number;
    rss: number;
  }[] = [];
  const allWritten = Promise.withResolvers<void>();
  function count(more: number): void {
    written += more;
    while (tenths.length < 10 && written >= (run.count * (tenths.length + 1)) / 10) {
      const { user, system } = process.cpuUsage();
      tenths.push({
        at: performance.now(),
        cpu: user + system,
        server: TIMED_TENTHS.includes(tenths.length) ? serverCpuMicros(run.postmaster) : 0,
        written,
        sqsCalls,
        rss: process.memoryUsage.rss(),
      });
    }
    if (written >= run.count) allWritten.resolve();
  }

  equipment ??= equip(run);
  const { sqs, pool } = await equipment;
  const peer = run.peer && (await import("./peers.ts")).PEERS[run.peer];
  const library = await libraryIn(run.root);
  const options = {
    app: benchApp(count, { usesDefaults: run.usesDefaults, library }),
    consumer: run.consumer,
    stage: STAGE,
    pool,
    transport: run.transport,
    aws: { ...localAws(run.endpoint), sqs },
    log: pino({ level: "warn" }),
  };
  const stop: Stop = peer
    ? peer({ sqs, pool, queueUrl: run.queueUrl, calls: run.consumer === "perform", written: count })
    : (await library.startWorker(options)).stop;
  await allWritten.promise;
  // Its last poll takes a second to end, in which the next contender can run.
  void stop();

  const [from, to] = TIMED_TENTHS.map((at) => tenths[at]);
  if (!from || !to) throw new Error("The run ended early.");
  const messages = to.written - from.written;
  return {
    perSecond: (1000 * messages) / (to.at - from.at),
    cpuMicrosPerMessage: (to.cpu - from.cpu) / messages,
    databaseMicrosPerMessage: (to.server - from.server) / messages,
    sqsCallsPerMessage: (to.sqsCalls - from.sqsCalls) / messages,
    memoryMb: tenths.map(({ rss }) => rss / 1e6),
    peakMemoryMb: (process.resourceUsage().maxRSS * 1024) / 1e6,
  };
}

process.on("message", async (run: Run) => process.send?.(await measure(run)));
process.on("disconnect", () => process.exit());
