import pg from "pg";
import { test } from "vitest";
import { startPgBouncer } from "../support/pgbouncer.ts";
import { until } from "../support/until.ts";
import { ids, order, start, write } from "../worker/fixture.ts";

function poolOf(t, options) {
  const pool = new pg.Pool({ max: 6, ...options });
  pool.on("error", () => {});
  t.onTestFinished(() => void pool.end());
  return pool;
}

test("busy workers behind PgBouncer leave another client its turn", async (t) => {
  let started = 0;
  const handle = async (data, context) => {
    started += 1;
    await context.query("select pg_sleep(0.02)");
    await write(data, context);
  };
  const system = await start(t, { handle, concurrency: 100, visibilitySeconds: 60 });
  const bouncer = await startPgBouncer(system.database.url, { serverConnections: 4 });
  t.onTestFinished(bouncer.stop);
  await system.send(
    "orders",
    ids(1500).map((id) => order(id)),
  );
  await Promise.all([1, 2].map(() => system.consume({ pool: poolOf(t, { connectionString: bouncer.url }) })));
  const other = poolOf(t, { connectionString: bouncer.url });
  await other.query("select");
  await until("they are busy", () => started > 100);
  // Counted in the jobs that overtake it, which does not depend on the machine's speed.
  const overtaken = [];
  for (const _ of ids(5)) {
    const before = started;
    await other.query("select");
    overtaken.push(started - before);
  }
  t.expect([Math.max(...overtaken) < 60, started < 1500], `overtaken by ${overtaken}`).toEqual([true, true]);
  await system.drained("orders");
  t.expect((await system.effects()).length).toBe(1500);
});

test.for(["perform", "handle"])(
  "a long lock on jobs holds no job of %s for a person, and spends no attempt",
  async (form, t) => {
    const calls = [];
    const consumer = form === "perform" ? { perform: ({ id }) => calls.push(id) } : {};
    const system = await start(t, {
      ...consumer,
      concurrency: 100,
      poolSize: 6,
      timeoutSeconds: 3,
      attempts: 1,
    });
    const pool = poolOf(t, { connectionString: system.database.url, application_name: "locked-out" });
    await Promise.all([system.consume({ pool }), system.supervisor()]);
    const locker = await system.pool.connect();
    await locker.query("begin; lock onceward.jobs in share mode");
    await system.send(
      "orders",
      ids(100).map((id) => order(id)),
    );
    let most = 0;
    await until("the lock has outlasted two of the worker's own deadlines", async () => {
      const [{ backends }] = await system.rows(
        "select count(*)::int backends from pg_stat_activity where datname = current_database() and application_name = 'locked-out'",
      );
      most = Math.max(most, backends);
      return (await locker.query("select clock_timestamp() - now() > '25 s' as over")).rows[0].over;
    });
    await locker.query("commit").finally(() => locker.release());
    const atRest =
      "select state, count(*)::int, sum(attempts)::int spent from onceward.jobs where state in ('done', 'held', 'exhausted') group by 1";
    await until(
      "every job is at rest",
      async () => (await system.rows(atRest)).reduce((sum, { count }) => sum + count, 0) === 100,
    );
    t.expect(await system.rows(atRest)).toEqual([{ state: "done", count: 100, spent: 0 }]);
    t.expect([most <= 6, calls.length], `${most} backends`).toEqual([true, form === "perform" ? 100 : 0]);
  },
);

test("a job's commit is durable although the database, and then its handler, say otherwise", async (t) => {
  const handle = async (data, context) => {
    await context.query("set synchronous_commit = off");
    await write(data, context);
  };
  const system = await start(t, { handle, ordered: false });
  // Notes the setting as the last statement before COMMIT leaves it.
  await system.pool.query(`
    create table durability (setting text);
    alter function onceward.restore_session rename to restore_unwatched;
    create function onceward.restore_session(text, text, json) returns void language sql as $$
      select onceward.restore_unwatched($1, $2, $3);
      insert into durability values (current_setting('synchronous_commit')) $$`);
  const proxy = await system.postgresProxy();
  const commits = [];
  proxy.losesAnswerTo = (sent) => void (sent.includes("set constraints") && commits.push(sent));
  await system.consume({
    pool: poolOf(t, { connectionString: proxy.url, options: "-c synchronous_commit=off" }),
  });
  await system.send("orders", order("a"));
  await system.jobIs("orders", "a", "done");
  t.expect(commits).toEqual([t.expect.stringContaining("restore_session($1, $2, $3);commit")]);
  t.expect(await system.rows("table durability")).toEqual([{ setting: "on" }]);
});
