import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { checkConsumer, NotSafeToRepeat, startTestDatabase } from "../../services/testing/index.ts";
import { ordersApp, placed, stepped, write } from "../worker/orders.ts";

let database;
beforeAll(async () => {
  database = await startTestDatabase(ordersApp({}), { serverUrl: inject("postgresUrl") });
  await database.pool.query("create table effects (id text)");
});
afterAll(() => database.close());

const countRows = async ({ id }, pool) =>
  (await pool.query("select from effects where id = $1", [JSON.stringify(id)])).rowCount;

const check = (consumer, more = {}) =>
  checkConsumer({
    app: ordersApp(consumer),
    consumer: "orders",
    event: consumer.ordered ? stepped : placed,
    data: () => ({ id: crypto.randomUUID(), group: crypto.randomUUID() }),
    countEffects: countRows,
    pool: database.pool,
    ...more,
  });

function provider() {
  const calls = [];
  return {
    calls,
    perform: ({ id }) => calls.push(id),
    countEffects: ({ id }) => calls.filter((call) => call === id).length,
  };
}

describe("a consumer that is safe to repeat passes", () => {
  test.for([{}, { ordered: true }, { handleBatch: ([data], context) => write(data, context) }])(
    "in the database: %o",
    async (consumer) => {
      const { expected, scenarios } = await check(consumer);
      expect(scenarios.length).toBeGreaterThanOrEqual(8);
      expect(new Set(scenarios.map(({ state, effects }) => `${state} ${effects} of ${expected}`))).toEqual(
        new Set(["done 1 of 1"]),
      );
    },
  );

  test("an outside call with reconcile", async () => {
    const { calls, perform, countEffects } = provider();
    const reconcile = ({ id }) =>
      calls.includes(id) ? { outcome: "happened", result: 1 } : { outcome: "not_happened" };
    const { scenarios } = await check({ perform, reconcile }, { countEffects });
    expect(scenarios.every(({ state, effects }) => state === "done" && effects === 1)).toBe(true);
  });

  test("an outside call with none, which is held after a crash", async () => {
    const { perform, countEffects } = provider();
    const { scenarios } = await check({ perform }, { countEffects });
    expect(scenarios).toContainEqual(expect.objectContaining({ state: "held", effects: 1, safe: true }));
  });
});

describe("one that is not is reported, with the step", () => {
  test("an outside call from handle", async () => {
    const { perform, countEffects } = provider();
    await expect(check({ handle: perform }, { countEffects })).rejects.toThrow(
      /a crash before "commit": 2 effects/,
    );
  });

  test("a write that goes around tx", async () => {
    const handle = (data) => write(data, { query: database.pool.query.bind(database.pool) });
    await expect(check({ handle })).rejects.toBeInstanceOf(NotSafeToRepeat);
  });

  test("a reconcile that throws", async () => {
    const { perform, countEffects } = provider();
    const reconcile = () => Promise.reject(new Error("a typo"));
    await expect(check({ perform, reconcile }, { countEffects })).rejects.toThrow("reconcile failed: a typo");
  });

  test("a key that differs between copies", async () => {
    await expect(check({ key: () => crypto.randomUUID() })).rejects.toThrow(/key\(\) gave two keys/);
  });

  test('whenUnknown "retry", unless possible duplicates are allowed', async () => {
    const { perform, countEffects } = provider();
    await expect(check({ perform, whenUnknown: "retry" }, { countEffects })).rejects.toBeInstanceOf(
      NotSafeToRepeat,
    );
    await check({ perform, whenUnknown: "retry" }, { countEffects, allowPossibleDuplicates: true });
  });
});

test("a check that could not fail is refused, and a failing handler is named", async () => {
  await expect(check({}, { countEffects: () => 0 })).rejects.toThrow(/countEffects did not rise/);
  await expect(check({ handle: () => Promise.reject(new Error("no table")) })).rejects.toThrow(
    "An undisturbed job ended exhausted: no table",
  );
});
