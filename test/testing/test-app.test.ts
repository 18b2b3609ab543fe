import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { expect, inject, onTestFinished, test } from "vitest";
import { z } from "zod";
import {
  defineApp,
  defineConsumer,
  defineEvent,
  defineSchedule,
  NeverRetry,
  RetryLater,
} from "../../services/index.ts";
import { testApp } from "../../services/testing/index.ts";
import { spawnProcess } from "../support/processes.ts";

const START = new Date("2031-01-01T00:00Z");
const schema = z.object({ id: z.string() });
const placed = defineEvent({ type: "placed", topic: "orders", schema });
const stepped = defineEvent({ type: "stepped", topic: "steps", schema, orderBy: () => "one group" });
const foreign = defineEvent({ type: "foreign", topic: "foreign", schema, external: true });

const consumer = (more) => defineConsumer({ name: "orders", events: [placed], key: ({ id }) => id, ...more });

async function start(consumers, more = {}, options = {}) {
  const app = defineApp({ name: "shop", consumers: consumers.map(consumer), ...more });
  const kit = await testApp(app, { now: START, serverUrl: inject("postgresUrl"), ...options });
  onTestFinished(() => kit.close());
  return Object.assign(kit, { app, seconds: () => (kit.now().getTime() - START.getTime()) / 1000 });
}

test("time moves for short and long backoffs, and the job ends as a dead letter that can be redriven", async () => {
  const tries = [];
  let isBroken = true;
  const handle = () => {
    tries.push(kit.seconds());
    if (isBroken) throw new Error("broken");
  };
  const kit = await start([{ retryWaitSeconds: [10, 86_400], rateLimitPerSecond: 0.01, handle }]);
  await kit.publish(placed, { id: "a" });
  await kit.advance(7.9);
  expect([tries, await kit.job("orders", "a")]).toEqual([
    [0],
    { state: "waiting", attempts: 1, reason: "broken" },
  ]);

  await kit.advance(2 * 86_400);
  expect(tries).toHaveLength(3);
  expect(Math.abs(tries[1] - 10)).toBeLessThanOrEqual(2);
  expect(Math.abs((tries[2] - tries[1]) / 86_400 - 1)).toBeLessThanOrEqual(0.201);
  const [letter, ...others] = await kit.deadLetters();
  expect([letter, others]).toMatchObject([{ consumer: "orders", key: "a", data: { id: "a" } }, []]);

  isBroken = false;
  await kit.redrive(letter);
  await kit.drain();
  expect([await kit.deadLetters(), (await kit.job("orders", "a")).state]).toEqual([[], "done"]);
  await expect(kit.redrive(letter)).rejects.toThrow("does not wait for a decision");
});

test("dead letters that are read while more arrive each have their data", async () => {
  const handle = () => Promise.reject(new NeverRetry("broken"));
  const kit = await start([{ handle }]);
  for (let id = 0; id < 40; id += 1) await kit.publish(placed, { id: `${id}` });
  let isDraining = true;
  const seen = [];
  async function watch() {
    while (isDraining) seen.push(...(await kit.deadLetters()));
  }
  await Promise.all([kit.drain().finally(() => (isDraining = false)), watch(), watch()]);
  expect(seen.length).toBeGreaterThan(0);
  expect(seen.filter(({ key, data }) => data.id !== key)).toEqual([]);
});

test("time moves for a reconcile window", async () => {
  let asked = 0;
  const kit = await start([
    {
      perform: () => Promise.reject(new Error("no answer")),
      reconcile: () => ({ outcome: "cannot_tell", asked: ++asked }),
    },
  ]);
  await kit.publish(placed, { id: "a" });
  await kit.advance(899);
  expect((await kit.job("orders", "a")).state).toBe("unknown");
  await kit.advance(1);
  expect((await kit.job("orders", "a")).state).toBe("held");
  expect(asked).toBeGreaterThan(10);
});

test.each(["fargate", "lambda"])(
  "a group on %s keeps its order, pauses, and goes on after a skip",
  async (runOn) => {
    const seen = [];
    const handle = ({ id }) => {
      if (id === "a" && kit.seconds() < 5) throw new RetryLater("not yet", { seconds: 5 });
      if (id === "b") throw new NeverRetry("refused");
      seen.push(id);
    };
    const onGiveUp = ({ id }, { endedBy, reason }) => seen.push([id, endedBy, reason]);
    const kit = await start([
      { events: [stepped], ordered: true, runOn, timeoutSeconds: 5, handle, onGiveUp },
    ]);
    for (const id of ["a", "b", "c"]) await kit.publish(stepped, { id });
    await kit.advance(3600);
    expect(seen).toEqual(["a"]);
    await kit.discard((await kit.deadLetters())[0], "No longer wanted.");
    await kit.drain();
    expect(seen).toEqual(["a", ["b", "skip", "No longer wanted."], "c"]);
  },
);

