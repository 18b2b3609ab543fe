import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { pino } from "pino";
import { inTransaction } from "../../db/connection.ts";
import { planApp } from "../../services/app/topology.ts";
import { type App, type Service, startWorker } from "../../services/index.ts";
import { checkDatabase } from "../../services/runtime/database-check.ts";
import type { IdleRun } from "./idle-process.ts";
import { type Section, shown, shownSpread, spreadOf } from "./report.ts";
import type { Rig } from "./rig.ts";
import { inRounds } from "./rounds.ts";
import { serverCpuMicros } from "./server-cpu.ts";
import { benchApp, POOL_SIZE, placed, STAGE } from "./work.ts";

// What only the Postgres transport has to show: that waiting is cheap, and that claims stay quick.

const IDLE = { processes: 20, consumers: ["handle", "batch", "perform"], settleMs: 12_000, timedMs: 20_000 };

export async function idleFleet(rig: Rig): Promise<Section> {
  const pool = await rig.newDatabase();
  const run: IdleRun = { databaseUrl: pool.options.connectionString as string, consumers: IDLE.consumers };
  for (let at = 0; at < IDLE.processes; at += 1)
    await rig.ask(`idle ${at}`, join(import.meta.dirname, "idle-process.ts"), run);
  // The pools close the connections that they opened to start.
  await sleep(IDLE.settleMs);
  const before = serverCpuMicros(rig.postmaster);
  await sleep(IDLE.timedMs);
  const cores = (serverCpuMicros(rig.postmaster) - before) / (IDLE.timedMs * 1000);
  const name = `Postgres: ${IDLE.processes} idle processes, in cores of PostgreSQL`;
  return {
    title: `${IDLE.processes} idle processes, each with the supervisor and ${IDLE.consumers.length} consumers`,
    rows: [{ "Cores of PostgreSQL": shown(cores, 3) }],
    targets: [{ name, wanted: "under 0.1", measured: shown(cores, 3), met: cores < 0.1 }],
  };
}

const A_PUBLISH = 10_000;
const FEW_WAITING = 40_000;
const MANY_WAITING = 1_000_000;
const HELD_MS = 600_000;
const [RAMP_MS, TIMED_MS] = [700, 2000];

/** A database on the Postgres transport, whose one consumer has a backlog. */
class Backlog {
  readonly pool: pg.Pool;
  readonly #app: App;
  #published = 0;
  #written = 0;

  private constructor(connectionString: string) {
    this.pool = new pg.Pool({ connectionString, max: POOL_SIZE });
    const count = (more: number): void => {
      this.#written += more;
    };
    this.#app = benchApp(count, { only: ["handle"] });
  }

  static async start(rig: Rig): Promise<Backlog> {
    const backlog = new Backlog((await rig.newDatabase()).options.connectionString as string);
    await checkDatabase(backlog.pool, planApp(backlog.#app, STAGE, "postgres"));
    return backlog;
  }

  async fillTo(waiting: number): Promise<void> {
    while (this.#published - this.#written < waiting) {
      const orders = Array.from({ length: A_PUBLISH }, () => ({
        id: randomUUID(),
        serial: this.#published++,
        group: "",
      }));
      await inTransaction(this.pool, (tx) => this.#app.publishAll(tx as never, placed, orders), 60_000);
    }
  }

  work(): Promise<Service> {
    const log = pino({ level: "warn" });
    return startWorker({
      app: this.#app,
      stage: STAGE,
      consumer: "handle",
      pool: this.pool,
      transport: "postgres",
      log,
    });
  }

  async rate(waiting: number): Promise<{ perSecond: number }> {
    await this.fillTo(waiting);
    const worker = await this.work();
    await sleep(RAMP_MS);
    const from = { written: this.#written, at: performance.now() };
    // A fast machine would empty a small backlog, and then time a worker that has nothing to do.
    while (performance.now() - from.at < TIMED_MS && this.#published - this.#written > FEW_WAITING / 10)
      await sleep(50);
    const perSecond = (1000 * (this.#written - from.written)) / (performance.now() - from.at);
    await worker.stop();
    if (this.#written >= this.#published) throw new Error("The backlog ran out, so the rate says nothing.");
    return { perSecond };
  }

  get finished(): number {
    return this.#written;
  }
}

async function besideFresh(
  rig: Rig,
  rounds: number,
  name: string,
  tried: Backlog,
  waiting: number,
): Promise<Section> {
  const fresh = await Backlog.start(rig);
  const FRESH = `${shown(FEW_WAITING)} waiting`;
  const { results, targets } = await inRounds({
    names: [FRESH, name],
    comparisons: [
      {
        name: `Postgres: the rate with ${name}, to a fresh table's`,
        ours: name,
        others: [FRESH],
        wanted: 0.8,
      },
    ],
    mostRounds: rounds,
    measure: (which) => (which === FRESH ? fresh.rate(FEW_WAITING) : tried.rate(waiting)),
  });
  await fresh.pool.end();
  return {
    title: `One handle worker on Postgres, with ${name}`,
    rows: [...results].map(([which, runs]) => ({
      With: which,
      "Jobs a second": shownSpread(spreadOf(runs.map(({ perSecond }) => perSecond))),
    })),
    targets,
  };
}

export async function deepBacklog(rig: Rig, rounds: number): Promise<Section> {
  const deep = await Backlog.start(rig);
  return besideFresh(rig, rounds, `${shown(MANY_WAITING)} waiting`, deep, MANY_WAITING).finally(() =>
    deep.pool.end(),
  );
}

/** A snapshot stays open while a worker runs as fast as it can, and through the rounds after that. */
export async function heldVacuum(rig: Rig, rounds: number): Promise<Section> {
  const held = await Backlog.start(rig);
  const holder = new pg.Client(held.pool.options.connectionString);
  await holder.connect();
  await holder.query("begin isolation level repeatable read; select from receipts");
  const worker = await held.work();
  for (const until = performance.now() + HELD_MS; performance.now() < until; await sleep(200))
    await held.fillTo(A_PUBLISH);
  await worker.stop();
  const name = `vacuum held back for ten minutes and ${shown(held.finished)} jobs`;
  return besideFresh(rig, rounds, name, held, FEW_WAITING).finally(() =>
    Promise.all([holder.end(), held.pool.end()]),
  );
}
