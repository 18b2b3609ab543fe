import { expect, onTestFinished, test } from "vitest";
import { planApp } from "../../services/app/topology.ts";
import { nextDueAt, pruneTimeTables, tickSchedule } from "../../services/events/time-duties.ts";
import { defineApp, defineSchedule } from "../../services/index.ts";
import { runScheduleNow } from "../../services/on-call/operations/schedules.ts";
import { runCommand } from "../operations/running-shop.ts";
import { billed } from "./billing.ts";
import { START, stoppedClock } from "./fixture.ts";

const db = stoppedClock();

const schedule = (more = {}) =>
  defineSchedule({
    name: "nightly",
    cron: "0 2 * * *",
    event: billed,
    data: (time) => ({ id: time.toISOString().slice(5, 16) }),
    ...more,
  });
const appWith = (more = {}, app = {}) =>
  defineApp({ name: "billing", consumers: [], schedules: [schedule(more)], ...app });
const planned = (more = {}) => planApp(appWith(more), "local");

test("each tick is published once, however many supervisors race for it", async () => {
  const topology = planned();
  for (const time of [
    START,
    "2031-01-01T01:59:59.999Z",
    "2031-01-01T02:00Z",
    "2031-01-01T01:00Z",
    "2031-01-01T02:30Z",
    "2031-01-02T02:00:01Z",
  ]) {
    await db.setClock(time);
    await Promise.all([1, 2, 3, 4].map(() => tickSchedule(db.pool, topology, topology.app.schedules[0])));
    await db.at(time, topology);
    if (time < "2031-01-01T02" && time !== "2031-01-01T01:00Z") expect(await db.sent()).toEqual([]);
  }
  expect(await db.sent()).toEqual(["01-01T02:00", "01-02T02:00"]);
  expect(await nextDueAt(db.pool, topology)).toEqual(new Date("2031-01-03T02:00Z"));
});

test.for([
  ["30 2 * * *", "2031-03-29T23:00Z", ["03-30T01:00"]],
  ["30 2 * * *", "2031-10-25T23:00Z", ["10-26T00:30"]],
  ["30 2,14 * * *", "2031-10-25T23:00Z", ["10-26T00:30"]],
  ["0 * * * *", "2031-03-29T23:00Z", ["03-30T00:00", "03-30T01:00", "03-30T02:00"]],
  ["0 * * * *", "2031-10-25T23:00Z", ["10-26T00:00", "10-26T01:00", "10-26T02:00"]],
])("%s in Berlin, as the clocks change after %s", async ([cron, from, ticks]) => {
  const topology = planned({ cron, timeZone: "Europe/Berlin" });
  for (let minutes = 0; minutes <= 200; minutes += 20)
    await db.at(new Date(Date.parse(from) + minutes * 60_000), topology);
  expect(await db.sent()).toEqual(ticks);
});

test.for([
  [undefined, ["01-03T02:00"]],
  ["all", ["01-01T02:00", "01-02T02:00", "01-03T02:00"]],
  ["none", []],
])("after downtime, whenMissed: %s", async ([whenMissed, missed]) => {
  for (const time of [START, "2031-01-03T12:00Z", "2031-01-04T02:00:30Z"])
    await db.at(time, planned({ whenMissed }));
  expect(await db.sent()).toEqual([...missed, "01-04T02:00"]);
});

test("a long outage of a frequent schedule gives its latest tick, or all of them in order", async () => {
  const all = planned({ cron: "* * * * *", whenMissed: "all" });
  for (const time of [START, "2031-01-01T04:10Z"]) await db.at(time, all);
  const sent = await db.sent();
  expect([sent.length, new Set(sent).size, sent.toSorted()]).toEqual([250, 250, sent]);
  await db.at(
    "2041-06-01T12:00:00.500Z",
    planned({ cron: "* * * * * *", data: (time) => ({ id: time.toJSON() }) }),
  );
  expect((await db.sent()).slice(250)).toEqual(["2041-06-01T12:00:00.000Z"]);
});

test("a new or changed pattern has no ticks in the past", async () => {
  await db.at("2031-01-01T12:00Z", planned());
  await db.at("2031-01-02T12:00Z", planned());
  await db.at("2031-01-02T12:01Z", planned({ cron: "0 3 * * *" }));
  expect(await db.sent()).toEqual(["01-02T02:00"]);
});

test.for([
  ["latest", ["01-01T02:00", "01-03T02:00"]],
  ["all", ["01-01T02:00", "01-02T02:00", "01-03T02:00"]],
  ["none", ["01-01T02:00"]],
])(
  "a tick whose data is wrong stays due, and is shown, until that is mended: %s",
  async ([whenMissed, sent]) => {
    const topology = planned({ whenMissed, data: (time) => ({ id: time.getUTCDate() === 1 ? 5 : "fine" }) });
    await db.at(START, topology);
    for (const time of ["2031-01-01T02:00Z", "2031-01-01T03:00Z", "2031-01-02T02:00Z"])
      await expect(db.at(time, topology)).rejects.toThrow(/billed v1 does not match its schema: id/);
    const listed = await runCommand({ ...db, topology }, "schedule", "list", "--json");
    expect(listed).toMatchObject({ code: 3, json: [{ state: "overdue" }] });
    await db.at("2031-01-03T04:00Z", planned({ whenMissed }));
    expect(await db.sent()).toEqual(sent);
  },
);

