import pg from "pg";
import { describe, test } from "vitest";
import { defineApp, defineConsumer } from "../../services/index.ts";
import { look } from "../../services/transport/sqs/supervisor/relay/looks.ts";
import { sendableEvents, waitingTopics } from "../../services/transport/sqs/supervisor/relay/outbox.ts";
import { startSystem } from "../support/harness.ts";
import { addToOutbox, RECORD_SENDS } from "../support/peek.ts";
import { never } from "../support/proxies.ts";
import { until } from "../support/until.ts";
import { placed, start, stepped } from "../worker/fixture.ts";

const fillOutbox = (system, topic, count, group = "null") =>
  system.rows(
    addToOutbox(
      `select 'filler' as type, $1::text, (${group})::text as "group", '{}' from generate_series(1, $2) n`,
    ),
    [topic, count],
  );
const countOf = async (system, from) => (await system.rows(`select count(*)::int from ${from}`))[0].count;
const isPublished = (system, eventId) =>
  until("it is published", () =>
    countOf(
      system,
      `peek.events where event_id = '${eventId}' and id not in (select id from onceward.outbox)`,
    ),
  );

describe.concurrent("no publisher or topic holds up another", () => {
  test("publish sends no notification, whose lock would make commits queue", async (t) => {
    const system = await start(t);
    const listener = new pg.Client(system.database.url);
    await listener.connect();
    const heard = [];
    listener.on("notification", ({ payload }) => heard.push(payload));
    await listener.query("listen onceward_outbox");
    await system.publish(placed, { id: "a" });
    await system.rows("notify onceward_outbox, 'last'");
    await until("the last is heard", () => heard.includes("last")).finally(() => listener.end());
    t.expect(heard).toEqual(["last"]);
  });

  test.for([
    ["no group", "null"],
    ["groups", "'a' || n"],
  ])("a missing topic's backlog with %s is not worked through first", async ([, group], t) => {
    const system = await start(t, { ordered: true }, { app: { events: [placed] } });
    await fillOutbox(system, "gone", 3000, group);
    const events = [
      await system.publish(placed, { id: "a" }),
      await system.publish(stepped, { id: "b", group: "z" }),
    ];
    const supervisor = await system.supervisor();
    for (const eventId of events) await isPublished(system, eventId);
    t.expect(await countOf(system, "onceward.outbox where refusals > 0")).toBeLessThan(1000);

    await until("it is not ready", () => !supervisor.health().ready);
    t.expect(supervisor.health()).toMatchObject({ live: true, reason: t.expect.stringContaining('"gone"') });
    await system.rows("delete from onceward.outbox where topic = 'gone'");
    await until("it is ready", () => supervisor.health().ready);
  });

  test("an event is published while another topic's calls still hang", async (t) => {
    const system = await start(t, { ordered: true }, { app: { events: [placed] } });
    const sns = await system.awsProxy();
    sns.intercept = ({ input }) => (input.TopicArn?.endsWith("-orders") ? never() : undefined);
    await fillOutbox(system, "orders", 600);
    await system.supervisor({ aws: sns.aws });
    await until("a call hangs", () => sns.callsTo("PublishBatch").length);
    await isPublished(system, await system.publish(stepped, { id: "b", group: "g" }));
    t.expect(await countOf(system, "onceward.outbox where refusals > 0")).toBe(0);
  });

  test("a new event goes before its own topic's refused ones", async (t) => {
    const system = await start(t);
    const sns = await system.awsProxy();
    await fillOutbox(system, "orders", 800);
    await system.rows("update onceward.outbox set refusals = 1, retry_at = now()");
    const eventId = await system.publish(placed, { id: "a" });
    await system.supervisor({ aws: sns.aws });
    await isPublished(system, eventId);
    const call = sns
      .callsTo("PublishBatch")
      .findIndex(({ input }) => JSON.stringify(input).includes(eventId));
    t.expect(call).toBeLessThan(21);
  });

  test.for([
    ["before", "were never taken"],
    ["before", "are of an empty outbox"],
    ["after", "were never taken"],
    ["after", "are of an empty outbox"],
  ])(
    "a round reads little of a backlog, if planned %s it came, with statistics that %s",
    async ([planned, statistics], t) => {
      const system = await start(t);
      // An analysis in the background would have every statement planned again.
      await system.rows(`alter table onceward.outbox set (autovacuum_enabled = off);
      alter table onceward.events set (autovacuum_enabled = off)`);
      if (statistics === "are of an empty outbox") {
        await fillOutbox(system, "orders", 1000);
        await system.rows("delete from onceward.outbox; analyze onceward.outbox");
      }
      // Each look is a transaction of its own, whose counts are read just before it commits.
      const counted = `select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
      where relname like 'outbox%' or relname like 'events%'`;
      let rowsRead = 0;
      const pool = new pg.Pool({ connectionString: system.database.url, max: 1, idleTimeoutMillis: 0 });
      pool.on("connect", (client) => {
        const query = client.query.bind(client);
        client.query = async (config) => {
          const results = await query({
            ...config,
            text: config.text.replace(";", `; ${counted};`).replace(/commit$/, `${counted}; commit`),
          });
          rowsRead += results.splice(-2, 1)[0].rows[0].sum - results.splice(1, 1)[0].rows[0].sum;
          return results;
        };
      });
      const wanted = { afterGroup: "", known: { topics: ["orders"], types: [] }, limit: 10, bytes: 1e6 };
      async function round() {
        const found = [];
        for (const topic of ["orders", ...(await waitingTopics(pool))])
          found.push(...(await look(pool, sendableEvents({ ...wanted, topic }))));
        return found;
      }
      if (planned === "before") await round();
      await fillOutbox(system, "gone", 30_000, "case when n % 2 = 0 then n end");
      rowsRead = 0;
      const found = await round();
      await pool.end();
      t.expect(found).toHaveLength(20);
      t.expect(rowsRead).toBeGreaterThanOrEqual(20);
      // A look also passes the dead entries of the 1,000 published events: only the first, unless
      // another test's open transaction keeps them from being marked. A scan would read 30,000.
      t.expect(rowsRead).toBeLessThan(5000);
    },
  );

  test("a group that spans two topics waits for its first event", async (t) => {
    const elsewhere = { ...stepped, type: "order.elsewhere", topic: "refusing" };
    const system = await start(t, { ordered: true }, { app: { events: [elsewhere] } });
    await fillOutbox(system, "refusing", 1, "'g'");
    await system.rows("update onceward.outbox set refusals = 1, retry_at = now() + interval '1 hour'");
    const second = await system.publish(stepped, { id: "second", group: "g" });
    await system.supervisor();
    await isPublished(system, await system.publish(stepped, { id: "other", group: "h" }));
    t.expect(await countOf(system, "onceward.outbox where group_id = 'g'")).toBe(2);
    await system.rows("delete from onceward.outbox where topic = 'refusing'");
    await isPublished(system, second);
  });
});

