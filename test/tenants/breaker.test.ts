import { describe, inject, test } from "vitest";
import { defineEvent, NotPerformed, RetryLater, Unavailable } from "../../services/index.ts";
import { testApp } from "../../services/testing/index.ts";
import { runCommand } from "../operations/running-shop.ts";
import { until } from "../support/until.ts";
import { gate, ids, ordersApp } from "../worker/fixture.ts";
import { due, meter, startTenants } from "./fixture.ts";

const refused = () => Object.assign(new Error("connect ECONNREFUSED"), { code: "ECONNREFUSED" });
const isOpen = (system) => system.logs.some(({ msg }) => msg === "breaker open");

describe.concurrent("a tenant's breaker", () => {
  test.for([
    ["says that it is unavailable", () => new Unavailable("503")],
    ["refuses connections", () => new NotPerformed("No connection", { cause: refused() })],
  ])("opens alone when it %s, spends no attempts, and closes gradually", async ([, error], t) => {
    const [calls, answer] = [meter(), gate()];
    let state = "down";
    function perform({ tenant }) {
      if (tenant !== "acme") return;
      if (state === "down") throw error();
      const isProbe = state === "back";
      state = "slow";
      return calls.during(tenant, () => (isProbe ? undefined : answer));
    }
    const system = await startTenants(t, { perform, attempts: 1, perTenant: { concurrency: 6 } });
    await system.consume();
    await system.flood("acme", 40);
    await until("it is down", async () => (await system.tenantRow("acme")).down_since);
    await system.flood("quiet", 5);
    await system.allDone("quiet", 5);
    const { failures } = await system.tenantRow("acme");
    await until("it is probed", async () => (await system.tenantRow("acme")).failures > failures);
    state = "back";
    await until("two run after the probe", () => calls.now.acme === 2);
    t.expect(await system.tenantRow("acme")).toMatchObject({ down_since: null, allowance: 2 });
    t.expect(calls.peak.acme).toBe(2);
    answer.open();
    await system.allDone("acme", 40);
    t.expect(await system.count("onceward.jobs where attempts > 0")).toBe(0);
    t.expect(await system.count("onceward.history")).toBeLessThan(25);
    t.expect(isOpen(system)).toBe(false);
  });

  test("opens when its calls hang, and its waiting jobs are not tried", async (t) => {
    const called = new Set();
    const perform = ({ id, tenant }) => (tenant === "acme" ? new Promise(() => called.add(id)) : undefined);
    const system = await startTenants(t, { perform, whenUnknown: "retry", timeoutSeconds: 2 });
    await system.consume();
    await system.flood("acme", 40);
    await until("it is down", async () => (await system.tenantRow("acme")).down_since);
    await system.flood("quiet", 5);
    await system.allDone("quiet", 5);
    t.expect(called.size).toBeLessThan(20);
    t.expect(isOpen(system)).toBe(false);
  });

  test.for([
    ["five tenants that were well fail in a row", {}, 5],
    ["the consumer's probe fails", { probe: () => Promise.reject(new Error("down")) }, 1],
  ])("gives way to the consumer's when %s", async ([, more, tenants], t) => {
    const system = await startTenants(t, { perform: () => Promise.reject(new Unavailable("503")), ...more });
    await system.consume();
    for (const tenant of ids(tenants, "t")) await system.flood(tenant, 1);
    await until("the consumer's breaker opens", () => isOpen(system));
    if (more.probe) t.expect((await system.tenantRow("t0")).failures).toBe(0);
  });
});

test("a tenant that stays down has its jobs dead-lettered, and on-call redrives just those", async (t) => {
  let isDown = true;
  function perform({ tenant }) {
    if (tenant === "other") throw new NotPerformed("400");
    if (isDown) throw new Unavailable("503");
  }
  const system = await startTenants(t, { perform, attempts: 1, perTenant: { maxDownSeconds: 2 } });
  await system.consume();
  await Promise.all([system.flood("acme", 70), system.flood("other", 1)]);
  await until("all are dead letters", async () => (await system.count("peek.dead_letters")) === 71);
  const onceward = (...args) => runCommand(system, ...args);
  t.expect((await onceward("dlq", "summary", "--tenant", "acme", "--json")).json).toMatchObject([
    { count: 70, cause: "Its tenant has been down for longer than perTenant.maxDownSeconds." },
  ]);
  t.expect((await onceward("tenant", "list", "--failing")).out).toMatch(
    /\norders +acme .* 5 at once +down since .*503\norders +other .* failing: 400$/,
  );

  isDown = false;
  const why = ["--reason", "It is back"];
  t.expect((await onceward("tenant", "resume", "orders", "acme", ...why)).out).toContain(
    "one job is tried now",
  );
  t.expect((await onceward("tenant", "limit", "orders", "acme", "--rate", "500", ...why)).out).toBe(
    "acme may now run 5 at once, 500/s (its own).",
  );
  t.expect((await onceward("dlq", "redrive", "--tenant", "acme", "--rate", "1000", ...why)).code).toBe(0);
  await system.allDone("acme", 70);
  t.expect((await onceward("dlq", "list", "--json")).json).toMatchObject([
    { key: "other-0", tenant: "other" },
  ]);
  t.expect((await onceward("tenant", "limit", "orders", "acme", "--reset", ...why)).out).toBe(
    "acme may now run 5 at once.",
  );
  t.expect((await onceward("tenant", "limit", "orders", "acme", ...why)).error).toBe(
    "Give a concurrency, a rate or both.",
  );
});

