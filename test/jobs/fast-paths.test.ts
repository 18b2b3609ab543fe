import * as fc from "fast-check";
import { expect, inject, onTestFinished, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { settleKeys } from "../../services/deliveries/keys.ts";
import { findParked } from "../../services/deliveries/parked.ts";
import { migrate } from "../../services/index.ts";
import {
  claimStatement,
  completion,
  firstLease,
  headCompletion,
  readClaims,
} from "../../services/jobs/store/fast-paths.ts";
import { applyIn } from "../../services/jobs/store/store.ts";
import { createDatabase } from "../support/database.ts";
import { ageJobs } from "../support/peek.ts";
import { AUTHOR, deliveryOf, READY, receivedTimes, rulesWith } from "./fixture.ts";

// Each case builds a situation, takes the fast path, rolls that back, lets the machine decide
// instead, and compares all that each of them stored.

const scenario = fc.record({
  key: fc.oneof(
    fc.string({ unit: "binary", minLength: 1 }),
    fc.constantFrom("'", "\\", "\0", "k".repeat(1500)),
  ),
  before: fc.constantFrom("new", "new", "new", "running", "failed", "done", "discarded", "giving up"),
  place: fc.constantFrom("no group", "head", "follower", "follower whose turn came"),
  isOwed: fc.boolean(),
  isInList: fc.boolean(),
  commits: fc.constantFrom("no", "at once", "in two transactions", "under a stale lease"),
  calls: fc.boolean(),
  hasParkedCopy: fc.boolean(),
  leaseSeconds: fc.constantFrom(10, 35),
  keyRetentionDays: fc.constantFrom(Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY, 7),
});

/** Times are compared as whether they are set, and a lease's end to the nearest five seconds. */
const STORED = `select json_build_array(
  (select json_agg(to_jsonb(job) - '{until,first_call_at,created_at,updated_at,resolved_at}'::text[] || jsonb_build_object(
    'until', round(extract(epoch from until - updated_at) / 5), 'called', first_call_at is not null,
    'resolved', resolved_at is not null, 'renewed', updated_at > now() - interval '1 hour') order by id) from onceward.jobs job),
  (select json_agg(row(job_id, fence) order by job_id) from onceward.heartbeats),
  (select json_agg(row(kind, attempt, message_id, reason) order by id) from onceward.history),
  (select json_agg(event_id order by position) from peek.owed),
  (select json_agg(row(event_id, waits_for) order by id) from peek.parked)) as stored`;

test("the SQL fast paths store what the machine would, or nothing", async () => {
  const { pool, drop } = await createDatabase(inject("migratedTemplate"));
  onTestFinished(drop);
  await migrate({ name: "shop" }, pool);
  const seen = new Set();

  async function play(tx, { key, before, place, isOwed, commits, calls, ...more }) {
    const sql = (text, values?) => tx.connection.query(text, values);
    const stored = async () => (await sql(STORED)).rows[0].stored;
    const groupId = place === "no group" ? null : "g";
    const leases = calls;
    const rules = rulesWith({ ...more, calls, isOrdered: groupId !== null, givesUp: "when_failed" });
    const tell = async (input) =>
      (await applyIn(tx, rules, [{ jobId: input.delivery?.jobId ?? delivery.jobId, input }]))[0];
    const owe = ({ eventId }, position) =>
      sql("insert into peek.owed (consumer, event_id, group_id, position) values ('orders', $1, $2, $3)", [
        eventId,
        groupId,
        position,
      ]);
    const delivery = deliveryOf(key, new Date(), { groupId });

    let lease;
    if (before !== "new") {
      const earlier = deliveryOf(key, new Date(), { groupId });
      ({ lease } = (await tell({ kind: "delivered", delivery: earlier, readiness: READY })).next);
      const fail = (blame) =>
        tell({
          kind: "failed",
          delivery: earlier,
          lease,
          readiness: READY,
          failure: { blame, unknown: false, reason: "no", label: "" },
        });
      if (before === "done") await tell({ kind: "committed", delivery: earlier, lease });
      if (before === "failed" || before === "discarded") await fail("own");
      if (before === "discarded") await tell({ kind: "discarded", author: AUTHOR });
      if (before === "giving up") ({ lease } = (await fail("hopeless")).next);
      await sql(ageJobs(1));
    }
    if (isOwed || groupId) await owe(delivery, 1e6);
    if (groupId) {
      const other = deliveryOf(`${key} other`, new Date(), { groupId });
      await owe(other, place === "head" ? 2e6 : 0);
      if (place === "head") await tell({ kind: "delivered", delivery: other, readiness: READY });
      if (place === "follower whose turn came" && before === "new") {
        await tell({ kind: "delivered", delivery, readiness: READY });
        const { next } = await tell({ kind: "delivered", delivery: other, readiness: READY });
        const { follower } = await tell({ kind: "committed", delivery: other, lease: next.lease });
        Object.assign(delivery, { parked: await findParked(tx, "orders", follower) });
      }
    }

    // Another job of the same claim, which it must leave alone.
    const neighbour = deliveryOf(`neighbour ${key}`, new Date(), { groupId: null });
    await sql("insert into onceward.open_jobs (id, consumer, state) values ($1, 'orders', 'waiting')", [
      neighbour.jobId,
    ]);
    const snapshot = { seesLatestCommits: commits !== "in two transactions" };

    async function compare(name, fast, slow) {
      const untouched = await stored();
      await sql("savepoint fork");
      const isTaken = await fast();
      const byFastPath = await stored();
      await sql("rollback to fork");
      seen.add(`${name}: ${isTaken}`);
      if (!isTaken) return expect(byFastPath).toEqual(untouched);
      await slow();
      expect(byFastPath).toEqual(await stored());
    }

    await compare(
      "claim",
      async () => {
        const list = more.isInList && (leases || !groupId) ? [neighbour, delivery] : [delivery];
        const [answer] = await tx.connection.script([claimStatement(rules, list, { leases })]);
        const claim = readClaims(answer, list).at(-1);
        if (claim === "claimed" && groupId && !leases) {
          const { closing, afterwards } = headCompletion(rules, delivery, snapshot);
          await tx.connection.script([...closing, ...afterwards]);
        }
        if (delivery.parked) seen.add(`a parked head: ${claim}`);
        return claim === "known" ? undefined : claim;
      },
      async () => {
        await tx.connection.script(settleKeys("orders", [delivery]));
        const { next } = await tell({ kind: "delivered", delivery, readiness: READY });
        if (next.kind !== "run") return;
        expect(next.lease).toMatchObject({ ...firstLease(next.lease.startedAt) });
        if (leases) lease = next.lease;
        else await tell({ kind: "committed", delivery, lease: next.lease });
      },
    );
    if (!lease || commits === "no") return;
    if (more.hasParkedCopy && !groupId) {
      const copy = deliveryOf(key, new Date(), { groupId });
      await tell({
        kind: "delivered",
        delivery: { ...copy, message: { ...copy.message, handover: receivedTimes(9) } },
        readiness: READY,
      });
      if ((await sql("select from peek.parked")).rowCount > 0) seen.add("with a parked copy");
    }
    if (commits === "under a stale lease")
      await sql("update onceward.open_jobs set fence = fence + 1 where id = $1", [delivery.jobId]);
    const { closing, afterwards } = completion(rules, [{ jobId: delivery.jobId, lease }], snapshot);
    let isRefused = false;
    const commit = async () => (await tell({ kind: "committed", delivery, lease })).next.kind;
    await compare(
      lease.step,
      () =>
        tx.connection.script([...closing, ...afterwards]).then(
          () => "committed",
          async (error) => {
            expect(error.code).toBe("OW001");
            isRefused = true;
            await sql("rollback to fork");
          },
        ),
      commit,
    );
    if (isRefused) expect(await commit()).toBe("refused");
  }

  const property = fc.asyncProperty(scenario, (one) =>
    inTransaction(
      pool,
      async (tx) => {
        await tx.connection.query("savepoint empty");
        await play(tx, one);
        await tx.connection.query("rollback to empty");
      },
      60_000,
    ),
  );
  await fc.assert(property, { seed: 3, numRuns: 200 });
  expect([...seen].sort()).toEqual([
    "a parked head: claimed",
    "attempt: committed",
    "attempt: undefined",
    "claim: claimed",
    "claim: duplicate",
    "claim: undefined",
    "give_up: committed",
    "give_up: undefined",
    "with a parked copy",
  ]);
});
