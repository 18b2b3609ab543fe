import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { compareFormat } from "../../db/format.ts";
import { migrate } from "../../db/migrate.ts";
import { batchCounts } from "../../services/events/batches.ts";
import { countResults } from "../../services/on-call/queries/redrives.ts";
import { databaseOfFormat2 } from "./migrations.ts";

// What becomes of each row, right and dependent object of format 2. test/upgrade runs the work to its end.

const app = { name: "shop" };

const UNCHANGED = [
  "activity",
  "audit",
  "batches",
  "consumers",
  "heartbeats",
  "history",
  "large_bodies",
  "owner",
  "schedules",
  "subject_jobs",
  "suppressed_addresses",
  "tenants",
  "timers",
];

test.concurrent("each table's rows are found after the migration", async (t) => {
  const { pool, values } = await databaseOfFormat2(t);
  await pool.query(readFileSync(join(import.meta.dirname, "format-2.sql"), "utf8"));
  const tables = await values(
    "select tablename from pg_tables where schemaname = 'onceward' and tablename not like 'migration%'",
  );
  expect(tables).toHaveLength(31);
  for (const table of tables) expect(await values(`select 1 from onceward.${table}`), table).not.toEqual([]);
  const rowsOf = (table: string, without = "") =>
    values(`select to_jsonb(one) - '{${without}}'::text[] from onceward.${table} one order by 1`);
  const unchanged = () => Promise.all(UNCHANGED.map((table) => rowsOf(table, "next_place,checked_at")));
  const before = await unchanged();
  const jobs = await rowsOf("jobs");
  const events = await rowsOf("outbox", "published_at,refusals,retry_at,reason");

  await migrate(app, pool);

  const lines = (columns: string, from: string) =>
    values(`select concat_ws(', ', ${columns}) collate "C" from onceward.${from} order by 1`);
  for (const [at, rows] of (await unchanged()).entries())
    expect(rows, UNCHANGED[at]).toEqual(
      expect.arrayContaining(before[at].map((row) => expect.objectContaining(row))),
    );
  expect(await rowsOf("jobs", "outcome")).toEqual(
    jobs.map((job) => ({ ...job, singleton: null, successor: null, thrown_from: null })),
  );
  expect(await lines("key, outcome", "jobs where outcome is not null")).toEqual([
    'head, {"good": false, "text": "bounced"}',
    'mailed, {"good": true, "text": "sent"}',
  ]);
  expect(await lines("name_of(job_id), kind, message_id, reason, at = '2020-01-01Z'", "history")).toEqual([
    "head job, failed, f",
    "mailed job, email_reported, ses-1, Delivery, t",
  ]);
  expect(await rowsOf("events", "keys,app,version,fields")).toEqual(events);
  expect(await lines("id, group_id, refusals, reason", "outbox")).toEqual(["3, g, 2, refused"]);

  const delivery =
    "name_of(event_id), state, name_of(job_id), name_of(parked_id), body, 'letter ' || letter_id";
  expect(await lines(`${delivery}, tenant, due_at is not null`, "deliveries where copy = 0")).toEqual([
    "follower, turn, follower job, p2, follower body, f",
    "head, dead, head job, head body, letter 1, f",
    "in line, tenant, lined job, p4, lined body, acme, f",
    "newer, newer_worker, p5, p5, newer body, f",
    "queued, queued, f",
    "redriven, time, redriven job, p3, corrected body, letter 2, t",
    "unnamed, time, p6, p6, unnamed body, t",
    "unsent, queued, f",
  ]);
  expect(await lines(`${delivery}, resolution, name_of(batch_id)`, "deliveries where copy > 0")).toEqual([
    "head, person, head job, p1, another head body",
    "lost, closed, discarded, batch",
    "lost, closed, discarded, batch",
    "lost, closed, lost job, lost body, letter 3, discarded",
  ]);
  expect(await lines("position, name_of(event_id)", "deliveries where group_id = 'g' and copy = 0")).toEqual([
    "1, head",
    "2, follower",
    "3, unsent",
  ]);
  expect(await values("select nextval('onceward.letter_ids')::int")).toEqual([5]);
  const [batch, redrive] = await values("select id('batch'), id('redrive')");
  expect(await batchCounts(pool, batch)).toEqual({ total: 4, done: 1, givenUp: 1, open: 2 });
  expect(await inTransaction(pool, (db) => countResults(db, redrive))).toMatchObject({ open: 1, givenUp: 0 });

  expect(await lines("kind, name_of(id), consumer, audit_id, state, next_at is not null", "runs")).toEqual([
    "erasure, ada, , {}, t",
    'probe, probe, ledger, {"isTaken": true, "returns": true, "hasReturned": false, "isCollected": false}, f',
    'redrive, redrive, , 1, {"sent": 1, "sending": {"query": {"cause": "cut \ufffd"}}}, t',
    'submission, form, , {"back": "/", "title": "Pause", "ending": {"tone": "bad", "lines": ["a \ufffd"]}, "progress": "done", "isStopping": false}, t',
  ]);
  expect(await lines("name_of(id)", "runs where started_at = '2020-01-01Z'")).toEqual(["ada"]);
  expect(await lines("name_of(event_id), name_of(subject), is_erased", "subject_events")).toEqual([
    "erased and linked, ada, t",
    "erased, ada, t",
    "queued, bob, f",
  ]);
  // Their holders have stopped.
  expect(await rowsOf("locks")).toEqual([]);
});

