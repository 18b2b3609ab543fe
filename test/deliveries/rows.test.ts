import pg from "pg";
import { describe, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { claimStatement } from "../../services/jobs/store/fast-paths.ts";
import { applyIn } from "../../services/jobs/store/store.ts";
import { startRedrive } from "../../services/on-call/operations/redrive.ts";
import { AUTHOR, deliveryOf, READY, rulesWith } from "../jobs/fixture.ts";
import { addToOutbox } from "../support/peek.ts";
import { until } from "../support/until.ts";
import { order, placed, start, stepped, write } from "../worker/fixture.ts";

/** From then on, `seen` has each state that a delivery is given. */
const RECORD_STATES = `
  create table seen (at serial, copy bigint, state text, body text);
  create function see() returns trigger language plpgsql as $$
    begin insert into seen (copy, state, body) values (new.copy, new.state, new.body); return null; end $$;
  create trigger see after insert or update on onceward.deliveries for each row execute function see()`;

describe.concurrent("a delivery", () => {
  test("is one row from publish through a wait, a dead letter and a redrive, and its event is never written again", async (t) => {
    let isBroken = true;
    const handle = (data, context) => (isBroken ? Promise.reject(new Error("no")) : write(data, context));
    const system = await start(t, { handle, attempts: 2, retryWaitSeconds: [3600] });
    await system.rows(RECORD_STATES);
    await system.publish(placed, { id: "a" });
    const versionOfEvent = () => system.rows("select xmin::text, ctid::text from onceward.events");
    const published = await versionOfEvent();
    const isIn = (state) =>
      until(
        `it is ${state}`,
        async () => (await system.rows("select from onceward.deliveries where state = $1", [state])).length,
      );

    await Promise.all([system.consume(), system.supervisor()]);
    await isIn("time");
    await system.rows(
      "update onceward.open_jobs set until = now(); update onceward.deliveries set due_at = now()",
    );
    await isIn("dead");
    isBroken = false;
    await startRedrive(system, { filter: { consumer: "orders" } }, AUTHOR);
    await isIn("closed");

    const seen = await system.rows("select * from seen order by at");
    const states = seen.map(({ state }) => state).filter((state, at, all) => state !== all[at - 1]);
    t.expect(states).toEqual(["queued", "time", "dead", "time", "closed"]);
    t.expect(
      seen.filter(({ copy, state, body }) => body !== null || (copy !== "0" && state !== "closed")),
    ).toEqual([]);
    t.expect([await system.effects(), await versionOfEvent()]).toEqual([["a"], published]);
  });

  test("leaves only a narrow job when it succeeds at once", async (t) => {
    const system = await start(t);
    await Promise.all([system.consume(), system.supervisor(), system.publish(placed, { id: "a" })]);
    await system.jobIs("orders", "a", "done");
    for (const table of ["deliveries", "open_jobs", "event_keys", "history"])
      t.expect(await system.rows(`table onceward.${table}`), table).toEqual([]);
    t.expect(await system.rows("select details from onceward.finished_jobs")).toEqual([{ details: null }]);
  });

  test("keeps each of two bodies to which a producer gave one ID", async (t) => {
    const system = await start(t, {
      handle: () => Promise.reject(new Error("no")),
      retryWaitSeconds: [3600],
    });
    const withOneId = (id) => JSON.stringify({ ...JSON.parse(order(id)), id: "same" });
    const bodies = ["a", "b"].map(withOneId);
    await system.send("orders", [...bodies, ...bodies]);
    await system.consume();
    await system.drained("orders");
    const stored = await system.rows("select body from peek.parked");
    t.expect(stored.map(({ body }) => body).sort()).toEqual(bodies.toSorted());
  });
});

test("a claim under an older snapshot does not miss a job that has begun since", async (t) => {
  const system = await start(t);
  const [rules, first, second] = [rulesWith(), deliveryOf("key"), deliveryOf("key")];
  const late = new pg.Client(system.database.url);
  await late.connect();
  await late.query("begin isolation level repeatable read; select from effects");
  const input = { kind: "delivered", delivery: first, readiness: READY };
  await inTransaction(system.pool, (tx) => applyIn(tx, rules, [{ jobId: first.jobId, input }]));
  const { prepared, values } = claimStatement(rules, [second], { leases: false });
  const claiming = late.query(prepared.text, values);
  await t.expect(claiming.finally(() => late.end())).rejects.toMatchObject({ code: "40001" });
});

test("a round of the relay takes two round trips", async (t) => {
  const system = await start(t);
  const ROUNDS = 5;
  await system.rows(
    addToOutbox(
      `select 'order.placed', 'orders' as topic, null, '{}' from generate_series(1, ${200 * ROUNDS})`,
    ),
  );
  const postgres = await system.postgresProxy();
  const trips = [];
  postgres.pool.on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (config, ...rest) => {
      trips.push(config.text ?? config);
      return query(config, ...rest);
    };
  });
  const supervisor = await system.supervisor({ pool: postgres.pool });
  await until("all are sent", async () => (await system.rows("table onceward.outbox")).length === 0);
  await supervisor.stop();
  const ofRounds = trips.filter((text) => /sendable_events|delete from onceward\.outbox/.test(text));
  // Each is a whole transaction. One more look may find the topic empty.
  t.expect(ofRounds.filter((text) => !/^begin.*commit$/s.test(text))).toEqual([]);
  t.expect([2 * ROUNDS, 2 * ROUNDS + 1]).toContain(ofRounds.length);
});

test.for([
  ["a flood", placed, "null", "null"],
  ["tenants", { ...placed, tenant: () => "t" }, "null", "'t' || id % 2"],
  ["busy groups", stepped, "'g' || n % 20", "null"],
])("and so does a round with %s", async ([, event, group, tenant], t) => {
  const system = await start(t, { events: [event], ordered: event === stepped });
  const type = `case when n % 100 = 0 then 'rare' else 'common' end`;
  await system.rows(`
    ${addToOutbox(`select ${type}, '${event.topic}' as topic, ${group}, '{}' from generate_series(1, 1000) n`)};
    update onceward.outbox set tenant = ${tenant}`);
  const postgres = await system.postgresProxy();
  const trips = [];
  postgres.pool.on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (config, ...rest) => {
      trips.push(config.text ?? config);
      return query(config, ...rest);
    };
  });
  const supervisor = await system.supervisor({ pool: postgres.pool });
  await until("all are sent", async () => (await system.rows("table onceward.outbox")).length === 0);
  await supervisor.stop();
  // "R" begins a round. Looking for topics with events is no part of one.
  const letters = trips
    .filter(
      (text) => /enable_sort|delete from onceward\.outbox/.test(text) && !text.includes("waiting_topics"),
    )
    .map((text) => (text.includes("sendable_events") ? "R" : "-"));
  t.expect(letters.join("")).toMatch(/^(R-?){3,}$/);
});