test.for([
  ["latest", ["01-02T02:00"]],
  ["all", ["01-01T02:00", "01-02T02:00"]],
])("ticks that were due before a pause are sent when it ends: %s", async ([whenMissed, sent]) => {
  const topology = planned({ whenMissed });
  const onceward = (verb, topology) =>
    runCommand({ ...db, topology }, "schedule", verb, "nightly", "--reason", "x");
  await db.at(START, topology);
  await db.setClock("2031-01-02T12:00Z");
  await onceward("pause", topology);
  expect(await db.at("2031-01-04T12:00Z", topology)).toBe(0);
  expect((await onceward("resume", planned({ data: () => ({}) }))).error).toMatch(/stays paused.*schema/);
  await onceward("resume", topology);
  await db.at("2031-01-05T02:00Z", topology);
  expect(await db.sent()).toEqual([...sent, "01-05T02:00"]);
});

test("the command pauses, runs and resumes a schedule, and audits it", async () => {
  const topology = planned({ whenMissed: "all" });
  const onceward = (...args) => runCommand({ ...db, topology }, "schedule", ...args);
  expect((await onceward("pause", "nightly", "--reason", "wrong prices", "--json")).json.changed).toBe(true);
  expect((await onceward("pause", "nightly", "--reason", "me too")).out).toMatch(/already/);
  expect((await onceward("list")).out).toMatch(/nightly +0 2 \* \* \* +UTC +billed .*paused: wrong prices/);
  await db.at("2031-01-02T12:00Z", topology);
  expect((await onceward("run", "nightly", "--dry-run", "--time", "2032-01-02T12:00Z")).out).toMatch(
    /Would publish .* as billed:\n.*is 365 days from now/s,
  );
  const early = { name: "nightly", time: new Date("2032-01-02T12:00Z"), allowFuture: false };
  await expect(
    runScheduleNow({ ...db, topology }, early, { actor: "ada", reason: "a slip" }),
  ).rejects.toThrow("365 days from now");
  await onceward("run", "nightly", "--reason", "now", "--actor", "ada");
  expect((await onceward("list")).out).toMatch(/Z by ada/);
  await onceward("run", "nightly", "--reason", "then", "--time", "2031-01-01T02:00Z");
  await onceward("resume", "nightly", "--reason", "mended");
  await db.at("2031-01-03T02:00Z", topology);
  expect(await db.sent()).toEqual(["01-02T12:00", "01-01T02:00", "01-03T02:00"]);
  expect((await onceward("list", "--json")).json).toMatchObject([
    { state: "active", lastTickAt: "2031-01-03T02:00:00.000Z", nextTickAt: "2031-01-04T02:00:00.000Z" },
  ]);
  expect(
    (await db.rows("select action from onceward.audit order by id")).map(({ action }) => action),
  ).toEqual(["pause", "pause", "run", "run", "resume"].map((verb) => `schedule ${verb}`));
  expect((await onceward("run", "daily", "--reason", "x")).error).toMatch(
    /no schedule "daily". Its schedules: nightly/,
  );
});

test("a run for a future time needs --future at a terminal, and only warns a script", async () => {
  const topology = planned({});
  await db.at("2031-01-02T01:00Z", topology);
  const run = (day: string, ...more: string[]) =>
    runCommand(
      { ...db, topology },
      "schedule",
      "run",
      "nightly",
      "--reason",
      "early",
      "--time",
      `2031-02-${day}T02:00Z`,
      ...more,
    );
  const { isTTY } = process.stdin;
  onTestFinished(() => void Object.assign(process.stdin, { isTTY }));

  process.stdin.isTTY = true;
  expect((await run("01")).error).toContain("30 days from now");
  expect(await run("02", "--future")).toMatchObject({ code: 0, notes: "" });
  process.stdin.isTTY = false;
  expect(await run("03")).toMatchObject({ code: 0, notes: expect.stringContaining("32 days from now") });
  expect((await db.sent()).slice(-2)).toEqual(["02-02T02:00", "02-03T02:00"]);
});

test("a schedule is forgotten only when it has been removed for as long as history is kept", async () => {
  const left = async (time, topology) => {
    await db.setClock(time);
    await pruneTimeTables(db.pool, topology);
    return (await db.rows("select from onceward.schedules")).length;
  };
  await db.at(START, planned());
  expect([
    await left("2031-03-01", planned()),
    await left("2031-01-20", db.topology),
    await left("2031-03-01", db.topology),
  ]).toEqual([1, 1, 0]);
});

test("a scheduled event's topic is planned and may be published to, though no consumer takes it", () => {
  expect(planned().topics).toMatchObject([{ id: "billing", published: true }]);
});

test.for([
  [{ cron: "61 * * * *" }, /cron is "61 \* \* \* \*": Invalid value for minute: 61/],
  [{ cron: "0 0 30 2 *" }, /no such day/],
  [{ cron: "2031-01-01T00:00:00" }, /no cron pattern/],
  [{ cron: undefined }, /no cron pattern/],
  [{ timeZone: "Europe/Berlim" }, /timeZone is "Europe\/Berlim". Use an IANA name/],
  [{ timezone: "UTC" }, /Did you mean timeZone/],
  [{ event: undefined }, /circular import/],
  [{ event: { ...billed, external: true } }, /external/],
  [{ data: { id: "a" } }, /data must be a function/],
  [{ whenMissed: "skip" }, /set whenMissed/],
  [{ name: "Nightly run" }, /its name/],
  [{}, /need the supervisor/, { supervisor: false }],
  [{}, /two schedules are named/, { schedules: [schedule(), schedule()] }],
])("a wrong schedule names its cause: %#", ([more, cause, app]) => {
  expect(() => appWith(more, app)).toThrow(cause);
  expect(() => appWith(more, app)).toThrow("has 1 problem");
});
