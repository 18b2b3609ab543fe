import pg from "pg";
import { describe, test } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { emailEventsConsumer } from "../../services/email/index.ts";
import {
  createLambdaHandler,
  defineApp,
  defineConsumer,
  defineEvent,
  startApp,
} from "../../services/index.ts";
import { localAws, startEmulator } from "../../services/local/emulator.ts";
import { connectOperations } from "../../services/on-call/index.ts";
import { startStage } from "../support/stage.ts";
import { until } from "../support/until.ts";
import { ids, placed } from "../worker/fixture.ts";

const consumer = (name, more = {}) =>
  defineConsumer({ name, events: [placed], key: ({ id }) => id, handle: () => {}, ...more });

/** A migrated database that no process has used, and a pool as `new pg.Pool()` makes it. */
async function stageOf(t, consumers, more = {}) {
  const system = await startStage(defineApp({ name: "shop", consumers, ...more }), "dev", "postgres");
  const pool = new pg.Pool({ connectionString: system.database.url });
  const services = [];
  t.onTestFinished(async () => {
    await Promise.all(services.map((service) => service.stop()));
    await pool.end();
    await system.close();
  });
  return Object.assign(system, {
    async start(options = {}) {
      services.push(await startApp({ ...system.options, pool, ...options }));
      return services.at(-1);
    },
    allDone: (count) =>
      until(
        `${count} jobs are done`,
        async () => (await system.rows("table onceward.finished_jobs")).length === count,
      ),
  });
}

describe.concurrent("startApp", () => {
  test("runs eleven consumers and the supervisor on a default pool, with one health and one stop", async (t) => {
    const system = await stageOf(
      t,
      ids(11, "c").map((name) => consumer(name)),
    );
    const running = await system.start();
    await until("it is ready", () => running.health().ready && running.health().reached);
    await inTransaction(system.pool, async (tx) => {
      await system.app.publishAll(
        tx,
        placed,
        ids(20).map((id) => ({ id })),
      );
      await system.app.publish(tx, placed, { id: "timer" }, { afterSeconds: 0.1 });
    });
    await system.allDone(11 * 21);
    await running.stop();
    t.expect(running.health()).toMatchObject({ ready: false, reason: "it is stopping" });
    t.expect(system.logs.filter(({ level }) => level > 30)).toEqual([]);
  });

  test("runs what was published before the database had a transport", async (t) => {
    const system = await stageOf(t, [consumer("orders")]);
    await system.publish(placed, { id: "early" });
    await system.start();
    await system.jobIs("orders", "early", "done");
    t.expect(await system.rows("table onceward.outbox")).toEqual([]);
  });

  test("gives a consumer the events of a publisher that does not know it, until it is removed", async (t) => {
    const system = await stageOf(t, [consumer("old")]);
    const owed = async () =>
      (await system.rows("select consumer from onceward.deliveries order by 1")).map(
        ({ consumer }) => consumer,
      );
    const knows = (count) =>
      until(
        `${count} subscribe`,
        async () =>
          Object.keys((await system.rows("table onceward.owner"))[0].subscribers[placed.type]).length ===
          count,
      );
    const app = defineApp({ name: "shop", consumers: [consumer("old"), consumer("new")] });
    await system.start({ app, consumers: ["new"] });
    await knows(2);
    await system.publish(placed, { id: "a" });
    await system.jobIs("new", "a", "done");
    t.expect(await owed()).toEqual(["old"]);

    await system.start({ consumers: [] });
    await knows(1);
    await system.publish(placed, { id: "b" });
    t.expect([await owed(), await system.job("new", "b")]).toEqual([["old", "old"], undefined]);
  });

  test("runs only the named consumers, and gives them `clients` in place of `setup` and its secrets", async (t) => {
    const seen = [];
    const setup = () => Promise.reject(new Error("setup ran"));
    const handle = (_, { client }) => seen.push(client);
    const system = await stageOf(t, [
      consumer("one", { setup, handle, secrets: ["UNSET"] }),
      consumer("two", { setup }),
    ]);
    await system.start({ consumers: ["one"], clients: { one: "mine" } });
    await system.publish(placed, { id: "a" });
    await system.jobIs("one", "a", "done");
    t.expect([seen, await system.job("two", "a")]).toEqual([["mine"], undefined]);
  });

  test("names what is wrong, and leaves nothing running", async (t) => {
    const system = await stageOf(t, [
      consumer("one"),
      consumer("two", { setup: () => Promise.reject(new Error("no key")) }),
    ]);
    await t.expect(system.start({ consumers: ["tow"] })).rejects.toThrow(/no consumer "tow"/);
    await t.expect(system.start({ clients: { tow: {} } })).rejects.toThrow(/no consumer "tow"/);
    await t
      .expect(system.start({ transport: "pg" }))
      .rejects.toThrow(/transport is "pg". Use "sqs" or "postgres"/);
    await t.expect(system.start()).rejects.toThrow("no key");
    await system.publish(placed, { id: "a" });
    await system.start({ consumers: ["two"], clients: { two: {} } });
    await system.jobIs("two", "a", "done");
    t.expect(await system.rows("select consumer, wakes from onceward.deliveries")).toEqual([
      { consumer: "one", wakes: null },
    ]);
  });

  test("names what needs AWS, and runs the rest", async (t) => {
    const schema = z.object({ id: z.string() });
    const uploaded = defineEvent({
      type: "uploaded",
      topic: "uploads",
      schema,
      from: { account: "123456789012" },
    });
    const legacy = defineEvent({ type: "legacy", external: true, schema });
    const url = "https://sqs.us-east-1.amazonaws.com/123456789012/old";
    const system = await stageOf(t, [
      consumer("uploads", { events: [uploaded] }),
      consumer("old", { events: [legacy], queue: { url } }),
      consumer("small", { runOn: "lambda" }),
      emailEventsConsumer,
    ]);
    await system.start();
    t.expect(
      system.logs
        .filter(({ level }) => level === 40)
        .map(({ msg }) => msg)
        .sort(),
    ).toEqual([
      t.expect.stringMatching(/^SES's reports do not arrive/),
      t.expect.stringMatching(/^old reads nothing from its queue/),
      t.expect.stringMatching(/^small runs as a worker/),
      t.expect.stringMatching(/^uploads gets no events from other producers: uploaded/),
    ]);
    await system.publish(placed, { id: "a" });
    await system.jobIs("small", "a", "done");
  });
});

describe.concurrent("a database remembers its transport", () => {
  test("and refuses every kind of process that has the other", async (t) => {
    const system = await stageOf(t, [consumer("orders")]);
    await system.start();
    const emulator = await startEmulator();
    t.onTestFinished(emulator.close);
    const SQS = { transport: "sqs", aws: localAws(emulator.endpoint) } as const;
    const options = { ...system.options, ...SQS };
    const lambda = createLambdaHandler({ ...options, consumer: "orders" });
    for (const refused of [
      () => system.worker("orders", SQS),
      () => system.supervisor(SQS),
      () => connectOperations(options),
      () => lambda({ Records: [] }, { getRemainingTimeInMillis: () => 60_000 }),
    ])
      await t.expect(refused()).rejects.toThrow(/Its transport is "postgres".*move-transport sqs/);
  });

  test("and one that an earlier release used has SQS", async (t) => {
    const system = await stageOf(t, [consumer("orders")]);
    await system.publish(placed, { id: "in a queue" });
    await system.rows("delete from onceward.outbox");
    await t.expect(system.start()).rejects.toThrow(/Its transport is "sqs"/);
  });
});
