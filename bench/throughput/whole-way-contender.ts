import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { JOB_SYSTEMS, type JobSystem, type Site } from "./job-systems.ts";
import { serverCpuMicros } from "./server-cpu.ts";
import { POOL_SIZE } from "./work.ts";

// One process of workload D: a job system, and the producers that feed it.

export interface WholeRun extends Pick<Site, "endpoint"> {
  readonly system: string;
  readonly databaseUrl: string;
  readonly postmaster: number;
}

/** All but the rate are for one job, and include its producer's transaction and its handler's row. */
export interface WholeMeasurement {
  readonly perSecond: number;
  /** The job system and its producers, while the rate is timed. */
  readonly nodeMicros: number;
  readonly databaseMicros: number;
  readonly walBytes: number;
  /** Tables and indexes right after the run, with the rows that wait for vacuum. */
  readonly keptBytes: number;
  /** The same after retention, with no free space. */
  readonly lastingBytes: number;
}

const PRODUCERS = 10;
/** Producers wait while so many jobs do, so that the rate is one that the system could keep up. */
const MOST_WAITING = 2000;
/** Tables grow by pages of 8 kB, which would blur the bytes of fewer jobs. */
const FEWEST_JOBS = 10_000;
const [RAMP_MS, TIMED_MS] = [1000, 2500];

async function measure(run: WholeRun): Promise<WholeMeasurement> {
  const [pool, producers] = [POOL_SIZE, PRODUCERS].map(
    (max) => new pg.Pool({ connectionString: run.databaseUrl, max }),
  ) as [pg.Pool, pg.Pool];
  // graphile-worker asks for both listeners.
  pool.on("error", console.error).on("connect", (client) => client.on("error", console.error));
  const number = async (text: string): Promise<number> =>
    Number((await producers.query(`select ${text} as n`)).rows[0].n);
  let [enqueued, written, isOver] = [0, 0, false];
  const start = JOB_SYSTEMS[run.system] as (site: Site) => Promise<JobSystem>;
  const count = (more: number): void => {
    written += more;
  };
  const system = await start({ ...run, pool, written: count });
  const walPosition = (): Promise<number> => number("pg_current_wal_insert_lsn() - '0/0'");
  const size = (): Promise<number> =>
    number(`(select sum(pg_total_relation_size(oid)) from pg_class
      where relkind = 'r' and (relnamespace = '${system.schema}'::regnamespace or relname = 'peer_keys'))`);

  async function produce(): Promise<void> {
    const client = await producers.connect();
    while (!isOver) {
      if (enqueued - written >= MOST_WAITING) {
        await sleep(5);
        continue;
      }
      const order = { id: randomUUID(), serial: enqueued++, group: "g" };
      await client.query("begin");
      await client.query("insert into orders values ($1, $2)", [order.id, order.serial]);
      await system.enqueue(client, order);
      await client.query("commit");
    }
    client.release();
  }

  await producers.query("create table orders (id uuid not null, serial integer not null)");
  const { rows: tables } = await producers.query(
    `select oid::regclass::text as name from pg_class where relkind = 'r' and relnamespace = '${system.schema}'::regnamespace`,
  );
  const names = ["peer_keys", ...tables.map(({ name }) => name)];
  // As at the end, or the space that the migrations left free would count against the jobs.
  await producers.query(`vacuum full ${names}`);
  const before = { size: await size(), wal: await walPosition(), cpu: serverCpuMicros(run.postmaster) };
  const producing = Promise.all(Array.from({ length: PRODUCERS }, produce));
  await sleep(RAMP_MS);
  const from = { enqueued, written, at: performance.now(), cpu: process.cpuUsage() };
  await sleep(TIMED_MS);
  // A job is half done when it is enqueued, so a backlog that grows or shrinks favours nobody.
  const jobs = (enqueued - from.enqueued + written - from.written) / 2;
  const perSecond = (1000 * jobs) / (performance.now() - from.at);
  const { user, system: kernel } = process.cpuUsage(from.cpu);
  while (enqueued < FEWEST_JOBS) await sleep(20);
  isOver = true;
  await producing;
  while (written < enqueued) await sleep(20);
  await system.stop();
  const rows = await number("(select count(*) from receipts)");
  if (rows !== enqueued) throw new Error(`${run.system} wrote ${rows} rows for ${enqueued} jobs.`);

  const keptBytes = ((await size()) - before.size) / enqueued;
  await system.forget();
  await producers.query(`vacuum ${names}`);
  const databaseMicros = (serverCpuMicros(run.postmaster) - before.cpu) / enqueued;
  const walBytes = ((await walPosition()) - before.wal) / enqueued;
  await producers.query(`vacuum full ${names}`);
  const lastingBytes = Math.max(0, (await size()) - before.size) / enqueued;
  await Promise.all([pool.end(), producers.end()]);
  return { perSecond, nodeMicros: (user + kernel) / jobs, databaseMicros, walBytes, keptBytes, lastingBytes };
}

process.on("message", async (run: WholeRun) => process.send?.(await measure(run)));
process.on("disconnect", () => process.exit());
