import { test } from "vitest";
import { until } from "../support/until.ts";
import { order, start } from "../worker/fixture.ts";

test("an invalid message's log line and dead letter name the cause, and the log quotes no data", async (t) => {
  const keys = { number: 424242, empty: "", none: undefined, promise: Promise.resolve("hunter2") };
  const key = ({ id }) => (id in keys ? keys[id] : JSON.parse(id));
  const system = await start(t, { key }, { driver: "postgres", stage: "dev" });
  const bodies = [...Object.keys(keys), "hunter2"].map((id) => order(id));
  await system.send("orders", [...bodies, order("a", { note: ["hunter2"] })]);
  await system.consume();
  const lines = () => system.logs.filter(({ outcome }) => outcome === "invalid");
  await until("all are logged", () => lines().length === 6);

  const ofKey = [
    "an empty string. Return a string that is not empty.",
    "no string but a number. Return a string that is not empty, as with String(id).",
    "no string but a promise. Return a string that is not empty.",
    "no string but undefined. Return a string that is not empty.",
  ].map((words) => `The consumer's key() gave ${words}`);
  t.expect(
    lines()
      .map(({ error }) => error)
      .sort(),
  ).toEqual([
    ...ofKey,
    "The data does not match the event's schema.",
    "The schema, key(), orderBy() or tenant() threw.",
  ]);
  t.expect(JSON.stringify(system.logs)).not.toMatch(/hunter2|\b424242\b/);
  const causes = await system.rows("select cause from onceward.jobs");
  t.expect(causes.map(({ cause }) => cause)).toEqual(t.expect.arrayContaining(ofKey));
});
