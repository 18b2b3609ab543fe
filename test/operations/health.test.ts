import { setTimeout as sleep } from "node:timers/promises";
import { describe, test } from "vitest";
import { RetryLater } from "../../services/index.ts";
import { concernsOf } from "../../services/on-call/operations/concerns.ts";
import { readStatus } from "../../services/on-call/operations/status.ts";
import { pauseTenant } from "../../services/on-call/operations/tenants.ts";
import { until } from "../support/until.ts";
import { AUTHOR, startTenants } from "../tenants/fixture.ts";
import { gate, ids, order, start } from "../worker/fixture.ts";

const concerns = async (system) => concernsOf(await readStatus(system));

const counted = (system, counter: string, count: number) =>
  until(`workers have counted ${count} as ${counter}`, async () => {
    const [{ sum }] = await system.rows(`select sum(${counter}) from onceward.activity`);
    return Number(sum) >= count;
  });

describe.concurrent("with no supervisor", () => {
  const ALONE = { app: { supervisor: false } };

  test("messages that no worker takes need a person, until one has", async (t) => {
    const system = await start(t, {}, ALONE);
    t.expect(await concerns(system)).toEqual([]);
    await system.send("orders", order("a"));
    t.expect(await concerns(system)).toMatchObject([
      { kind: "stalled", text: "behind: 1 message in its queue, and no worker has been at work for 30 s" },
    ]);
    await system.consume();
    await system.drained("orders");
    t.expect(await concerns(system)).toEqual([]);
  });

  test.for([
    ["too slow", () => sleep(500)],
    ["all in long jobs", (done) => done],
  ] as const)("a new backlog is no concern, and is one once workers are %s for it", async ([, work], t) => {
    const done = gate();
    const system = await start(t, { concurrency: 1, timeoutSeconds: 100, handle: () => work(done) }, ALONE);
    await system.consume();
    await system.send(
      "orders",
      ids(100).map((id) => order(id)),
    );
    try {
      await counted(system, "working", 1);
      t.expect(await concerns(system)).toEqual([]);
      const found = await until("it is a concern", async () => (await concerns(system))[0], 25_000);
      t.expect(found.text).toMatch(/^behind: \d+ messages in its queue, and its workers/);
    } finally {
      done.open();
    }
  });
});

describe.concurrent("a consumer whose jobs each wait three times", () => {
  async function afterWaits(t, options: object) {
    const tries = new Map<string, number>();
    function handle({ id }) {
      tries.set(id, (tries.get(id) ?? 0) + 1);
      if (tries.get(id) <= 3) throw new RetryLater("Not now.", { seconds: 0.1, ...options });
    }
    const system = await start(t, { handle }, { driver: "postgres" });
    await Promise.all([system.consume(), system.supervisor()]);
    await system.send(
      "orders",
      ids(4).map((id) => order(id)),
    );
    await counted(system, "completed", 4);
    await until("the supervisor is seen", async () => (await readStatus(system)).supervisorSeen);
    return concerns(system);
  }

  test.for([{}, { cause: 429 }])("is failing, with its error, if RetryLater has %j", async (options, t) => {
    t.expect(await afterWaits(t, options)).toMatchObject([
      {
        kind: "failing",
        text: t.expect.stringMatching(/^12 of 16 attempts/),
        lastError: t.expect.stringContaining("Not now."),
      },
    ]);
  });

  test("is well if the waits are planned", async (t) => {
    t.expect(await afterWaits(t, { planned: true })).toEqual([]);
  });
});

test("a paused tenant's growing line is put down to the pause, and not to its limits", async (t) => {
  const system = await startTenants(t);
  await pauseTenant(system, { consumer: "orders", tenant: "acme" }, AUTHOR);
  await system.consume();
  await system.flood("acme", 12);
  await system.inLine(12);
  await system.rows(`
    insert into onceward.activity (consumer, bucket, waiting, backlog)
    select 'orders', date_bin('10 seconds', now(), 'epoch') - ago * interval '10 seconds', 12 - 2 * ago, 0
    from generate_series(0, 5) ago
    on conflict (consumer, bucket) do update set waiting = excluded.waiting, backlog = 0`);
  t.expect((await concerns(system)).map(({ text }) => text)).toEqual(["acme is paused with 12 waiting"]);
});
