import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { defineApp, defineConsumer, defineEvent, defineSchedule } from "../../services/index.ts";
import { Refusal } from "../../services/on-call/index.ts";
import { subjectVersion } from "../../services/on-call/operations/changes.ts";
import { discard, discardWords, planDiscard } from "../../services/on-call/operations/discard.ts";
import { listJobs } from "../../services/on-call/operations/job.ts";
import {
  listRedrives,
  planRedrive,
  readRedrive,
  startRedrive,
  stopRedrive,
} from "../../services/on-call/operations/redrive.ts";
import { advanceRedrive } from "../../services/on-call/operations/redrive-steps.ts";
import { abandonConsumer } from "../../services/on-call/operations/removed-consumers.ts";
import { replay, replaySubject } from "../../services/on-call/operations/replay.ts";
import { setSchedulePaused } from "../../services/on-call/operations/schedules.ts";
import { cancelPendingTimer, runTimerNow } from "../../services/on-call/operations/timers.ts";
import { type System, startSystem } from "../support/harness.ts";
import { addDeadLetters } from "../support/peek.ts";
import { interleaved, race } from "./interleave.ts";

// Each test puts a second actor at the worst moment of the first. No worker or supervisor runs, so
// that nothing else moves.

const ADA = { actor: "ada", reason: "a test" };
const BOB = { actor: "bob", reason: "a test" };

const due = defineEvent({ type: "due", topic: "due", schema: z.object({ id: z.string() }) });
const app = defineApp({
  name: "races",
  consumers: [defineConsumer({ name: "work", events: [due], key: ({ id }) => id, handle() {} })],
  schedules: [
    defineSchedule({ name: "hourly", cron: "0 * * * *", event: due, data: () => ({ id: "tick" }) }),
  ],
});

let system: System;
beforeAll(async () => {
  system = await startSystem(app);
});
afterAll(() => system.close());

const count = async (from: string) =>
  (await system.rows(`select count(*)::int from onceward.${from}`))[0].count;

/** One exhausted job and its dead letter each. Returns the letters' IDs. */
async function deadLetters(cause: string, jobs: number, consumer = "work"): Promise<number[]> {
  const rows = await system.rows(
    `with dead as (
       insert into onceward.open_jobs (id, consumer, key, state, attempts, event_id, cause)
       select gen_random_uuid(), $3, $1 || n, 'exhausted', 1, gen_random_uuid(), $1 from generate_series(1, $2) n returning *)
     ${addDeadLetters("select consumer, id, event_id, key as message, key as body, key, cause from dead")}`,
    [cause, jobs, consumer],
  );
  return rows.map(({ id }) => id);
}

/** What the store writes when a redriven job gives up again. */
const failAgain = (cause: string) =>
  system.rows(
    `with failed as (
       update onceward.deliveries set state = 'dead', redriven_at = null, parked_id = null, due_at = null
       where cause = $1 and redriven_at is not null returning consumer, job_id)
     insert into onceward.history (consumer, job_id, kind) select *, 'dead_lettered' from failed`,
    [cause],
  );

/** Another dead letter of the same job. */
async function siblingOf(id: number, cause: string): Promise<number> {
  const rows = await system.rows(
    addDeadLetters(`select consumer, job_id, gen_random_uuid(), 'second' as message, 'second' as body, key, $2::text as cause
      from peek.dead_letters where id = $1`),
    [id, cause],
  );
  return rows[0].id;
}

const redrivesOf = async (cause: string) =>
  (await system.rows("select redrives from peek.dead_letters where cause = $1 order by id", [cause])).map(
    ({ redrives }) => redrives,
  );

async function stepNow(id: string, context = system) {
  await system.rows("update onceward.runs set next_at = now() - interval '1 s' where id = $1", [id]);
  await advanceRedrive(context, id);
}

