import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Pool, PoolClient } from "pg";
import { pino } from "pino";
import { defineApp, type EventDefinition, startSupervisor } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { noteSentTimes } from "../sent-times.ts";
import { type Section, shownSpread, spreadOf } from "./report.ts";
import type { Rig } from "./rig.ts";
import { inRounds } from "./rounds.ts";
import { type Order, placed, STAGE, stepped } from "./work.ts";

// Getting events into the outbox, and out of it.

type Rates = Map<string, { perSecond: number }[]>;

const rowsOf = (results: Rates): Section["rows"] =>
  [...results].map(([name, runs]) => ({
    Case: name,
    "Events a second": shownSpread(spreadOf(runs.map(({ perSecond }) => perSecond))),
  }));

const orders = (count: number, groups = 1): Order[] =>
  Array.from({ length: count }, (_, serial) => ({ id: randomUUID(), serial, group: `g${serial % groups}` }));

/** With no consumers, so that only the relay is measured. */
const app = defineApp({ name: "outbox", consumers: [], events: [placed, stepped] });

async function committed(pool: Pool, work: (client: PoolClient) => Promise<unknown>): Promise<void> {
  const client = await pool.connect();
  await client.query("begin");
  await work(client);
  await client.query("commit");
  client.release();
}

async function oneByOne(client: PoolClient, event: EventDefinition, list: Order[]): Promise<void> {
  for (const order of list) await app.publish(client, event, order);
}

const LIST = 10_000;

export async function publishing(rig: Rig, mostRounds: number): Promise<Section> {
  const pool = await rig.newDatabase(app);
  const [ALL, EACH] = ["One publishAll", "A publish for each"];
  async function measure(name: string): Promise<{ perSecond: number }> {
    await pool.query("truncate onceward.events, onceward.outbox");
    const [list, start] = [orders(LIST), performance.now()];
    await committed(pool, (client) =>
      name === ALL ? app.publishAll(client, placed, list) : oneByOne(client, placed, list),
    );
    return { perSecond: (1000 * LIST) / (performance.now() - start) };
  }
  const { results } = await inRounds({ names: [ALL, EACH], comparisons: [], mostRounds, measure });
  return { title: "Publishing 10,000 events in one transaction", rows: rowsOf(results), targets: [] };
}

interface Backlog {
  readonly count: number;
  readonly groups?: number;
  readonly holdsVacuum?: boolean;
}

/** From the first event that the relay notes as sent to the last, by the database's clock. */
async function relayed(rig: Rig, { count, groups, holdsVacuum }: Backlog): Promise<{ perSecond: number }> {
  const pool = await rig.newDatabase(app);
  await committed(pool, (client) => app.publishAll(client, groups ? stepped : placed, orders(count, groups)));
  await noteSentTimes(pool);
  const reader = await pool.connect();
  if (holdsVacuum) await reader.query("begin isolation level repeatable read; select from receipts");
  const aws = localAws(rig.endpoint);
  const supervisor = await startSupervisor({ app, stage: STAGE, pool, aws, log: pino({ level: "warn" }) });
  // The newest event first, because looking for any unsent one would slow the relay down.
  const newest = await pool.query("select max(id) as id from onceward.outbox");
  for (const which of [`id = ${newest.rows[0].id}`, "true"]) {
    while ((await pool.query(`select from onceward.outbox where ${which} limit 1`)).rowCount)
      await sleep(100);
  }
  await supervisor.stop();
  reader.release(true);
  const { rows } = await pool.query(`
    select count(*) filter (where sent_at > first) / extract(epoch from max(sent_at) - first) as rate
    from sent_times, (select min(sent_at) as first from sent_times) start group by first`);
  await pool.query("truncate onceward.events, sent_times");
  return { perSecond: Number(rows[0].rate) };
}

export async function relayRate(rig: Rig, mostRounds: number): Promise<Section> {
  await rig.provision(app);
  const [SHORT, LONG] = ["20,000 in no group, vacuum held back", "200,000 in no group, vacuum held back"];
  const cases: Record<string, Backlog> = {
    "One group": { count: 1500, groups: 1 },
    "1,000 groups": { count: 5000, groups: 1000 },
    [SHORT]: { count: 20_000, holdsVacuum: true },
    [LONG]: { count: 200_000, holdsVacuum: true },
  };
  const name = "The relay with 200,000 waiting and vacuum held back, to 20,000";
  const { results, targets } = await inRounds({
    names: Object.keys(cases),
    comparisons: [{ name, ours: LONG, others: [SHORT], wanted: 0.85 }],
    mostRounds,
    fewestRounds: 3,
    measure(which, isWarmUp) {
      const backlog = cases[which] as Backlog;
      return relayed(rig, isWarmUp ? { ...backlog, count: Math.min(backlog.count, 5000) } : backlog);
    },
  });
  return { title: "The outbox relay", rows: rowsOf(results), targets };
}
