import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";
import { pino } from "pino";
import { inTransaction } from "../../db/connection.ts";
import { jobIdOf } from "../../services/app/identity.ts";
import { planApp } from "../../services/app/topology.ts";
import { type Service, startApp } from "../../services/index.ts";
import { chunks } from "../../services/runtime/batched.ts";
import { checkDatabase } from "../../services/runtime/database-check.ts";
import { until } from "../../test/support/until.ts";
import { everydayApp, newsletterDue, QUOTA_PER_SECOND, reportDue, resetAsked } from "./everyday-app.ts";
import { addFinishedJobs } from "./finished-jobs.ts";
import type { Call } from "./quota-process.ts";
import { percentile, type Section, shown, type Target } from "./report.ts";
import type { Rig } from "./rig.ts";
import { serverCpuMicros } from "./server-cpu.ts";
import { STAGE } from "./work.ts";

// Schedules that are set at run time, a shared quota and `app.job`, on the Postgres transport.

const app = everydayApp();

async function newDatabase(rig: Rig): Promise<Pool> {
  const pool = await rig.newDatabase(app);
  await checkDatabase(pool, planApp(app, STAGE, "postgres"));
  return pool;
}

const sectionOf = (title: string, targets: Target[]): Section => ({
  title,
  targets,
  rows: targets.map(({ name, measured }) => ({ Measure: name, Result: measured })),
});

const count = async (pool: Pool, from: string): Promise<number> =>
  Number((await pool.query(`select count(*) from ${from}`)).rows[0].count);

const SCHEDULES = 100_000;
const ZONES = ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "UTC"];
const [SETTLE_MS, IDLE_MS, PATIENCE_MS] = [3000, 10_000, 600_000];

export async function manySchedules(rig: Rig): Promise<Section> {
  const pool = await newDatabase(rig);
  const start = (): Promise<Service> =>
    startApp({
      app,
      consumers: ["reports"],
      stage: STAGE,
      pool,
      transport: "postgres",
      log: pino({ level: "warn" }),
    });
  async function idleCores(): Promise<number> {
    await pool.query("vacuum analyze");
    await sleep(SETTLE_MS);
    const before = serverCpuMicros(rig.postmaster);
    await sleep(IDLE_MS);
    return (serverCpuMicros(rig.postmaster) - before) / (IDLE_MS * 1000);
  }
  const running = await start();
  const withNone = await idleCores();
  const ids = Array.from({ length: SCHEDULES }, () => randomUUID());
  const setAll = (some: string[]): Promise<void> =>
    inTransaction(pool, async (tx) => {
      for (const [at, id] of some.entries())
        await app.setSchedule(tx as never, id, {
          cron: "0 9 29 2 *",
          timeZone: ZONES[at % ZONES.length],
          event: reportDue,
          data: { id },
        });
    });
  for (const some of chunks(chunks(ids, 250), 2)) await Promise.all(some.map(setAll));
  await until(
    "all are looked at",
    async () => (await count(pool, "onceward.schedules where look_at <= now()")) === 0,
    PATIENCE_MS,
  );
  const withMany = await idleCores();

  // Each now has exactly one tick behind it, so all are due at this instant.
  await pool.query(
    "update onceward.schedules set settled_until = now() - interval '4 years', look_at = now()",
  );
  const began = performance.now();
  await until("all have ticked", async () => (await count(pool, "receipts")) >= SCHEDULES, PATIENCE_MS);
  const seconds = (performance.now() - began) / 1000;
  await sleep(SETTLE_MS);
  await running.stop();
  const [ticks, ticked] = [
    await count(pool, "receipts"),
    await count(pool, "(select distinct id from receipts) ids"),
  ];
  return sectionOf(`${shown(SCHEDULES)} schedules that were set at run time`, [
    {
      name: "Schedules that are due at once",
      wanted: "one tick each",
      measured: `${shown(ticks)} ticks of ${shown(ticked)}, all run in ${shown(seconds)} s`,
      met: ticks === SCHEDULES && ticked === SCHEDULES,
    },
    {
      name: "Idle schedules, in cores of PostgreSQL",
      wanted: "within 0.005 of none",
      measured: `${shown(withMany, 3)}, and ${shown(withNone, 3)} with none`,
      met: withMany <= withNone + 0.005,
    },
  ]);
}