describe("a redrive", () => {
  test("a canary that fails while it is being judged is not proven", async () => {
    await deadLetters("canary", 5);
    const id = await startRedrive(system, { filter: { cause: "canary" }, canaries: 1, rate: 1000 }, ADA);
    await stepNow(id);
    const judging = interleaved(system.pool, /redriven_by \?/, () => failAgain("canary"));
    await stepNow(id, { ...system, pool: judging.pool });
    await stepNow(id);
    expect(judging.hasRun).toBe(true);
    expect(await readRedrive(system, id)).toMatchObject({
      sent: 1,
      halted: expect.stringContaining("failed again"),
    });
  });

  test("one that ends while the list is read keeps its results", async () => {
    await deadLetters("listed", 1);
    const id = await startRedrive(system, { filter: { cause: "listed" }, canaries: 0 }, ADA);
    await stepNow(id);
    await failAgain("listed");
    const listing = interleaved(system.pool, /from "onceward"."runs"/, () => stepNow(id));
    const [newest] = await listRedrives({ ...system, pool: listing.pool }, {}, 10);
    expect(newest).toMatchObject({ id, sent: 1, failedAgain: 1 });
  });

  test("two confirms of one form at once give one run and one refusal", async () => {
    await deadLetters("twice", 9);
    const request = { filter: { cause: "twice" }, count: 3 };
    const seen = (await planRedrive(system, request)).version;
    let second: Awaited<ReturnType<typeof race>>;
    const first = interleaved(system.pool, /count\(\*\)/, async () => {
      second = await race(system.pool, startRedrive(system, request, { ...BOB, seen }));
    });
    const outcomes = [
      await startRedrive({ ...system, pool: first.pool }, request, { ...ADA, seen }).catch((error) => error),
      await second.outcome,
    ];
    expect(outcomes.filter((outcome) => outcome instanceof Refusal)).toHaveLength(1);
    expect(await count("audit where detail -> 'filter' ->> 'cause' = 'twice'")).toBe(1);
  });

  test("its letters go to no other redrive or discard until it is stopped", async () => {
    const [ids, others] = [await deadLetters("slow", 4), await deadLetters("apart", 1)];
    const id = await startRedrive(system, { filter: { cause: "slow" }, rate: 0.01 }, ADA);
    await stepNow(id);
    const named = new RegExp(`ada's redrive ${id} has yet to send 3`);
    await expect(startRedrive(system, { filter: { ids } }, BOB)).rejects.toThrow(named);
    await expect(planDiscard(system, { cause: "slow" })).rejects.toThrow(named);
    await expect(discard(system, { ids: [...ids, ...others] }, BOB)).rejects.toThrow(named);
    expect(await discard(system, { ids: others }, BOB)).toMatchObject({ discarded: 1 });

    await stopRedrive(system, id, BOB);
    expect(await discard(system, { ids }, BOB)).toMatchObject({ discarded: 3 });
  });

  test("its counts add up when letters go before their turn", async () => {
    const [first] = await deadLetters("vanishing", 5);
    const id = await startRedrive(system, { filter: { cause: "vanishing" }, canaries: 0, rate: 1000 }, ADA);
    await system.rows(
      "select onceward.end_delivery(event_id, consumer, copy, 'done') from onceward.deliveries where cause = 'vanishing' and letter_id <> $1",
      [first],
    );
    await stepNow(id);
    await stepNow(id);
    expect(await readRedrive(system, id)).toMatchObject({ total: 5, sent: 1, skipped: 4 });
  });

  test("a letter that another run had in flight does not take the place of one that it selected", async () => {
    const [, second] = await deadLetters("in flight", 3);
    await stepNow(await startRedrive(system, { filter: { ids: [second] }, canaries: 0 }, BOB));
    const id = await startRedrive(system, { filter: { cause: "in flight" }, canaries: 0, rate: 1000 }, ADA);
    await failAgain("in flight");
    await stepNow(id);
    expect(await readRedrive(system, id)).toMatchObject({ total: 2, sent: 2 });
    expect(await redrivesOf("in flight")).toEqual([1, 1, 1]);
  });

  test("two letters of one job both count as sent, and neither can be taken from it through the other", async () => {
    const [first] = await deadLetters("paired", 2);
    await siblingOf(first, "paired");
    const unselected = await siblingOf(first, "unpaired");
    const id = await startRedrive(system, { filter: { cause: "paired" }, canaries: 0, rate: 1000 }, ADA);
    await expect(startRedrive(system, { filter: { ids: [unselected] } }, BOB)).rejects.toThrow(
      "has yet to send 2",
    );
    await stepNow(id);
    expect(await readRedrive(system, id)).toMatchObject({
      total: 3,
      sent: 3,
      open: 3,
      skipped: 0,
      unsent: 0,
    });
  });

  test("one that starts during a discard keeps its letters, and the discard accounts for them", async () => {
    await deadLetters("contested", 4);
    let starting: Awaited<ReturnType<typeof race>>;
    const discarding = interleaved(system.pool, /insert into "onceward"."audit"/, async () => {
      starting = await race(system.pool, startRedrive(system, { filter: { cause: "contested" } }, ADA));
    });
    const report = await discard({ ...system, pool: discarding.pool }, { cause: "contested" }, BOB);
    expect(report).toMatchObject({ discarded: 1, left: { claimed: 3 }, goneMeanwhile: 0 });
    expect(await readRedrive(system, (await starting.outcome) as string)).toMatchObject({ total: 3 });
  });

  test("a canary that was erased proves nothing", async () => {
    await deadLetters("erased", 5);
    const id = await startRedrive(system, { filter: { cause: "erased" }, canaries: 1, rate: 1000 }, ADA);
    await stepNow(id);
    await system.rows("delete from peek.dead_letters where cause = 'erased' and redriven_at is not null");
    for (let step = 0; step < 4; step++) await stepNow(id);
    expect(await readRedrive(system, id)).toMatchObject({ sent: 2, givenUp: 1, open: 1, state: "sending" });
  });
});