describe.concurrent("a flood of one type holds up no other type on its topic", () => {
  const KINDS = [
    ["no group", { topic: "orders", event: placed, consumer: {}, group: "null" }],
    ["groups", { topic: stepped.topic, event: stepped, consumer: { ordered: true }, group: "'m' || n" }],
  ] as const;
  async function startRecording(t, consumer) {
    const system = await start(t, consumer);
    await system.rows(RECORD_SENDS);
    return system;
  }
  const sentUpTo = (system, eventId) =>
    countOf(
      system,
      `peek.sent where at <= (select at from peek.sent join peek.events using (id) where event_id = '${eventId}')`,
    );

  test.for(KINDS)("that is published while the flood is being sent, with %s", async ([, kind], t) => {
    const system = await startRecording(t, kind.consumer);
    await fillOutbox(system, kind.topic, 4000, kind.group);
    await system.supervisor();
    const sent = () => countOf(system, "peek.sent");
    await until("the flood has begun", sent);
    const eventId = await system.publish(kind.event, { id: "reset", group: "a" });
    const sentBefore = await sent();
    await isPublished(system, eventId);
    // The round that was under way, and its own.
    t.expect((await sentUpTo(system, eventId)) - sentBefore).toBeLessThanOrEqual(401);
    t.expect(sentBefore).toBeLessThan(3000);
  });

  test.for(KINDS)("that lies deep in it when the supervisor starts, with %s", async ([, kind], t) => {
    const system = await startRecording(t, kind.consumer);
    await fillOutbox(system, kind.topic, 2000, kind.group);
    const eventId = await system.publish(kind.event, { id: "reset", group: "z" });
    // As if other topics had been busy since.
    await system.rows("select setval(pg_get_serial_sequence('onceward.events', 'id'), 25000)");
    await fillOutbox(system, kind.topic, 100, kind.group);
    await system.supervisor();
    await isPublished(system, eventId);
    t.expect(await sentUpTo(system, eventId)).toBeLessThan(1000);
  });

  test("and its group's earlier events go ahead with it, in order", async (t) => {
    const system = await startRecording(t, { ordered: true });
    await fillOutbox(system, stepped.topic, 2000, "case when n % 1000 = 0 then 'z' else 'm' || n end");
    const eventId = await system.publish(stepped, { id: "reset", group: "z" });
    await system.supervisor();
    await isPublished(system, eventId);
    t.expect(await sentUpTo(system, eventId)).toBeLessThan(1000);
    const order = await system.rows(
      "select id::int from peek.events join peek.sent using (id) where group_id = 'z' order by at, id desc",
    );
    t.expect(order.map(({ id }) => id)).toEqual([1000, 2000, 2001]);
  });
});

describe.concurrent("no parked backlog holds up other parked work", () => {
  const consumer = (name) => defineConsumer({ name, events: [placed], key: ({ id }) => id, handle() {} });

  async function startTwo(t) {
    const system = await startSystem(defineApp({ name: "shop", consumers: ["big", "small"].map(consumer) }));
    t.onTestFinished(system.close);
    const park = (name, count, waitsFor, due) =>
      system.rows(
        `insert into onceward.deliveries
           (parked_id, consumer, job_id, event_id, position, message_id, body, attributes, enqueued_at, wakes, state, due_at)
         select gen_random_uuid(), $1, gen_random_uuid(), gen_random_uuid(), 0, 'm', '{}', '{}', now(), 0, $3,
           now() - $4::interval from generate_series(1, $2)`,
        [name, count, waitsFor, due],
      );
    const woken = (where) => countOf(system, `peek.parked where wakes > 0 and ${where}`);
    return { system, park, woken };
  }

  test("of another consumer, even if its queue hangs", async (t) => {
    const { system, park, woken } = await startTwo(t);
    const sqs = await system.awsProxy();
    sqs.intercept = ({ action, input }) =>
      action === "SendMessageBatch" && input.QueueUrl.endsWith("-big") ? never() : undefined;
    await park("big", 1000, "time", "1 hour");
    await park("small", 1, "time", "0");
    await system.supervisor({ aws: sqs.aws });
    await until("it is woken", () => woken("consumer = 'small'"));
    t.expect(await countOf(system, "peek.parked where wake_id is not null")).toBeLessThanOrEqual(201);
  });
});
