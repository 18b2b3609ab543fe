import { setImmediate } from "node:timers/promises";
import { describe, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { defineApp, defineEvent } from "../../services/index.ts";
import { redrive } from "../../services/on-call/operations/redrive.ts";
import {
  limitTenant,
  listTenants,
  pauseTenant,
  resumeTenant,
} from "../../services/on-call/operations/tenants.ts";
import { Floods } from "../../services/transport/sqs/supervisor/relay/floods.ts";
import { look } from "../../services/transport/sqs/supervisor/relay/looks.ts";
import { tenantsEvents } from "../../services/transport/sqs/supervisor/relay/outbox.ts";
import { until } from "../support/until.ts";
import { DRIVERS, gate, ids, ordersApp, start, write } from "../worker/fixture.ts";
import { AUTHOR, due, dueInOrder, meter, startTenants } from "./fixture.ts";

const acme = { consumer: "orders", tenant: "acme" };

describe.concurrent("a tenant's limits", () => {
  test.for(DRIVERS)("park its flood, which leaves the queue and holds up nobody (%s)", async (driver, t) => {
    const [calls, answer] = [meter(), gate()];
    const perform = ({ tenant }) => calls.during(tenant, () => (tenant === "acme" ? answer : undefined));
    const lines = [];
    const system = await startTenants(
      t,
      { perform, timeoutSeconds: 50, perTenant: { concurrency: 2 } },
      { driver },
    );
    // On Lambda, each job that hangs holds an invocation.
    const workers = [];
    for (const _ of ids(3)) workers.push(await system.consume({ onMetrics: (line) => lines.push(line) }));
    await system.flood("acme", 80);
    await system.inLine(78);
    await system.flood("quiet", 1);
    await system.allDone("quiet", 1);
    t.expect([calls.now.acme, await system.doneOf("acme")]).toEqual([2, 0]);
    if (driver === "poller")
      await until("only those two are in SQS", async () => (await system.queued("orders")) === 2);
    answer.open();
    await system.allDone("acme", 80);
    t.expect(calls.peak.acme).toBe(2);
    t.expect((await system.effects()).length).toBe(81);
    t.expect(await system.count("onceward.history")).toBe(0);
    // A poller emits its metrics only every 20 s, and when it stops.
    await Promise.all(workers.map((worker) => worker.stop()));
    t.expect(lines).not.toEqual([]);
    t.expect(JSON.stringify(lines)).not.toContain("acme");
  });

  test("do not report a line's age for scaling while the worker has room", async (t) => {
    const system = await startTenants(t, { perform() {}, perTenant: { concurrency: 2 } });
    await pauseTenant(system, acme, AUTHOR);
    const first = await system.consume();
    await system.flood("acme", 5);
    await system.inLine(5);
    await first.stop();
    await system.rows("update peek.parked set enqueued_at = now() - interval '1 hour'");
    const lines = [];
    const second = await system.consume({ onMetrics: (line) => lines.push(line) });
    await resumeTenant(system, acme, AUTHOR);
    await system.allDone("acme", 5);
    await second.stop();
    t.expect(lines.reduce((sum, line) => sum + line.Completed, 0)).toBe(5);
    t.expect(Math.max(...lines.map((line) => line.FirstReceiveWait))).toBeLessThan(600);
  });

  test("hold for dead letters from before their event had a tenant", async (t) => {
    const before = defineEvent({ ...due, tenant: undefined });
    const system = await start(t, {
      events: [before],
      attempts: 1,
      handle: () => Promise.reject(new Error("No")),
    });
    const old = [await system.consume(), await system.supervisor()];
    for (const id of ids(6)) await system.publish(before, { id, tenant: "acme" });
    await until("all are dead", async () => (await system.rows("table peek.dead_letters")).length === 6);
    await Promise.all(old.map((service) => service.stop()));

    const answer = gate();
    const app = ordersApp({ events: [due], perform: () => answer, perTenant: { concurrency: 1 } });
    await Promise.all([system.consume({ app }), system.supervisor({ app })]);
    await redrive(system, { filter: { consumer: "orders" }, canaries: 0, rate: 1000 }, AUTHOR);
    const inLine = "select from peek.parked where waits_for = 'tenant' and due_at is null";
    await until("five wait in line", async () => (await system.rows(inLine)).length === 5);
    answer.open();
    await until("all are done", async () => (await system.effects()).length === 6);
  });

  test("can be raised, paused and resumed while it runs", async (t) => {
    const [calls, answer] = [meter(), gate()];
    const system = await startTenants(t, { perform: ({ tenant }) => calls.during(tenant, () => answer) });
    await system.consume();
    await system.flood("acme", 20);
    // By default, half of a worker.
    await system.inLine(15);
    await limitTenant(system, acme, { concurrency: 10 }, AUTHOR);
    await until("it has all of the idle worker", () => calls.now.acme === 10);
    t.expect(await pauseTenant(system, acme, AUTHOR)).toEqual({ changed: true });
    answer.open();
    await system.allDone("acme", 10);
    await system.flood("quiet", 1);
    await system.allDone("quiet", 1);
    t.expect(await listTenants(system, {}, 5)).toMatchObject([
      { tenant: "acme", state: "paused", running: 0, waiting: 10, concurrency: 10, hasOwnLimits: true },
      { tenant: "quiet", state: "well", waiting: 0, concurrency: 5 },
    ]);
    t.expect(await resumeTenant(system, acme, AUTHOR)).toEqual({ changed: true });
    await system.allDone("acme", 20);
  });

  test("let another tenant have its share of the consumer's own rate limit", async (t) => {
    const system = await startTenants(t, { perform() {}, rateLimitPerSecond: 10 });
    await system.consume();
    await system.flood("acme", 300);
    await system.flood("quiet", 2);
    await system.allDone("quiet", 2);
    t.expect(await system.doneOf("acme")).toBeLessThan(200);
  });

  test("give turns evenly to tenants that together want more than the worker has", async (t) => {
    const answer = gate();
    const system = await startTenants(t, {
      perform: () => answer,
      concurrency: 2,
      perTenant: { concurrency: 2 },
    });
    const tenants = ["a", "b", "c", "d"];
    for (const tenant of tenants) await pauseTenant(system, { consumer: "orders", tenant }, AUTHOR);
    await system.consume({});
    for (const tenant of tenants) await system.flood(tenant, 60);
    await system.inLine(240);
    for (const tenant of tenants) await resumeTenant(system, { consumer: "orders", tenant }, AUTHOR);
    await until(
      "all have turns out",
      async () => (await system.count("peek.parked where due_at is not null")) === 8,
    );
    answer.open();
    for (const tenant of tenants) await system.allDone(tenant, 60);
    const order = (await system.effects()).map((id) => id[0]);
    const lastToStart = Math.max(...tenants.map((tenant) => order.indexOf(tenant)));
    t.expect(lastToStart).toBeLessThan(Math.min(...tenants.map((tenant) => order.lastIndexOf(tenant))));
  });

  test("keep each group's order, and a group that hangs does not fill the worker", async (t) => {
    const answer = gate();
    const perform = ({ tenant }) => (tenant === "acme" ? answer : undefined);
    const system = await startTenants(t, { ordered: true, perform, perTenant: { concurrency: 2 } });
    await system.flood("acme", 36, (at) => ({ group: `g${at % 3}` }));
    await until(
      "all are queued, so that a batch has ten of a group",
      async () => (await system.queued("orders")) === 36,
    );
    await system.consume();
    await system.flood("quiet", 3);
    await system.allDone("quiet", 3);
    answer.open();
    await system.allDone("acme", 36);
    const numbers = (await system.effects())
      .filter((id) => id.startsWith("acme"))
      .map((id) => Number(id.slice(5)));
    for (const group of Map.groupBy(numbers, (number) => number % 3).values())
      t.expect(group).toEqual(group.toSorted((a, b) => a - b));
  });

  test("leave handleBatch its batches, each of one tenant, and split one that fails", async (t) => {
    const batches = [];
    async function handleBatch(all, context) {
      batches.push(all.map(({ tenant }) => tenant));
      for (const data of all) await write(data, context);
      if (all.some(({ id }) => id === "a-3")) throw new Error("bad");
    }
    const system = await startTenants(t, {
      handleBatch,
      attempts: 1,
      concurrency: 40,
      perTenant: { concurrency: 20 },
    });
    await Promise.all([system.flood("a", 15), system.flood("b", 15)]);
    await until("all are queued", async () => (await system.queued("orders")) === 30);
    await system.consume();
    await Promise.all([
      system.allDone("a", 14),
      system.allDone("b", 15),
      system.jobIs("orders", "a-3", "exhausted"),
    ]);
    t.expect((await system.effects()).length).toBe(29);
    t.expect(batches.some((batch) => batch.length > 1)).toBe(true);
    t.expect(batches.every((batch) => new Set(batch).size === 1)).toBe(true);
  });

  test("hold for another producer's events, and for any text as a tenant", async (t) => {
    const events = [defineEvent({ ...due, external: true })];
    const system = await startTenants(t, {
      events,
      perform: () => setImmediate(),
      perTenant: { concurrency: 1 },
    });
    const tenants = ["O'Neill \\ & Söhne {1,2}", "a\0b", "a\ufffdb", "x".repeat(5000), "NULL", " "];
    await system.consume();
    const bodies = tenants.flatMap((tenant, at) =>
      ids(3, `${at}-`).map((id) => JSON.stringify({ id, tenant })),
    );
    await system.send("orders", [...bodies, '{"id":"none","tenant":""}']);
    await until("all are done", async () => (await system.effects()).length === 18);
    t.expect(await system.count("onceward.tenants")).toBe(6);
    for (const tenant of tenants) t.expect((await listTenants(system, { tenant }, 5)).length).toBe(1);
    await until("the last is invalid", () =>
      system.count("onceward.jobs where reason like '%tenant() gave an empty string%'"),
    );
  });

  test("a tenant's replayed or retried jobs wait in its line, not in the queue", async (t) => {
    const system = await startTenants(t, { perform() {} });
    await pauseTenant(system, acme, AUTHOR);
    const worker = await system.consume();
    await system.flood("acme", 60);
    await system.inLine(60);
    await worker.stop();
    await system.rows("update peek.parked set waits_for = 'time', due_at = now()");
    await system.inLine(60);
    await resumeTenant(system, acme, AUTHOR);
    await until("it has its five turns", async () => (await system.queued("orders")) === 5);
    await system.inLine(55);
  });

  test("what waits in a line runs after a deploy that takes the tenants away", async (t) => {
    const system = await start(t, { events: [due] });
    await pauseTenant(system, acme, AUTHOR);
    const [old] = await Promise.all([
      system.consume(),
      system.supervisor().then(async (supervisor) => {
        await system.publish(due, { id: "a", tenant: "acme" });
        await until("it waits", async () => (await system.rows("select from peek.parked")).length === 1);
        await supervisor.stop();
      }),
    ]);
    await old.stop();
    const app = ordersApp({ events: [due], perTenant: false });
    await Promise.all([system.consume({ app }), system.supervisor({ app })]);
    await system.jobIs("orders", "a", "done");
  });

  test("the relay holds back only the young events of a flood that every consumer puts in line", async (t) => {
    const system = await startTenants(t, { perform() {} });
    await pauseTenant(system, acme, AUTHOR);
    await system.consume();
    const heldOf = (more, topology = system.topology) => {
      const events = ids(60).map((id) => ({
        eventId: id,
        type: due.type,
        tenant: "acme",
        ageSeconds: 1,
        ...more(id),
      }));
      return new Floods(topology, due.topic).holdBack(events).size;
    };
    const [orders] = system.topology.consumers;
    const withPlainConsumer = {
      ...system.topology,
      consumers: [orders, { ...orders, name: "plain", perTenant: undefined }],
    };
    t.expect(heldOf(() => ({}))).toBe(40);
    t.expect(heldOf((id) => ({ tenant: id }))).toBe(0);
    t.expect(heldOf(() => ({ ageSeconds: 21 }))).toBe(0);
    t.expect(heldOf(() => ({}), withPlainConsumer)).toBe(0);
    await system.flood("acme", 300, (at) => ({ id: `later-${at}` }));
    await system.inLine(300);
  });

  test("the relay finds each tenant's first events behind a flood, but only the heads of groups", async (t) => {
    const system = await start(t, { events: [due] }, { app: { events: [dueInOrder] } });
    const firsts = [];
    for (const event of [due, dueInOrder]) {
      const flood = ids(50).map((id) => ({ id, tenant: "flood", group: id }));
      const quiet = ids(3).map((id) => ({ id, tenant: "quiet" }));
      await inTransaction(system.pool, (tx) => system.app.publishAll(tx, event, [...flood, ...quiet]));
      const wanted = { topic: event.topic, afterTenant: "", limit: 4, bytes: 1e6 };
      firsts.push((await look(system.pool, tenantsEvents(wanted))).events.map(({ tenant }) => tenant));
    }
    t.expect(firsts).toEqual([
      ["flood", "quiet", "flood", "quiet"],
      ["flood", "quiet", "flood"],
    ]);
  });

  test("the relay sends a flood only as fast as workers take it", async (t) => {
    const system = await start(t, { events: [due], perform() {} });
    await pauseTenant(system, acme, AUTHOR);
    const inQueue = `select count(*)::int from onceward.deliveries where state = 'queued'
      and not exists (select from onceward.outbox where id = position)`;
    const seen = [];
    system.aws.sns.middlewareStack.add((next) => async (call) => {
      seen.push((await system.rows(inQueue))[0].count);
      return next(call);
    });
    await system.consume();
    await system.supervisor({ aws: { ...system.options.aws, sns: system.aws.sns } });
    const flood = ids(1500).map((id) => ({ id, tenant: "acme" }));
    await inTransaction(system.pool, (tx) => system.app.publishAll(tx, due, flood));
    await until("a third is sent", () => seen.length >= 60);
    // Unchecked, a round sends 200 and the next follows at once.
    t.expect(Math.max(...seen.slice(0, 30))).toBeLessThanOrEqual(150);
  });

  test("and at once if no worker takes any", async (t) => {
    const system = await start(t, { events: [due] });
    const flood = ids(600).map((id) => ({ id, tenant: "acme" }));
    await inTransaction(system.pool, (tx) => system.app.publishAll(tx, due, flood));
    await system.supervisor();
    await until(
      "all are sent",
      async () => (await system.rows("table onceward.outbox")).length === 0,
      15_000,
    );
  });

  test("the tenant is the MessageGroupId of an event, of a timer and of a wake message", async (t) => {
    const system = await start(t, { events: [due] });
    const sent = [];
    const note = (next) => (call) => {
      sent.push(...(call.input.PublishBatchRequestEntries ?? call.input.Entries ?? []));
      return next(call);
    };
    for (const client of [system.aws.sns, system.aws.sqs]) client.middlewareStack.add(note);
    await pauseTenant(system, acme, AUTHOR);
    await system.supervisor({ aws: { ...system.options.aws, sns: system.aws.sns, sqs: system.aws.sqs } });
    await system.consume();
    await system.publish(due, { id: "a", tenant: "acme" });
    await until("it waits", async () => (await system.rows("select from peek.parked")).length === 1);
    await resumeTenant(system, acme, AUTHOR);
    await inTransaction(system.pool, (tx) =>
      system.app.publish(tx, due, { id: "b", tenant: "two words" }, { afterSeconds: 0 }),
    );
    await Promise.all(["a", "b"].map((key) => system.jobIs("orders", key, "done")));
    t.expect(sent.map(({ MessageGroupId }) => MessageGroupId).sort()).toEqual(
      t.expect.arrayContaining(["acme", "acme", t.expect.stringMatching(/^[0-9a-f]{64}$/)]),
    );
    t.expect(sent.filter(({ MessageGroupId }) => MessageGroupId === "acme").length).toBe(2);
  });
});

test.for([
  [
    { events: [due], perTenant: { concurency: 2 } },
    {},
    '"concurency" is not an option. Did you mean concurrency?',
  ],
  [{ events: [due], perTenant: { concurrency: 0 } }, {}, "perTenant: concurrency is 0."],
  [{ events: [due], perTenant: 5 }, {}, "perTenant is 5."],
  [{ perTenant: { concurrency: 2 } }, {}, "none of its events has a tenant"],
  [{ events: [due] }, { supervisor: false }, "tenants need the supervisor"],
  [{ events: [{ ...due, tenant: "id" }] }, {}, "tenant must be a function"],
])("a wrong definition is refused: %#", ([consumer, app, text], t) => {
  t.expect(() => defineApp(ordersApp(consumer, app))).toThrow(text);
});