test("a discard's dry run counts the other dead letters that go with a job", async () => {
  const [id] = await deadLetters("sibling", 1);
  const before = await planDiscard(system, { ids: [id] });
  await siblingOf(id, "other");
  await expect(discard(system, { ids: [id] }, { ...ADA, seen: before.version })).rejects.toThrow(
    "now have 2 dead letters",
  );
  const { expected, version } = await planDiscard(system, { ids: [id] });
  expect(expected.discarded).toBe(2);
  expect(await discard(system, { ids: [id] }, { ...ADA, seen: version })).toEqual(expected);
});

test("a discard that is stopped says how many it did not come to", async () => {
  await deadLetters("cut short", 5);
  const stop = new AbortController();
  const report = await discard(system, { cause: "cut short" }, ADA, {
    signal: stop.signal,
    onProgress: () => stop.abort(),
  });
  expect(discardWords(report).join(" ")).toMatch(/Discarded 1 dead letter.*before it came to 4 more/);
});

test("each job of a long list has its dead letter", async () => {
  await deadLetters("many", 1001);
  const jobs = await listJobs(system, { consumer: "work" }, 1001);
  expect(jobs.map((job) => job.deadLetters.length)).toEqual(Array(1001).fill(1));
});

test("two confirms of one replay at once give one replay and one refusal", async () => {
  await system.publish(due, { id: "replayed" });
  await system.rows("delete from onceward.outbox");
  const seen = await subjectVersion(system, replaySubject("work"));
  const first = interleaved(system.pool, /from "onceward"."events"/, () =>
    replay(system, { consumer: "work" }, { ...BOB, seen }),
  );
  const replaying = replay({ ...system, pool: first.pool }, { consumer: "work" }, { ...ADA, seen });
  await expect(replaying).rejects.toThrow(/has changed since you looked.*bob/);
});

describe("abandoning a consumer", () => {
  test("it gives nothing up once a rollback has brought the consumer back", async () => {
    await deadLetters("returning", 2, "returning");
    const abandoning = interleaved(system.pool, /^commit/, () =>
      system.rows("insert into onceward.activity (consumer, bucket) values ('returning', now())"),
    );
    await expect(abandonConsumer({ ...system, pool: abandoning.pool }, "returning", ADA)).rejects.toThrow(
      /ran in the last minute/,
    );
    expect(await count("jobs where consumer = 'returning' and state = 'exhausted'")).toBe(2);
  });

  test("two people's counts add up to what it had left", async () => {
    await deadLetters("removed", 3, "removed");
    await system.rows("delete from onceward.open_jobs where consumer = 'removed'");
    let second: Awaited<ReturnType<typeof race>>;
    const first = interleaved(system.pool, /onceward.end_delivery/, async () => {
      second = await race(system.pool, abandonConsumer(system, "removed", BOB));
    });
    await abandonConsumer({ ...system, pool: first.pool }, "removed", ADA);
    await second.outcome;
    expect(await system.rows("select actor, detail from onceward.audit where consumer = 'removed'")).toEqual([
      { actor: "ada", detail: { count: 3 } },
    ]);
  });
});

test("a timer that replaces the one being cancelled is not both run and cancelled", async () => {
  const set = () =>
    inTransaction(system.pool, (tx) =>
      app.publish(tx as never, due, { id: "timer" }, { afterSeconds: 3600, name: "moved" }),
    );
  await set();
  const cancelling = interleaved(system.pool, /from "onceward"."timers"/, async () => {
    await set();
    await runTimerNow(system, "moved", BOB);
  });
  await expect(cancelPendingTimer({ ...system, pool: cancelling.pool }, "moved", ADA)).rejects.toThrow(
    /No pending timer/,
  );
  expect(await count("timers where name = 'moved'")).toBe(1);
});

test("a resume that meets a new pause loses no tick that was due before that pause", async () => {
  await system.rows(
    "insert into onceward.schedules (name, settled_until) values ('hourly', date_trunc('hour', now()) - interval '1 s')",
  );
  const resuming = interleaved(system.pool, /^commit/, () => setSchedulePaused(system, "hourly", true, BOB));
  await setSchedulePaused({ ...system, pool: resuming.pool }, "hourly", false, ADA);
  expect(await count("schedules where paused_at is null")).toBe(1);
  expect(await count(`timers where strpos(body, '"tick"') > 0`)).toBe(1);
});
