import { expect, test } from "vitest";
import { singletonIdOf } from "../../services/app/identity.ts";
import { planApp } from "../../services/app/topology.ts";
import { NeverRetry } from "../../services/index.ts";
import { connectOperations } from "../../services/on-call/index.ts";
import { bodyOf } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { ordersApp, start } from "../worker/fixture.ts";
import { AUTHOR, due, startTenants } from "./fixture.ts";

async function operationsOf(t, system) {
  const operations = await connectOperations(system.options);
  t.onTestFinished(operations.close);
  return operations;
}

test.for([
  ["defaults", { defaults: { perTenant: false, pollSeconds: 1 } }],
  ["a stage", { stages: { local: { orders: { perTenant: false } } } }],
] as const)("with perTenant: false in %s, an event needs no tenant", async ([, app], t) => {
  const system = await start(t, { events: [due] }, { app });
  await system.consume();
  await system.send("orders", bodyOf(due, { id: "a", tenant: "" }));
  const job = await until("the job has ended", () => system.job("orders", "a"));
  expect(job).toMatchObject({ state: "done", tenant: null });
});

test("a stage's limits do not turn tenants on for a consumer that has turned them off", () => {
  const stages = { local: { orders: { perTenant: { concurrency: 3 } } } };
  const app = ordersApp({ events: [due], perTenant: false }, { stages });
  expect(planApp(app, "local").consumers[0].perTenant).toBeUndefined();
});

test("the form for a tenant's limits holds only those that are its own", async (t) => {
  const system = await start(t, { events: [due], perTenant: { concurrency: 4, rateLimitPerSecond: 50 } });
  const operations = await operationsOf(t, system);
  const url = "http://tools.example/confirm/limit-tenant?consumer=orders&tenant=acme";
  async function filledIn(init = {}) {
    const response = await operations
      .console({ basePath: "/" })
      .fetch(new Request(url, init), { name: "Ada" });
    const page = await response.text();
    return ["concurrency", "rate"].map((name) => new RegExp(`name="${name}" value="(.*?)"`).exec(page)[1]);
  }
  const acme = { consumer: "orders", tenant: "acme" };
  await operations.limitTenant(acme, { concurrency: 2 }, AUTHOR);
  expect(await filledIn()).toEqual(["2", ""]);
  await operations.limitTenant(acme, { concurrency: null, rateLimitPerSecond: Infinity }, AUTHOR);
  expect(await filledIn()).toEqual(["", "unlimited"]);

  // A form that is refused comes back as it was typed.
  const body = new URLSearchParams({ concurrency: "many", rate: "", reason: "a test" });
  const headers = { "sec-fetch-site": "same-origin" };
  expect(await filledIn({ method: "POST", body, headers })).toEqual(["many", ""]);
});

test("a corrected body runs for another tenant only if that is allowed", async (t) => {
  const handle = ({ tenant }) => tenant === "globex" || Promise.reject(new NeverRetry("No such account."));
  const system = await startTenants(t, { handle });
  const operations = await operationsOf(t, system);
  await system.consume();
  await system.flood("acme", 1);
  await until("it is a dead letter", () => system.count("peek.dead_letters"));
  // It must not wait in the line of the tenant that it leaves.
  await operations.pauseTenant({ consumer: "orders", tenant: "acme" }, AUTHOR);
  const request = { filter: {}, correctedBody: bodyOf(due, { id: "acme-0", tenant: "globex" }) };
  await expect(operations.startRedrive(request, AUTHOR)).rejects.toThrow(
    'changes the tenant from "acme" to "globex"',
  );
  await operations.startRedrive({ ...request, newKey: true }, AUTHOR);
  await system.allDone("globex", 1);
});

test("a corrected body moves to another singleton only if that is allowed", async (t) => {
  const handle = ({ group }) => group === "right" || Promise.reject(new NeverRetry("No such report."));
  const system = await startTenants(t, { handle, singleton: ({ group }) => group });
  const operations = await operationsOf(t, system);
  const worker = await system.consume();
  await system.flood("acme", 1, () => ({ group: "wrong" }));
  await until("it is a dead letter", () => system.count("peek.dead_letters"));
  await worker.stop();
  const request = {
    filter: {},
    correctedBody: bodyOf(due, { id: "acme-0", tenant: "acme", group: "right" }),
  };
  await expect(operations.startRedrive(request, AUTHOR)).rejects.toThrow("changes the singleton");
  await operations.startRedrive({ ...request, newKey: true }, AUTHOR);
  expect(await system.rows("select singleton from peek.owed")).toEqual([
    { singleton: singletonIdOf("orders", "right") },
  ]);
  await system.consume();
  await system.allDone("acme", 1);
});

test.for([
  ["end as dead letters", {}, { deadLetters: 2, givenUp: 0 }],
  ["are given up", { onGiveUp() {} }, { deadLetters: 0, givenUp: 2 }],
] as const)("a tenant whose jobs %s is failing until as many have completed", async ([, more, counts], t) => {
  const handle = ({ id }) => id.startsWith("acme") && Promise.reject(new NeverRetry("No such account."));
  const system = await startTenants(t, { handle, ...more });
  const operations = await operationsOf(t, system);
  const failing = () => operations.listTenants({ failing: true }, 5);
  await system.consume();
  await Promise.all([system.flood("acme", 2), system.flood("globex", 1)]);
  await until("both have failed", async () =>
    (await failing()).some((row) => row.deadLetters + row.givenUp === 2),
  );
  const lastError = expect.stringContaining("No such account.");
  for (const done of [1, 2]) {
    expect(await failing()).toMatchObject([{ tenant: "acme", state: "failing", lastError, ...counts }]);
    await system.publish(due, { id: `good-${done}`, tenant: "acme" });
    await system.allDone("acme", done);
  }
  expect(await failing()).toEqual([]);
  expect(await operations.listTenants({ tenant: "acme" }, 1)).toMatchObject([
    { state: "well", lastError: null, ...counts },
  ]);
});
