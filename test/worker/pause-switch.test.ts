import { test } from "vitest";
import { withConnection } from "../../db/connection.ts";
import { isPaused } from "../../db/fleet.ts";
import { Pool } from "../support/database.ts";
import { until } from "../support/until.ts";
import { start } from "./fixture.ts";

async function poolOfOne(t, options?: string) {
  const system = await start(t, { handle() {} }, { driver: "postgres" });
  const pool = new Pool({ connectionString: system.database.url, max: 1, options });
  t.onTestFinished(() => pool.end());
  return { system, pool };
}

test("reading the pause switch outwaits a lock, whatever the database's lock_timeout", async (t) => {
  const { system, pool } = await poolOfOne(t, "-c lock_timeout=10");
  const other = await system.pool.connect();
  await other.query("begin; lock onceward.consumers");
  let answer: unknown;
  const reading = isPaused(pool, "orders")
    .catch(String)
    .then((paused) => (answer = paused));
  const waiting = `select from pg_stat_activity
    where datname = current_database() and wait_event_type = 'Lock' and query_start < now() - interval '100 ms'`;
  await until("it has waited", async () => answer !== undefined || (await system.rows(waiting)).length);
  await other.query("commit");
  other.release();
  t.expect(await reading).toBe(false);
});

test("it is read although a function has dropped the kept statements", async (t) => {
  const { pool } = await poolOfOne(t);
  await withConnection(pool, async (connection) => {
    connection.noteServer((await connection.query("select pg_backend_pid() as pid")).rows[0].pid);
  });
  await isPaused(pool, "orders");
  await pool.query("do $$ begin execute 'deallocate all'; end $$");
  t.expect(await isPaused(pool, "orders")).toBe(false);
});
