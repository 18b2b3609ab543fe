import { afterEach, expect, test } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { planApp } from "../../services/app/topology.ts";
import { defineApp, defineConsumer, defineEvent } from "../../services/index.ts";
import { strandedWork } from "../../services/on-call/operations/stranded.ts";
import { runCommand } from "../operations/running-shop.ts";
import { type System, startSystem } from "../support/harness.ts";
import { until } from "../support/until.ts";

const schema = z.object({ id: z.string() });
const ordered = (type, more = {}) =>
  defineEvent({ type, topic: type, schema, orderBy: () => "ada", ...more });
const placed = ordered("placed");
const reminded = ordered("reminded");

let ran: string[];
const consumer = (name, ...events) =>
  defineConsumer({ name, events, ordered: true, key: ({ id }) => id, handle: ({ id }) => ran.push(id) });
const shop = (consumers, events = []) =>
  defineApp({ name: "shop", consumers, events, defaults: { pollSeconds: 1 } });
const orders = consumer("orders", placed);
const before = shop([orders, consumer("reminders", reminded)]);

let system: System;
async function start(app = before) {
  ran = [];
  system = await startSystem(app);
}
afterEach(() => system.close());

const remind = (afterSeconds) =>
  inTransaction(system.pool, (tx) => system.app.publish(tx, reminded, { id: "reminder" }, { afterSeconds }));
const onceward = (app, ...args) => runCommand({ ...system, topology: planApp(app, "local") }, ...args);
const named = async (app) =>
  (await strandedWork(system.pool, planApp(app, "local"))).map(({ text }) => text).join("\n");
const placeOrder = (app, id, event = placed) =>
  inTransaction(system.pool, (tx) => app.publish(tx, event, { id }));
const hasDeadLetter = (name) =>
  until("it is a dead letter", async () =>
    (await onceward(system.app, "dlq", "summary", "--consumer", name)).out.includes(
      "no longer has its topic",
    ),
  );

test.for([
  ["with its consumer", before, "reminders"],
  ["from a consumer that stays", shop([consumer("orders", placed, reminded)]), "orders"],
])("a timer whose topic was removed %s is a dead letter, and its group goes on", async ([, app, name]) => {
  await start(app);
  const after = shop([orders]);
  await remind(0);
  expect(await named(after)).toMatch(/1 pending event of reminded v1, due by .* would be stranded/);
  await Promise.all([system.supervisor({ app: after }), system.worker("orders", { app: after })]);
  await hasDeadLetter(name);
  await placeOrder(after, "order");
  await system.jobIs("orders", "order", "done");
  expect(ran).toEqual(["order"]);
});

test("an unsent event of an unknown topic holds up no other, and is a dead letter once no rollout can explain it", async () => {
  await start();
  const after = shop([orders]);
  await placeOrder(before, "reminder", reminded);
  await placeOrder(after, "order");
  expect(await named(after)).toMatch(/1 unsent event of reminded would be stranded/);
  const [supervisor] = await Promise.all([system.supervisor({ app: after }), system.worker("orders")]);
  await system.jobIs("orders", "order", "done");
  expect(await named(after)).toMatch(/1 unsent event/);
  await supervisor.stop();

  await system.rows("update onceward.events set created_at = created_at - interval '1 hour'");
  await system.supervisor({ app: after });
  await hasDeadLetter("reminders");
});

test("status, doctor and migrate name a timer that a rename would leave to nobody", async () => {
  const nudges = consumer("nudges", ordered("nudged"));
  await start(shop([...before.consumers, nudges]));
  await remind(11 * 86_400);
  const renamed = shop([orders, nudges], [reminded]);
  const words = /no consumer takes that type any more, as \\?"reminders/;
  for (const command of [["status", "--check"], ["doctor"]]) {
    const { code, out } = await onceward(renamed, ...command);
    expect(out).toMatch(words);
    expect(code).not.toBe(0);
  }
  const migrating = system.spawn(["migrate", "--app", "test/definitions/without-reminders.ts"]);
  expect([(await migrating.exited).code, migrating.output()]).toEqual([0, expect.stringMatching(words)]);
});

test("only work that the definition could not finish is named", async () => {
  await start();
  await remind(60);
  await placeOrder(before, "order");
  expect(await named(before)).toBe("");
  expect(await named(shop([orders, consumer("nudges", ordered("reminded", { topic: "new" }))]))).toBe("");

  const second = { version: 2 };
  const newer = shop([
    consumer("orders", ordered("placed", second)),
    consumer("reminders", ordered("reminded", second)),
  ]);
  expect(await named(newer)).toMatch(
    /no longer takes placed v1, so 1 event.*\n.*"reminders" does not take that version/,
  );
  expect(await named(shop([consumer("reminders", reminded)], [placed]))).toMatch(
    /no longer has this consumer.*1 event/,
  );
});

test("a large event is not taken for one of an unknown version", async () => {
  await start();
  await placeOrder(before, "order");
  const large = ordered("placed", { schema: schema.extend({ text: z.string() }) });
  await inTransaction(system.pool, (tx) =>
    shop([consumer("orders", large)]).publish(tx, large, { id: "large", text: "x".repeat(300_000) }),
  );
  expect(await named(before)).toBe("");
});