test("events, SQL, column defaults and other connections all see the test's clock", async () => {
  const migrations = mkdtempSync(join(tmpdir(), "onceward-test-"));
  onTestFinished(() => rmSync(migrations, { recursive: true }));
  mkdirSync(join(migrations, "meta"));
  writeFileSync(join(migrations, "meta/_journal.json"), '{"entries":[{"idx":0,"when":1,"tag":"0000_a"}]}');
  writeFileSync(
    join(migrations, "0000_a.sql"),
    `create table "Seen" (sent timestamptz, asked timestamptz, a timestamptz default now(),
      b timestamptz(3) default current_timestamp(3), c timestamptz default clock_timestamp() + '0 s')`,
  );
  const handle = (_, { query, event }) => query('insert into "Seen" values ($1, now())', [event.time]);
  const hourly = defineSchedule({
    name: "hourly",
    cron: "0 * * * *",
    event: placed,
    data: () => ({ id: "tick" }),
  });
  const kit = await start([{ events: [placed, foreign], handle }], { migrations, schedules: [hourly] });

  await kit.publish(placed, { id: "a" }, { afterSeconds: 60 });
  await kit.advance(59.999);
  expect(await kit.timers()).toEqual([
    { name: null, type: "placed", data: { id: "a" }, dueAt: new Date("2031-01-01T00:01Z") },
  ]);
  await Promise.all([kit.advance(0.001), kit.advance(3600)]);
  await kit.publish(foreign, { id: "b" });
  await kit.drain();

  const client = new pg.Client(kit.url);
  await client.connect();
  const { rows } = await client.query('select * from "Seen" order by sent');
  const [{ now }] = (await client.query("select now()").finally(() => client.end())).rows;
  expect(rows.map(Object.values)).toEqual(
    ["00:01", "01:00", "01:01"].map((time) => Array(5).fill(new Date(`2031-01-01T${time}Z`))),
  );
  expect(now).toEqual(kit.now());
});

test("wrong use names its cause", async () => {
  const handle = ({ id }, { publish }) => publish(placed, { id: String(Number(id) + 1) });
  const kit = await start([{ events: [placed, foreign], handle }]);
  await expect(kit.advance(-1)).rejects.toThrow("from 0 to 100 years, not -1");
  await expect(kit.advance("1d" as never)).rejects.toThrow("not 1d");
  await expect(kit.publish(placed, {} as never)).rejects.toThrow("does not match its schema");
  await expect(kit.publish(foreign, { id: "1" }, { afterSeconds: 1 })).rejects.toThrow("is external");
  await expect(kit.job("order", "1")).rejects.toThrow('no consumer "order"');
  await expect(testApp(kit.app, { clients: { order: {} } })).rejects.toThrow('no consumer "order"');
  await expect(testApp(kit.app, { now: new Date("soon") })).rejects.toThrow("valid Date");
  await expect(start([{ secrets: ["KEY"], handle }])).rejects.toThrow("the secret KEY has no value");
  await kit.publish(placed, { id: "1" });
  await expect(kit.drain()).rejects.toThrow("orders still had work");
});

test("it needs no particular test runner, and leaves nothing that keeps a process alive", async () => {
  const script = `
    import assert from "node:assert";
    import { test } from "node:test";
    import { testApp } from "./services/testing/index.ts";
    import app from "./test/billing/app.ts";
    import { trialStarted } from "./test/billing/trials.ts";
    test("a reminder", async () => {
      const kit = await testApp({ ...app, schedules: [] });
      await kit.publish(trialStarted, { account: "1", email: "trial@example.com" });
      await kit.advance(11 * 86400);
      await kit.close();
      assert.equal(kit.emails.length, 1);
    });`;
  const env = { TEST_DATABASE_URL: inject("postgresUrl") };
  const node = spawnProcess(process.execPath, ["--input-type=module", "--eval", script], env);
  expect([(await node.exited).code, node.output()]).toEqual([0, expect.stringContaining("pass 1")]);
});
