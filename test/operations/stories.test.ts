import { describe, test } from "vitest";
import { jobIdOf } from "../../services/app/identity.ts";
import { listJobs } from "../../services/on-call/operations/job.ts";
import { readStory } from "../../services/on-call/operations/story.ts";
import { cancelPendingTimer, runTimerNow } from "../../services/on-call/operations/timers.ts";
import { order, placed, start } from "../worker/fixture.ts";
import { runCommand } from "./running-shop.ts";

const AUTHOR = { actor: "carol", reason: "a test" };
const ON_POSTGRES = { driver: "postgres" };

const addJob = (system, key: string, columns: Record<string, unknown>) =>
  system.rows(
    `insert into onceward.open_jobs (id, consumer, key, ${Object.keys(columns)})
     values ($1, 'orders', $2, ${Object.keys(columns).map((_, at) => `$${at + 3}`)})`,
    [jobIdOf("orders", key), key, ...Object.values(columns)],
  );

describe.concurrent("a story", () => {
  test("keeps a job's timers that a person has cancelled or run, and the app can tell", async (t) => {
    const at = new Date("2099-01-01T00:00:00.123Z");
    async function handle({ id }, { publish }) {
      for (const name of id === "a" ? ["first", "second"] : [])
        await publish(placed, { id: name }, { at, name });
    }
    const system = await start(t, { handle }, ON_POSTGRES);
    await system.publish(placed, { id: "a" });
    await system.consume();
    await system.jobIs("orders", "a", "done");
    t.expect(await system.app.timer(system.pool, "first")).toEqual({ dueAt: at });
    await cancelPendingTimer(system, "first", AUTHOR);
    await runTimerNow(system, "second", AUTHOR);
    t.expect(await system.app.timer(system.pool, "first")).toBeUndefined();
    t.expect((await readStory(system, "a")).events).toMatchObject([
      { state: "published", changed: null },
      { state: "timer", timerName: "second", changed: AUTHOR },
      { state: "cancelled", timerName: "first", changed: AUTHOR, causedBy: jobIdOf("orders", "a") },
    ]);
  });

  test("says what an event waits for that has no job, and that a history is cut", async (t) => {
    const system = await start(t, { handle() {} }, ON_POSTGRES);
    const unreadable = order(7 as never);
    await system.send("orders", unreadable);
    t.expect((await runCommand(system, "search", JSON.parse(unreadable).id)).out).toMatch(
      /orders: it is in the queue, or with a worker \(since \d{4}/,
    );

    await addJob(system, "old", { state: "waiting" });
    await system.rows(
      "insert into onceward.history (consumer, job_id, kind) select 'orders', $1, 'deferred' from generate_series(1, 201)",
      [jobIdOf("orders", "old")],
    );
    t.expect((await runCommand(system, "job", "old")).out).toContain("Only its latest 200 entries");
  });

  test("does not call a job running whose lease has ended, nor let it hold up others", async (t) => {
    const system = await start(t, { handle() {} }, ON_POSTGRES);
    const until = new Date(Date.now() - 5000);
    await addJob(system, "orphan", { state: "running", step: "attempt", until, ran_alone: true });
    await addJob(system, "due", { state: "waiting", until });
    const waits = Object.fromEntries(
      (await listJobs(system, {}, 9)).map(({ key, waiting }) => [key, waiting]),
    );
    t.expect(waits).toMatchObject({
      orphan: { because: "its worker died or froze, and it waits for another", since: until },
      due: { because: "it is due, and waits for a worker", since: until, until: null },
    });
  });

  test("is found by an address that is stored as it was typed, and pasted with a name", async (t) => {
    const system = await start(t, { handle() {} }, ON_POSTGRES);
    for (const address of ["Ada@Example.com", "o’brien@example.com", "jörg@example.com"]) {
      await addJob(system, address, { state: "waiting" });
      for (const pasted of [`Someone <${address}>`, `mailto:${address}`])
        t.expect.soft((await readStory(system, pasted)).jobs, pasted).toMatchObject([{ key: address }]);
    }
  });

  test("a tenant's name loses its spaces in a filter, unless a tenant has them", async (t) => {
    const system = await start(t, { handle() {} }, ON_POSTGRES);
    for (const tenant of ["acme", "acme "])
      await addJob(system, `of ${tenant}`, { state: "waiting", tenant });
    const keysOf = async (tenant: string) => (await listJobs(system, { tenant }, 9)).map(({ key }) => key);
    t.expect([await keysOf(" acme "), await keysOf("acme ")]).toEqual([["of acme"], ["of acme "]]);
  });
});