test("in the test kit, a tenant's rate and its outage follow the test's clock", async (t) => {
  const [started, givenUp] = [[], []];
  const app = ordersApp({
    events: [due],
    perTenant: { rateLimitPerSecond: 0.1, maxDownSeconds: 600 },
    handle({ id, tenant }) {
      if (tenant === "dead") throw new Unavailable("503");
      started.push(id);
    },
    onGiveUp: ({ id }) => givenUp.push(id),
  });
  const kit = await testApp(app, { serverUrl: inject("postgresUrl") });
  t.onTestFinished(kit.close);
  for (const tenant of ["acme", "dead"])
    for (const id of ids(4, tenant)) await kit.publish(due, { id, tenant });
  await kit.advance(25);
  t.expect(started.length).toBe(3);
  await kit.advance(570);
  t.expect([started.length, givenUp]).toEqual([4, []]);
  await kit.advance(300);
  t.expect(givenUp.sort()).toEqual(ids(4, "dead"));
});

async function kitOf(t, consumer) {
  const app = ordersApp({ events: [due], ...consumer });
  const kit = await testApp(app, { serverUrl: inject("postgresUrl") });
  t.onTestFinished(kit.close);
  await kit.pool.query("create table effects (position serial, id text)");
  return kit;
}

test("a job that alone gets no answer is tried ever less often, and ends as a dead letter", async (t) => {
  let calls = 0;
  function perform({ id }) {
    if (id !== "bad") return;
    calls += 1;
    throw new NotPerformed("No connection", { cause: refused() });
  }
  const kit = await kitOf(t, {
    perform,
    attempts: 2,
    retryWaitSeconds: [1],
    perTenant: { maxDownSeconds: 60 },
  });
  await kit.publish(due, { id: "bad", tenant: "acme" });
  for (const id of ids(20)) {
    await kit.publish(due, { id, tenant: "acme" });
    await kit.advance(15);
  }
  t.expect(await kit.deadLetters()).toMatchObject([{ key: "bad" }]);
  t.expect((await kit.pool.query("table effects")).rowCount).toBe(20);
  t.expect(calls).toBeLessThan(25);
});

test.for([
  ["is back", false],
  ["fails once more", true],
])(
  "an outage that nobody has probed for two days gives up no job of a tenant that %s",
  async ([, failsAgain], t) => {
    const left = { planned: 1, unlucky: 5, later: Number(failsAgain) };
    function perform({ id }) {
      if (id === "planned" && left.planned-- > 0) throw new RetryLater("Later", { seconds: 2 * 86_400 });
      if (id === "unlucky" && left.unlucky-- > 0) throw new Error("socket hang up");
      if (left.later-- > 0) throw new Unavailable("503");
    }
    const kit = await kitOf(t, { perform, whenUnknown: "retry", settleSeconds: 0, attempts: 5 });
    for (const id of ["planned", "unlucky"]) await kit.publish(due, { id, tenant: "acme" });
    await kit.advance(3600);
    t.expect(
      (await kit.pool.query("select from onceward.tenants where down_since is not null")).rowCount,
    ).toBe(1);
    await kit.advance(2 * 86_400);
    t.expect((await kit.pool.query("select id from effects")).rows).toEqual([{ id: '"planned"' }]);
  },
);

test("one job's error is not copied to its tenant's others, where an erasure would miss it", async (t) => {
  const event = defineEvent({ ...due, subject: (data) => data.id });
  const perform = ({ id }) => Promise.reject(new Unavailable(`503 for ${id}`));
  const kit = await kitOf(t, { events: [event], perform, perTenant: { maxDownSeconds: 10 } });
  for (const id of ids(8, "person-")) await kit.publish(event, { id, tenant: "acme" });
  await kit.advance(30);
  t.expect((await kit.deadLetters()).length).toBe(8);
  const { rows } =
    await kit.pool.query(`select from onceward.history entry join onceward.jobs job on job.id = job_id
    where entry.reason || job.reason ~ ('for (?!' || job.key || ')person')`);
  t.expect(rows).toEqual([]);
});
