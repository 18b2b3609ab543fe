import { describe, test } from "vitest";
import { Pool } from "../support/database.ts";
import { ids, order, start, write } from "./fixture.ts";

const KEPT = "select count(*)::int as kept from pg_prepared_statements where name like 'onceward\\_%'";

/** A worker with one connection for its handlers, which runs the jobs one after another. */
async function startWith(t, handle) {
  const system = await start(t, { handle, concurrency: 1, attempts: 1 });
  const pool = new Pool({ connectionString: system.database.url, max: 2, idleTimeoutMillis: 0 });
  const worker = await system.consume({ pool });
  async function run(keys: string[]) {
    for (const id of keys) {
      await system.send("orders", order(id));
      await system.jobIs("orders", id, "done");
    }
  }
  return { system, pool, run, stop: () => worker.stop().then(() => pool.end()) };
}

describe.concurrent("on a direct connection", () => {
  test("the server keeps a job's statements, and a key is no part of their text", async (t) => {
    const seen = [];
    const { run, stop } = await startWith(t, async (_, { query }) => {
      seen.push(...(await query("select statement from pg_prepared_statements")).rows);
    });
    await run(ids(6, 'it\'s \\ "a", {b}'));
    await stop();
    const texts = seen.map(({ statement }) => statement).join();
    t.expect(texts).toContain("onceward.start_new_job");
    t.expect(texts).not.toContain("{b}");
  });

  test.for(["discard all", "deallocate all"])("an app's %s costs no job a second run", async (clear, t) => {
    const runs = [];
    const { system, pool, run, stop } = await startWith(
      t,
      (data, context) => runs.push(data.id) && write(data, context),
    );
    await run(ids(4, "a"));
    const clients = [await pool.connect(), await pool.connect()];
    const before = await Promise.all(clients.map(async (client) => (await client.query(KEPT)).rows[0].kept));
    for (const client of clients) await client.query(clear);
    // So the pool hands them out in the same order as before, and the worker meets the one that kept its statements.
    for (const client of clients.toReversed()) client.release();
    await run(ids(4, "b"));
    const after = await Promise.all([pool.query(KEPT), pool.query(KEPT)]);
    await stop();
    t.expect(Math.max(...before)).toBeGreaterThan(0);
    t.expect(Math.max(...after.map(({ rows }) => rows[0].kept))).toBeGreaterThan(0);
    t.expect([runs, await system.effects()]).toEqual([runs.toSorted(), [...ids(4, "a"), ...ids(4, "b")]]);
    t.expect(runs).toHaveLength(8);
  });

  test("statements that vanish unseen cost no attempt, and are not kept again", async (t) => {
    const { system, run, stop } = await startWith(t, async (data, context) => {
      if (data.id.startsWith("b")) await context.query("select forget()");
      await write(data, context);
    });
    await system.rows(
      "create function forget() returns void language plpgsql as $$ begin execute reverse('lla etacollaed'); end $$",
    );
    const keys = [...ids(4, "a"), ...ids(4, "b"), ...ids(4, "c")];
    await run(keys);
    await stop();
    t.expect(await system.effects()).toEqual(keys);
    t.expect(await system.rows("select key from onceward.jobs where attempts > 0")).toEqual([]);
  });
});

test("a batch's keys arrive as they are, whatever an array's text would make of them", async (t) => {
  const keys = ["NULL", "null", 'a"b', "a\\", "{c,d}", " e ", "'); --", "ü€"];
  const system = await start(t, { handleBatch() {} });
  for (const id of keys) await system.send("orders", order(id));
  await system.consume();
  await system.drained("orders");
  const stored = await system.rows("select key from onceward.jobs where state = 'done'");
  t.expect(stored.map(({ key }) => key).sort()).toEqual(keys.toSorted());
});
