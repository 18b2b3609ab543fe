import { drizzle } from "drizzle-orm/node-postgres";
import { expect, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { planApp } from "../../services/app/topology.ts";
import { fireTimers } from "../../services/events/due-timers.ts";
import { nextDueAt, overdueSeconds, tickSchedule } from "../../services/events/time-duties.ts";
import { defineApp, defineSchedule, InvalidEvent } from "../../services/index.ts";
import { runCommand } from "../operations/running-shop.ts";
import { until } from "../support/until.ts";
import app, { billed, definition, stepped, summed } from "./billing.ts";
import { START, stoppedClock } from "./fixture.ts";

const db = stoppedClock();
const after = (seconds) => new Date(Date.parse(START) + seconds * 1000);
const YEARS = 3 * 365 * 86_400;

test("an event is sent when it is due and never before, and is owed and dated only from then", async () => {
  const id = await db.publish(billed, { id: "years" }, { afterSeconds: YEARS });
  await db.publish(billed, { id: "minute" }, { at: after(60) });
  expect(await nextDueAt(db.pool, db.topology)).toEqual(after(60));
  expect(await db.at(after(59.999))).toBe(0);
  expect(await db.rows("select from peek.owed")).toEqual([]);
  expect(await overdueSeconds(db.pool, db.topology)).toBe(0);
  await db.setClock(after(90));
  expect(await overdueSeconds(db.pool, db.topology)).toBe(30);
  expect([await db.at(after(YEARS - 0.001)), await db.at(after(YEARS)), await db.at(after(YEARS))]).toEqual([
    1, 1, 0,
  ]);
  expect((await db.outbox())[1]).toMatchObject({
    id,
    time: after(YEARS).toISOString(),
    data: { id: "years" },
  });
});

test("it meets the consumers and the topic of the day when it is due", async () => {
  await db.publish(billed, { id: "a" }, { afterSeconds: 1 });
  const events = [{ ...billed, topic: "renamed" }];
  const later = defineApp({
    name: "billing",
    consumers: [{ ...definition.consumers[1], name: "newer", events }],
  });
  await db.at(after(1), planApp(later, "local"));
  expect(await db.rows("select consumer, topic from peek.owed join peek.events using (event_id)")).toEqual([
    { consumer: "newer", topic: "renamed" },
  ]);
});

test("it takes its place in its group when it is due", async () => {
  for (const [id, afterSeconds] of Object.entries({ fourth: 20, second: 10, third: 10 }))
    await db.publish(stepped, { id }, { afterSeconds });
  await db.publish(stepped, { id: "first" });
  await db.at(after(30));
  const places = await db.rows(
    "select events.body from peek.owed o join peek.events using (event_id) where o.group_id = 'g' order by position",
  );
  expect(places.map(({ body }) => JSON.parse(body).data.id)).toEqual(["first", "second", "third", "fourth"]);
});

test("a name moves or replaces the pending event, and is free again once that is sent", async () => {
  const name = "trial:'\\ \u{1f39f}";
  await db.publish(billed, { id: "replaced" }, { afterSeconds: 10, name });
  const id = await db.publish(summed, { id: "moved" }, { afterSeconds: 20, name });
  expect([await db.at(after(19)), await db.at(after(20))]).toEqual([0, 1]);
  expect(await db.cancel(name)).toBe(false);
  await db.publish(billed, { id: "cancelled" }, { afterSeconds: 10, name });
  expect([await db.cancel(name), await db.cancel(name), await db.at(after(99))]).toEqual([true, false, 0]);
  expect(await db.outbox()).toMatchObject([{ id, type: "summed" }]);
});

test("setting, moving and cancelling roll back with the caller", async () => {
  for (const id of ["a", "b"]) await db.publish(billed, { id }, { afterSeconds: 10, name: id });
  const undone = drizzle(db.pool).transaction(async (tx) => {
    await app.publish(tx, billed, { id: "new" }, { afterSeconds: 1 });
    await app.publish(tx, billed, { id: "moved" }, { afterSeconds: 99, name: "a" });
    expect([await app.cancel(tx, "b"), await app.cancel(tx, "b")]).toEqual([true, false]);
    // What the caller may yet commit is not sent meanwhile.
    expect(await db.at(after(10))).toBe(0);
    tx.rollback();
  });
  await expect(undone).rejects.toThrow("Rollback");
  await db.at(after(10));
  expect(await db.sent()).toEqual(["a", "b"]);
});

const CHANGES = {
  cancel: (tx) => app.cancel(tx, "a"),
  move: (tx) => app.publish(tx, billed, { id: "moved" }, { afterSeconds: 5, name: "a" }),
};

test.for([
  ["cancel", ["other"]],
  ["move", ["other", "moved"]],
])("a %s that is open at the due time wins, and the supervisor does not wait for it", async ([how, sent]) => {
  for (const id of ["a", "other"]) await db.publish(billed, { id }, { afterSeconds: 1, name: id });
  await db.committed(async (tx) => {
    expect(await CHANGES[how](tx)).toBeTruthy();
    expect(await db.at(after(1))).toBe(1);
  });
  await db.at(after(9));
  expect(await db.sent()).toEqual(sent);
});

test.for([
  ["cancel", false, ["a"]],
  ["move", expect.any(String), ["a", "moved"]],
])("a %s that meets the sending waits for it, and is too late", async ([how, answer, sent]) => {
  await db.publish(billed, { id: "a" }, { afterSeconds: 0, name: "a" });
  const { change } = await inTransaction(db.pool, async (tx) => {
    await fireTimers(tx, db.topology, { skipGroups: [], limit: 1 });
    const change = db.committed(CHANGES[how]);
    const waiting =
      "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    await until("it waits", async () => (await db.rows(waiting)).length > 0);
    return { change };
  });
  expect(await change).toEqual(answer);
  await db.at(after(9));
  expect(await db.sent()).toEqual(sent);
});

test("a round of timers stops at 8 MiB of bodies, and says that there are more", async () => {
  await db.publish(billed, { id: "a" }, { afterSeconds: 0 });
  await db.rows(`
    insert into onceward.timers (event_id, type, topic, due_at, routes, body, format)
    select gen_random_uuid(), type, topic, due_at, routes, replace(body, '"a"', '"' || repeat('a', 1 << 20) || '"'), format
    from onceward.timers, generate_series(1, 10)`);
  const round = () =>
    inTransaction(db.pool, (tx) => fireTimers(tx, db.topology, { skipGroups: [], limit: 100 }));
  expect([await round(), await round()]).toMatchObject([
    { fired: 9, hasMore: true },
    { fired: 2, hasMore: false },
  ]);
});

test("another app can neither move nor cancel a timer", async () => {
  const other = defineApp({ ...definition, name: "billing-old" });
  await db.publish(billed, { id: "ours" }, { afterSeconds: 5, name: "a" });
  for (const call of [
    (tx) => other.publish(tx, billed, { id: "theirs" }, { afterSeconds: 1, name: "a" }),
    (tx) => other.cancel(tx, "a"),
  ])
    await expect(db.committed(call)).rejects.toThrow(/This database belongs to/);
  await db.at(after(5));
  expect(await db.sent()).toEqual(["ours"]);
});

test("a timer, tick or batch's end is owed though an older supervisor, which lacks its type, sends it", async () => {
  const fresh = { ...summed, type: "fresh" };
  const data = () => ({ id: "a" });
  const schedule = defineSchedule({ name: "often", cron: "* * * * *", event: fresh, data });
  const consumers = [...definition.consumers, { ...definition.consumers[1], name: "newer", events: [fresh] }];
  const newer = defineApp({ name: "billing", consumers, schedules: [schedule] });
  await db.publish(billed, data(), { afterSeconds: 1, name: "moved" });
  await db.committed(async (tx) => {
    for (const name of ["new", "moved"]) await newer.publish(tx, fresh, data(), { afterSeconds: 1, name });
    await newer.publishAll(tx, billed, [], { whenFinished: { event: fresh, data: data() } });
  });
  for (const time of [START, after(60)]) {
    await db.setClock(time);
    await tickSchedule(db.pool, planApp(newer, "local"), schedule);
    await db.at(time);
  }
  expect(await db.rows("select consumer from peek.owed")).toEqual(Array(4).fill({ consumer: "newer" }));
});

test("a cancel whose snapshot is older than the sending does not answer true", async () => {
  await db.publish(billed, { id: "a" }, { afterSeconds: 1, name: "a" });
  const tx = await db.begin("isolation level repeatable read");
  await tx.query("select 1");
  await db.at(after(1));
  await expect(app.cancel(tx, "a").finally(tx.undo)).rejects.toMatchObject({ code: "40001" });
});

test("a long transaction that publishes to a group delays only that group's timers", async () => {
  await db.committed(async (tx) => {
    for (let at = 0; at < 501; at++)
      await app.publish(tx, stepped, { id: "busy" }, { afterSeconds: 1, name: `t${at}` });
  });
  await db.publish(stepped, { id: "other", group: "h" }, { afterSeconds: 2 });
  const tx = await db.begin();
  await app.publish(tx, stepped, { id: "holder" });
  await db.at(after(2));
  expect(await db.sent()).toEqual(["other"]);
  expect(await app.cancel(tx, "t0")).toBe(true);
  await tx.commit();
  await db.at(after(2));
  expect(await db.sent()).toEqual(["holder", "other", ...Array(500).fill("busy")]);
});

test.for([
  [{ at: new Date("tomorrow") }, /at is Invalid Date/],
  [{ at: "2031-01-01" }, /at is '2031-01-01'. Give a valid Date/],
  [{ at: new Date(8e15) }, /years 1 to 9999/],
  [{ at: undefined }, /no time/],
  [{ name: "a" }, /no time/],
  [{ afterSeconds: -1 }, /afterSeconds is -1/],
  [{ afterSeconds: Number.NaN }, /afterSeconds is NaN/],
  [{ afterSeconds: Date.now() }, /100 years/],
  [{ afterSeconds: 1, at: new Date() }, /both/],
  [{ delay: 5 }, /not 'delay'/],
  [new Date(), /in an object/],
  [{ afterSeconds: 1, name: "" }, /name is ''/],
  [{ afterSeconds: 1, name: "a\0" }, /without NUL/],
  [{ afterSeconds: 1, name: "x".repeat(501) }, /1 to 500/],
])("wrong options name their cause, and write nothing: %#", async ([options, cause]) => {
  const error = await db.publish(billed, { id: "a" }, options).catch((thrown) => thrown);
  expect([error instanceof InvalidEvent, error.message]).toEqual([true, expect.stringMatching(cause)]);
  expect(await db.rows("select from onceward.timers union all select from peek.events")).toEqual([]);
});

test("a group's later timer waits while a transaction is cancelling an earlier one", async () => {
  await db.publish(stepped, { id: "charge" }, { afterSeconds: 1, name: "charge" });
  await db.publish(stepped, { id: "refund" }, { afterSeconds: 2 });
  await db.publish(billed, { id: "other" }, { afterSeconds: 2 });
  const cancelling = await db.begin();
  await app.cancel(cancelling, "charge");
  await db.at(after(3));
  await cancelling.undo();
  await db.at(after(4));
  expect(await db.sent()).toEqual(["other", "charge", "refund"]);
});

test("without a supervisor, all that would wait for one is refused", async () => {
  const alone = defineApp({ ...definition, supervisor: false });
  for (const call of [
    (tx) => alone.publish(tx, billed, { id: "a" }, { afterSeconds: 1 }),
    (tx) => alone.cancel(tx, "a"),
    (tx) => alone.publishAll(tx, billed, [], { whenFinished: { event: summed, data: { id: "a" } } }),
  ])
    await expect(db.committed(call)).rejects.toThrow(/needs the supervisor.*supervisor: false/);
});

test("an API's start gets publish and cancel", async () => {
  const start = ({ publish, cancel }) =>
    db.committed(async (tx) => {
      await publish(tx, billed, { id: "from the API" });
      return cancel(tx, "none");
    });
  expect(await defineApp({ ...definition, api: { start } }).api.start({})).toBe(false);
  expect(await db.sent()).toEqual(["from the API"]);
});

test("the command lists, cancels and runs timers, and audits it", async () => {
  const onceward = (...args) => runCommand(db, ...args);
  const eventId = await db.publish(billed, { id: "unnamed" }, { afterSeconds: 20 });
  await db.publish(summed, { id: "named" }, { afterSeconds: 10, name: "trial:\x1b[2J" });
  expect((await onceward("timer", "list", "--json")).json).toMatchObject([
    { name: "trial:\x1b[2J", type: "summed", dueAt: after(10).toISOString(), data: { id: "named" } },
    { eventId, name: null },
  ]);
  const { out } = await onceward("timer", "list", "--name", "trial:");
  expect([out.split("\n").length, out.includes("\x1b")]).toEqual([2, false]);
  expect((await onceward("timer", "list", "--type", "other")).out).toBe("No pending timer matches.");

  expect((await onceward("timer", "cancel", "trial:\x1b[2J")).error).toMatch(/--reason/);
  expect((await onceward("timer", "cancel", "trial:\x1b[2J", "--reason", "asked")).code).toBe(0);
  expect((await onceward("timer", "run", eventId, "--reason", "urgent", "--json")).json).toMatchObject({
    eventId,
  });
  await db.at(START);
  expect(await db.sent()).toEqual(["unnamed"]);
  expect((await onceward("timer", "cancel", eventId, "--reason", "late")).error).toMatch(/No pending timer/);
  expect(await db.rows("select action, reason from onceward.audit order by id")).toEqual([
    { action: "timer cancel", reason: "asked" },
    { action: "timer run", reason: "urgent" },
  ]);
});
