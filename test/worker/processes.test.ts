import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, test } from "vitest";
import { tryPort } from "../../services/local/ports.ts";
import { spawnProcess } from "../support/processes.ts";
import { until } from "../support/until.ts";
import { ids, order, start, stepped } from "./fixture.ts";

const WORKER = ["--app", "test/worker/process-app.ts", "worker", "orders"];
const SHORT = { timeoutSeconds: 1, visibilitySeconds: 2, attempts: 1 };

/** Starts the worker again each time that it dies, as ECS or Lambda would. */
function keepRunning(t, system, driver, environment) {
  const state = { deaths: 0 };
  let current;
  let isOver = false;
  const launch = () => {
    current =
      driver === "poller"
        ? system.spawn(WORKER, environment)
        : spawnProcess(process.execPath, ["test/worker/lambda-process.ts"], {
            ...system.environment,
            ...environment,
          });
    current.exited.then(() => isOver || (++state.deaths && launch()));
  };
  launch();
  t.onTestFinished(async () => {
    isOver = true;
    await current.kill("SIGKILL");
  });
  return state;
}

describe.concurrent("real processes", () => {
  test.for([
    ["poller", "handle"],
    ["poller", "perform"],
    ["lambda", "handle"],
  ])(
    "G7: a message that kills the process spends its own attempts and no other's (%s, %s)",
    async ([driver, FORM], t) => {
      const settings = { ...SHORT, timeoutSeconds: 2, poolSize: 10 };
      const system = await start(t, settings);
      await system.supervisor();
      await system.send("orders", [
        ...ids(4).map((id) => order(id, { note: "linger" })),
        order("killer", { note: "kill" }),
      ]);
      keepRunning(t, system, driver, { FORM, SETTINGS: JSON.stringify(settings) });
      const letters = await until(
        "it is a dead letter",
        async () => {
          const rows = await system.rows(
            "select key, cause from peek.dead_letters where resolved_at is null",
          );
          return rows.length > 0 && (await system.effects()).length >= 4 && rows;
        },
        90_000,
      );
      t.expect(letters).toEqual([
        { key: "killer", cause: "The worker died or froze while this job ran alone." },
      ]);
      t.expect((await system.effects()).sort()).toEqual(ids(4));
      t.expect(await system.rows("select key, attempts from onceward.jobs where attempts > 0")).toEqual([
        { key: "killer", attempts: 1 },
      ]);
    },
  );

  test("G5: a head that only ever crashes the process pauses its group", async (t) => {
    const settings = { ...SHORT, ordered: true };
    const system = await start(t, settings);
    await system.supervisor();
    await system.publish(stepped, { id: "head", group: "g", note: "kill" });
    await system.publish(stepped, { id: "follower", group: "g" });
    keepRunning(t, system, "poller", { SETTINGS: JSON.stringify(settings) });
    await system.jobIs("orders", "head", "exhausted", 90_000);
    await system.publish(stepped, { id: "other", group: "h" });
    await until(
      "the follower is parked",
      async () => (await system.rows("select from peek.parked where waits_for = 'turn'")).length,
    );
    await system.jobIs("orders", "other", "done");
    t.expect(await system.effects()).toEqual(["other"]);
  });

  test("G5: so does a parked follower that crashes the process when its turn comes", async (t) => {
    const settings = { ...SHORT, ordered: true };
    const system = await start(t, settings);
    for (const data of [{ id: "head" }, { id: "killer", note: "kill" }, { id: "last" }])
      await system.publish(stepped, { ...data, group: "g" });
    const [head, ...followers] = (await system.holdBack()).map(({ body }) => body);
    await system.supervisor();
    keepRunning(t, system, "poller", { SETTINGS: JSON.stringify(settings) });
    await system.send("orders", followers, "g");
    await until("both are parked", async () => (await system.rows("table peek.parked")).length === 2, 30_000);
    await system.send("orders", head, "g");
    await system.jobIs("orders", "killer", "exhausted", 90_000);
    t.expect(await system.effects()).toEqual(["head"]);
  });

  test("G3: a frozen worker's transaction is ended by the server, and cannot commit when it thaws", async (t) => {
    const system = await start(t);
    const frozen = system.spawn(WORKER, { FREEZES: "1", SETTINGS: JSON.stringify(SHORT) });
    await system.send("orders", order("a", { note: "freeze" }));
    await until(
      "it has written",
      async () => (await system.rows("select from effects_position_seq where is_called")).length,
    );
    await system.consume();
    await system.jobIs("orders", "a", "done");
    frozen.child.kill("SIGCONT");
    await until("the thawed worker has given it up", () => frozen.lines.some(({ msg }) => msg === "job"));
    t.expect([await system.effects(), (await system.job("orders", "a")).attempts]).toEqual([["a"], 0]);
  });

  test("a worker waits for its secret and says why, and SIGTERM ends it with code 0", async (t) => {
    const system = await start(t);
    const SETTINGS = JSON.stringify({ secrets: ["STRIPE_KEY"] });
    const health = async (port, path) => {
      const response = await fetch(`http://127.0.0.1:${port}/${path}`);
      return [response.status, (await response.json()).reason];
    };
    const ports = [await tryPort(), await tryPort()];
    const waiting = system.spawn(WORKER, { SETTINGS, ONCEWARD_HEALTH_PORT: ports[0] });
    const working = system.spawn(WORKER, {
      SETTINGS,
      ONCEWARD_HEALTH_PORT: ports[1],
      STRIPE_KEY: "sk_1",
      ONCEWARD_METRICS: "emf",
    });
    await until("both are up", () => waiting.lines.length > 0 && working.lines.length > 0);
    const reason = "the secret STRIPE_KEY has no value: set that variable";
    t.expect([await health(ports[0], "healthz"), await health(ports[0], "readyz")]).toEqual([
      [503, reason],
      [503, reason],
    ]);
    await system.send("orders", order("a"));
    await system.jobIs("orders", "a", "done");
    t.expect(await health(ports[1], "readyz")).toEqual([200, undefined]);
    t.expect((await Promise.all([waiting.kill(), working.kill()])).map(({ code }) => code)).toEqual([0, 0]);
    const metrics = working.lines.filter((line) => line._aws);
    t.expect(metrics).toContainEqual(
      t.expect.objectContaining({ App: "shop-local", Consumer: "orders", Completed: 1 }),
    );
    t.expect([await system.queued("orders"), working.output().includes("sk_1")]).toEqual([0, false]);
  });
});

test("four worker processes that are limited to 20 calls a second stay within 10% of it", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "onceward-calls-"));
  t.onTestFinished(() => rmSync(folder, { recursive: true }));
  const CALLS = join(folder, "calls");
  const system = await start(t);
  const environment = { CALLS, FORM: "perform", SETTINGS: JSON.stringify({ rateLimitPerSecond: 20 }) };
  const workers = [1, 2, 3, 4].map(() => system.spawn(WORKER, environment));
  await until(
    "all have started",
    () => workers.every(({ lines }) => lines.some(({ msg }) => msg === "started")),
    60_000,
  );
  await system.send(
    "orders",
    ids(180).map((id) => order(id)),
  );
  await system.drained("orders");
  const calls = readFileSync(CALLS, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  // The first calls are left out: they also pay for new connections.
  const times = calls.map(({ at }) => at).sort((a, b) => a - b);
  const perSecond = (150 * 1000) / (times[170] - times[20]);
  t.expect([calls.length, new Set(calls.map(({ pid }) => pid)).size]).toEqual([180, 4]);
  t.expect(Math.abs(perSecond - 20)).toBeLessThanOrEqual(2);
});
