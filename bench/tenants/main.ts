import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { availableParallelism, cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command, Option } from "commander";
import type { TransportName } from "../../services/index.ts";
import { startPostgres } from "../../services/local/postgres.ts";
import { markdownTable, percentile, shown } from "../throughput/report.ts";
import { type Endpoints, startEndpoints } from "./endpoints.ts";
import { type Contender, type Fleet, startFleet } from "./fleet.ts";
import { heapOf, limitsKept, quietLatencies, timeAJob, untilTakenIn, webhooksOf } from "./measures.ts";

const PARTS = ["waiting", "hangs", "refuses", "burst", "limits", "cost"] as const;
type Part = (typeof PARTS)[number];

const options = new Command("npm run bench:tenants --")
  .description(
    "Measures what one tenant does to another, on a durable PostgreSQL and the emulator, on loopback.",
  )
  .addOption(new Option("--only <parts...>", "run only these").choices(PARTS))
  .addOption(
    new Option("--transport <name>", "what carries the jobs").choices(["sqs", "postgres"]).default("sqs"),
  )
  .option("--alone", "leave out pg-boss")
  .option("--check", "exit with 1 if a target is missed")
  .parse()
  .opts<{ only?: Part[]; transport: TransportName; alone?: true; check?: true }>();

interface Row {
  readonly Case: string;
  readonly Target: string;
  readonly Onceward: string;
  readonly "pg-boss": string;
  readonly Met: "yes" | "no";
}

const met = (isMet: boolean): Row["Met"] => (isMet ? "yes" : "no");

const directory = await mkdtemp(join(tmpdir(), "onceward-bench-"));
const emulator = fork(join(import.meta.dirname, "../throughput/emulator.ts"), { execArgv: [] });
const [[endpoint], postgres] = await Promise.all([once(emulator, "message"), startPostgres({ directory })]);

async function withFleet<Value>(
  contender: Contender,
  settings: Parameters<typeof startFleet>[2],
  work: (fleet: Fleet, endpoints: Endpoints) => Promise<Value>,
): Promise<Value> {
  const endpoints = await startEndpoints();
  const servers = { postgresUrl: postgres.url, emulator: endpoint, transport: options.transport };
  const fleet = await startFleet(contender, servers, settings);
  return work(fleet, endpoints).finally(() => fleet.close().then(endpoints.close));
}

/** `trouble` starts the other tenant's. The quiet tenant then publishes until `period` ends. */
async function quietRow(
  name: string,
  limitMs: number,
  trouble: (fleet: Fleet, endpoints: Endpoints) => Promise<{ period: Promise<unknown> }>,
): Promise<Row[]> {
  const measure = (contender: Contender): Promise<{ p99: number; text: string }> =>
    withFleet(contender, {}, async (fleet, endpoints) => {
      // Opens the connections.
      await quietLatencies(fleet, endpoints.after(10), sleep(2000));
      const all = await quietLatencies(fleet, endpoints.after(10), (await trouble(fleet, endpoints)).period);
      const [p50, p99] = [percentile(all, 0.5), percentile(all, 0.99)];
      return { p99, text: `${shown(p99)} ms (median ${shown(p50)}, of ${all.length})` };
    });
  const ours = await measure("Onceward");
  const theirs = options.alone ? "" : (await measure("pg-boss")).text;
  const Target = `p99 under ${shown(limitMs)} ms`;
  return [{ Case: name, Target, Onceward: ours.text, "pg-boss": theirs, Met: met(ours.p99 < limitMs) }];
}

const limitsRow = (
  perTenant: { concurrency: number; rateLimitPerSecond: number },
  callMs: number,
): Promise<Row[]> =>
  withFleet("Onceward", { workers: 4, perTenant }, async (fleet, endpoints) => {
    const { concurrency, rateLimitPerSecond: rate } = perTenant;
    const { before, after, peak } = await limitsKept(fleet, endpoints, { seconds: 8, callMs });
    const isRated = (rate * callMs) / 1000 < concurrency;
    const isNear = [before, after].every((seen) => Math.abs(seen - rate) <= 0.1 * rate);
    return [
      {
        Case: `Four workers, ${callMs} ms calls, limits of ${rate} a second and ${concurrency} at once`,
        Target: `${isRated ? "within 10% of the rate, and " : ""}never above ${concurrency}`,
        Onceward: `${before.toFixed(1)} a second, and ${after.toFixed(1)} after a kill; at most ${peak} at once`,
        "pg-boss": "",
        Met: met(peak <= concurrency && (isNear || !isRated)),
      },
    ];
  });

const costRows = (): Promise<Row[]> =>
  withFleet("Onceward", {}, async (fleet, endpoints) => {
    const run = (prefix: string, tenants: number, jobs = 20_000): Promise<number> =>
      timeAJob(fleet, endpoints.after(0), { jobs, tenants, prefix });
    await run("warm", 10, 2000);
    const few = await run("few", 10);
    const heapBefore = await heapOf(fleet);
    const many = await run("many", 10_000);
    const heapAfter = await heapOf(fleet);
    return [
      {
        Case: "Time a job, with 10,000 tenants against 10",
        Target: "at most twice",
        Onceward: `${shown(many)} against ${shown(few)} µs`,
        "pg-boss": "",
        Met: met(many <= 2 * few),
      },
      {
        Case: "A worker's heap, after those 10,000 against before",
        Target: "within 1 MB",
        Onceward: `${heapAfter.toFixed(1)} against ${heapBefore.toFixed(1)} MB`,
        "pg-boss": "",
        Met: met(heapAfter <= heapBefore + 1),
      },
    ];
  });

const MEASURES: Record<Part, () => Promise<Row[]>> = {
  waiting: () =>
    quietRow("Another tenant has 50,000 jobs waiting", 1000, async (fleet, { after }) => {
      // It does about 50 a second meanwhile, so this many leave 50,000 at the end.
      await fleet.publish(webhooksOf("noisy", 56_000, after(100)));
      await untilTakenIn(fleet, 56_000);
      return { period: sleep(15_000) };
    }),
  hangs: () =>
    quietRow("Its endpoint hangs", 1000, async (fleet, { hanging }) => {
      await fleet.publish(webhooksOf("noisy", 200, hanging));
      // Past the calls' timeout.
      return { period: sleep(35_000) };
    }),
  refuses: () =>
    quietRow("Its endpoint refuses connections", 1000, async (fleet, { refusing }) => {
      await fleet.publish(webhooksOf("noisy", 200, refusing));
      return { period: sleep(15_000) };
    }),
  burst: () =>
    quietRow("Its burst of 5,000 is arriving", 1000, async (fleet, { after }) => {
      const arriving = fleet
        .publish(webhooksOf("noisy", 5000, after(100)))
        .then(() => untilTakenIn(fleet, 5000));
      return { period: Promise.all([arriving, sleep(5000)]) };
    }),
  limits: async () => [
    ...(await limitsRow({ concurrency: 10, rateLimitPerSecond: 40 }, 50)),
    ...(await limitsRow({ concurrency: 10, rateLimitPerSecond: 100 }, 200)),
  ],
  cost: costRows,
};

const rows: Row[] = [];
try {
  for (const part of options.only ?? PARTS) {
    const measured = await MEASURES[part]();
    for (const row of measured) console.error(Object.values(row).join(" | "));
    rows.push(...measured);
  }
} finally {
  emulator.disconnect();
  await postgres.stop();
  await rm(directory, { recursive: true });
}
console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}\n`);
console.log(markdownTable(rows.map((row) => ({ ...row }))));
if (options.check && rows.some(({ Met }) => Met === "no")) process.exitCode = 1;