test.concurrent("whatever an app has built on a table that changes is named, and format 2 stays", async (t) => {
  const { pool } = await databaseOfFormat2(t);
  await pool.query(`
    create view stuck as select key from onceward.jobs;
    create view published as select body from onceward.outbox;
    create table refunds (letter bigint constraint of_letter references onceward.dead_letters);
    create function page() returns trigger language plpgsql as 'begin return null; end';
    create trigger page after insert on onceward.dead_letters execute function page();
    create policy mine on onceward.parked using (true);
    create function oldest() returns onceward.parked language sql as 'select * from onceward.parked';
    create publication warehouse for table onceward.outcomes;
    create view walked as select next_place from onceward.batches;
    create view audited as select actor from onceward.audit`);
  const refusal = await migrate(app, pool).then(String, String);
  for (const name of [
    "stuck",
    "published",
    "of_letter",
    "trigger page",
    "mine",
    "oldest",
    "warehouse",
    "walked",
  ])
    expect(refusal).toContain(name);
  expect(refusal).toMatch(/Drop them, migrate again/);
  expect(refusal).not.toMatch(/audited|refuse_other_apps|take_turn/);
  expect(await inTransaction(pool, compareFormat)).toBe("older");
});

test.concurrent("a role keeps its rights, also the tables' owner when another role migrates", async (t) => {
  const { pool, name, values } = await databaseOfFormat2(t);
  const [owner, publisher, reader] = ["owner", "publisher", "reader"].map((role) => `${name}_${role}`);
  await pool.query(`create role ${owner}; create role ${publisher}; create role ${reader};
    grant usage on schema onceward to ${owner}, ${publisher}, ${reader}`);
  t.onTestFinished(async () => {
    await pool.query(`drop owned by ${owner}, ${publisher}, ${reader} cascade`);
    await pool.query(`drop role ${owner}, ${publisher}, ${reader}`);
  });
  const tables = () =>
    values(
      "select oid::regclass::text from pg_class where relnamespace = 'onceward'::regnamespace and relkind in ('r', 'v')",
    );
  for (const table of await tables()) await pool.query(`alter table ${table} owner to ${owner}`);
  await pool.query(`grant select, insert, update, delete on onceward.outbox, onceward.open_events, onceward.group_locks to ${publisher};
    grant select (id, state) on onceward.jobs to ${reader}`);

  await migrate(app, pool);

  const as = (role: string, statement: string) => pool.query(`set local role ${role}; ${statement}`);
  for (const table of await tables()) {
    await as(owner, `select from ${table}`);
    if (table !== "onceward.jobs") await as(owner, `delete from ${table}`);
  }
  const event = { event_id: crypto.randomUUID(), type: "paid", topic: "orders", group_id: "g" };
  await as(
    publisher,
    `select onceward.lock_outbox_groups('{g}');
    select onceward.insert_events('shop', '${JSON.stringify([event])}', '{"${event.event_id}": {"ledger": {}}}', null)`,
  );
  expect(await values("select consumer from onceward.deliveries")).toEqual(["ledger"]);
  await expect(as(publisher, "select from onceward.jobs")).rejects.toThrow(/permission denied/);
  await as(reader, "select id, state from onceward.jobs");
  await expect(as(reader, "select key from onceward.jobs")).rejects.toThrow(/permission denied/);
});
