import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command, Option } from "commander";
import { inTransaction } from "../../db/connection.ts";
import type { TransportName } from "../../services/index.ts";
import { markdownTable, shown } from "../throughput/report.ts";
import { Rig } from "../throughput/rig.ts";
import { serverCpuMicros } from "../throughput/server-cpu.ts";
import { placed, stepped } from "../throughput/work.ts";
import { app } from "./app.ts";
import type { ServiceRun } from "./service.ts";

const command = new Command("npm run bench:soak --")
  .description("Keeps three consumers busy, and exits with 1 unless memory, tables and rate stay flat.")
  .option("--minutes <count>", "how long it runs; retention is a twelfth of that", "60")
  .option("--rate <count>", "jobs a second", "120")
  .addOption(
    new Option("--transport <name>", "what carries the jobs").choices(["sqs", "postgres"]).default("sqs"),
  )
  .parse();
const { transport, ...options } = command.opts<{ minutes: string; rate: string; transport: TransportName }>();
for (const [name, value] of Object.entries(options))
  if (!/^[1-9]\d*$/.test(value)) command.error(`--${name} is "${value}". Give a whole number from 1.`);
const [totalMs, rate] = [60_000 * Number(options.minutes), Number(options.rate)];

const SAMPLES = 60;
const GROUPS = 200;
/** An order makes one job for each consumer. */
const JOBS_AN_ORDER = app.consumers.length;
const FLAT = 0.1;
const DRAIN_MS = 60_000;
const RATE = "Jobs a second";
/** It follows the machine's other load, so it is shown but not judged. */
const DATABASE_CPU = "PostgreSQL µs a job";

type Sample = Record<string, number>;

const rig = await Rig.start();
await rig.provision(app);
const pool = await (transport === "sqs" ? rig.newDatabase(app) : rig.newDatabaseOnPostgres(app));
const number = async (text: string): Promise<number> =>
  Number((await pool.query(`select ${text} as n`)).rows[0].n);
const finishedJobs = (): Promise<number> => number("(select count(*) from receipts)");

async function memory(): Promise<Sample> {
  const databaseUrl = pool.options.connectionString as string;
  const common = { databaseUrl, transport, endpoint: rig.endpoint, retentionDays: totalMs / 12 / 86_400_000 };
  const asking = [undefined, ...app.consumers.map(({ name }) => name)].map(async (consumer) => {
    const [name, run] = [consumer ? `${consumer} worker` : "supervisor", { ...common, consumer }];
    const file = join(import.meta.dirname, "service.ts");
    return [`MB, ${name}`, await rig.ask<number>(name, file, run satisfies ServiceRun)];
  });
  return Object.fromEntries(await Promise.all(asking));
}

const tableMb = (name: string): Promise<number> => number(`pg_total_relation_size('onceward.${name}') / 1e6`);

const allTablesMb = (): Promise<number> =>
  number(`(select sum(pg_total_relation_size(oid)) / 1e6 from pg_class
    where relkind = 'r' and relnamespace = 'onceward'::regnamespace)`);

/** By the clock, however the workers fare. Returns how many jobs it made. */
async function produce(start: number): Promise<number> {
  let serial = 0;
  for (; performance.now() < start + totalMs; serial += 1) {
    const early = start + (1000 * JOBS_AN_ORDER * serial) / rate - performance.now();
    if (early > 0) await sleep(early);
    const order = { id: randomUUID(), serial, group: `g${serial % GROUPS}` };
    await inTransaction(pool, async (tx) => {
      for (const event of [placed, stepped]) await app.publish(tx as never, event, order);
    });
  }
  return JOBS_AN_ORDER * serial;
}

async function watch(start: number): Promise<Sample[]> {
  const samples: Sample[] = [];
  let last = { at: start, jobs: 0, cpu: serverCpuMicros(rig.postmaster) };
  while (samples.length < SAMPLES) {
    await sleep(Math.max(0, start + ((samples.length + 1) * totalMs) / SAMPLES - performance.now()));
    const now = { jobs: await finishedJobs(), at: performance.now(), cpu: serverCpuMicros(rig.postmaster) };
    samples.push({
      [RATE]: (1000 * (now.jobs - last.jobs)) / (now.at - last.at),
      [DATABASE_CPU]: (now.cpu - last.cpu) / (now.jobs - last.jobs),
      ...(await memory()),
      "MB, finished_jobs": await tableMb("finished_jobs"),
      "MB, events": await tableMb("events"),
      "MB, deliveries": await tableMb("deliveries"),
      "MB, all tables": await allTablesMb(),
    });
    console.error(JSON.stringify(samples.at(-1), (_, value) => value.toFixed?.(1) ?? value));
    last = now;
  }
  return samples;
}

await memory();
const start = performance.now();
const [made, samples] = await Promise.all([produce(start), watch(start)]);
while ((await finishedJobs()) < made && performance.now() < start + totalMs + DRAIN_MS) await sleep(500);
const finished = await finishedJobs();
const uneven = await number(
  `(select count(*) from (select from receipts group by id having count(*) <> ${JOBS_AN_ORDER}) orders)`,
);
await rig.close();

const rows = Object.keys(samples[0] as Sample).map((name) => {
  const [first, middle, last] = [0, 1, 2].map((third) => {
    const some = samples.slice((third * SAMPLES) / 3, ((third + 1) * SAMPLES) / 3);
    return some.reduce((sum, sample) => sum + (sample[name] as number), 0) / some.length;
  }) as [number, number, number];
  // In the first third, heaps and tables are still filling.
  const isFlat = name === RATE ? last >= (1 - FLAT) * rate : last <= (1 + FLAT) * middle;
  return {
    Mean: name,
    "First third": shown(first, 1),
    "Middle third": shown(middle, 1),
    "Last third": shown(last, 1),
    Flat: name === DATABASE_CPU ? "" : isFlat ? "yes" : "no",
  };
});
console.log(`${markdownTable(rows)}\n\n${shown(finished)} effects of ${shown(made)} jobs.`);
if (uneven > 0) console.log(`${shown(uneven)} orders have too few or too many.`);
if (finished !== made || uneven > 0 || rows.some(({ Flat }) => Flat === "no")) process.exitCode = 1;