const [NEWSLETTERS, RESETS, RESET_GAP_MS] = [50_000, 200, 300];

export async function sharedQuota(rig: Rig): Promise<Section> {
  const pool = await newDatabase(rig);
  const letters = Array.from({ length: NEWSLETTERS }, () => ({ id: randomUUID() }));
  await inTransaction(pool, (tx) => app.publishAll(tx as never, newsletterDue, letters), PATIENCE_MS);
  const askAll = <Answer>(request: object): Promise<Answer[]> =>
    Promise.all(
      [1, 2, 3].map((at) =>
        rig.ask<Answer>(`quota ${at}`, join(import.meta.dirname, "quota-process.ts"), request),
      ),
    );
  await askAll({ databaseUrl: pool.options.connectionString });
  await sleep(SETTLE_MS);
  const askedAt = new Map<string, number>();
  const from = Date.now();
  while (askedAt.size < RESETS) {
    const id = randomUUID();
    askedAt.set(id, Date.now());
    await inTransaction(pool, (tx) => app.publish(tx as never, resetAsked, { id }));
    await sleep(2 * Math.random() * RESET_GAP_MS);
  }
  const to = Date.now();
  await until(
    "the resets have gone",
    async () => (await count(pool, "onceward.finished_jobs where consumer = 'resets'")) === RESETS,
  );
  const calls = (await askAll<Call[]>({})).flat().sort((a, b) => a.at - b.at);
  const waits = calls.flatMap(({ id, at }) => (askedAt.has(id) ? at - (askedAt.get(id) as number) : []));
  const used =
    calls.filter(({ at }) => at >= from && at < to).length / ((QUOTA_PER_SECOND * (to - from)) / 1000);
  const most = Math.max(
    ...calls.map((first) => calls.filter(({ at }) => at >= first.at && at < first.at + 1000).length),
  );
  const p99 = percentile(waits, 0.99);
  return sectionOf(
    `Three processes under a quota of ${QUOTA_PER_SECOND} a second, behind ${shown(NEWSLETTERS)} newsletters`,
    [
      {
        name: "A password reset's wait, p99",
        wanted: "1,000 ms or less",
        measured: `${shown(p99)} ms`,
        met: p99 <= 1000,
      },
      {
        name: "The share of the quota that is used",
        wanted: "95% or more",
        measured: `${shown(used * 100, 1)}%`,
        met: used >= 0.95,
      },
      {
        name: "The most calls in any one second",
        wanted: `${QUOTA_PER_SECOND} or fewer`,
        measured: shown(most),
        met: most <= QUOTA_PER_SECOND,
      },
    ],
  );
}

const [FEW_JOBS, MANY_JOBS, READS] = [10_000, 10_000_000, 2000];

export async function jobStatus(rig: Rig): Promise<Section> {
  const keys = Array.from({ length: FEW_JOBS }, () => randomUUID());
  const pools = [await newDatabase(rig), await newDatabase(rig)];
  await addFinishedJobs(pools[1] as Pool, MANY_JOBS - FEW_JOBS);
  const micros = new Map<Pool, number[]>();
  for (const pool of pools) {
    const ids = keys.map((key) => jobIdOf("reports", key));
    await pool.query(
      "insert into onceward.finished_jobs (id, consumer, key) select id, 'reports', key from unnest($1::uuid[], $2::text[]) job(id, key)",
      [ids, keys],
    );
    micros.set(pool, []);
  }
  for (const some of chunks(keys, READS)) {
    for (const pool of pools) {
      const began = performance.now();
      for (const key of some)
        if ((await app.job(pool, "reports", key))?.state !== "done") throw new Error("A job was not found.");
      micros.get(pool)?.push(((performance.now() - began) * 1000) / READS);
    }
  }
  const [few = 0, many = 0] = [...micros.values()].map((all) => percentile(all, 0.5));
  return sectionOf("One call of app.job", [
    {
      name: `app.job with ${shown(MANY_JOBS)} jobs, to ${shown(FEW_JOBS)}`,
      wanted: "2× or less",
      measured: `${shown(many / few, 2)}: ${shown(many)} against ${shown(few)} µs`,
      met: many <= 2 * few,
    },
  ]);
}
