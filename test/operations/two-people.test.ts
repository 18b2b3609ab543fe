import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { type Author, connectOperations, type Operations, Refusal } from "../../services/on-call/index.ts";
import { advanceRedrive } from "../../services/on-call/operations/redrive-steps.ts";
import { runningDesk } from "../console/desk.ts";
import { until } from "../support/until.ts";
import { world } from "./shop.ts";

// Two people act on one incident at once. Whoever wins each race, the audit list must match both
// what they were told and what the jobs' histories and the app's own tables show.

const desk = runningDesk();
const SEED = Number(process.env.SEED ?? 16);
const RUNS = Number(process.env.RUNS ?? 3);
const LETTERS = 8;
const PEOPLE = ["ada", "bob"];

/** A redrive, with the letters that its person named, and the number that a dry run gave them. */
interface Started {
  id: string;
  named: number[];
  shown?: number;
}

/** Something of each kind to act on, all named `name`. */
async function startIncident(name: string, mended: number) {
  const [{ letters, repair, batchId }, timer] = await Promise.all([
    desk.deadInvoices(name, LETTERS, { isBatch: true }),
    desk.timer(`timer-${name}`),
    desk.heldCharge(`held-${name}`, "lose the request"),
    desk.pausedGroup(`group-${name}`),
  ]);
  repair(mended);
  world.faults.delete(`held-${name}`);
  return { name, ids: letters.map(({ id }) => id), batchId, timer, runs: [] as Started[] };
}

type Incident = Awaited<ReturnType<typeof startIncident>> & { operations: Operations };
type Scene = Incident & { some: number[]; isSlow: boolean; count?: number };

/** A slow one sends its first letter, and keeps the rest until it is stopped. */
const requestOf = ({ some, isSlow, count }: Scene) => ({
  filter: { ids: some },
  count,
  rate: isSlow ? 0.001 : 1000,
  canaries: some.length % 2,
});

async function confirmRedrive(scene: Scene, author: Author, plan?: { version: string; total: number }) {
  const id = await scene.operations.startRedrive(requestOf(scene), { ...author, seen: plan?.version });
  if (!id) return false;
  scene.runs.push({ id, named: scene.some, shown: plan?.total });
  await advanceRedrive(desk.system, id);
  return true;
}

/** Each is named by its audit action, and answers how many things it said that it changed. */
const MOVES: Record<string, (scene: Scene, author: Author, isCareful: boolean) => Promise<unknown>> = {
  "dlq redrive": async (scene, author, isCareful) =>
    confirmRedrive(
      scene,
      author,
      isCareful ? await scene.operations.planRedrive(requestOf(scene)) : undefined,
    ),
  async "dlq discard"({ operations, some }, author, isCareful) {
    const plan = isCareful ? await operations.planDiscard({ ids: some }) : undefined;
    const { discarded, goneMeanwhile, left } = await operations.discard(
      { ids: some },
      { ...author, seen: plan?.version },
    );
    if (plan) expect(sum([discarded, goneMeanwhile, ...Object.values(left)])).toBe(plan.expected.discarded);
    return discarded;
  },
  async "redrive stop"({ operations, runs }, author) {
    const [run] = runs.slice(-1);
    if (!run) return false;
    const before = await operations.readRedrive(run.id);
    const after = await operations.stopRedrive(run.id, author);
    return !before.halted && after.halted?.includes(`stopped by ${author.actor}`);
  },
  "unknown resolve": ({ operations, name }, author) =>
    operations
      .resolveUnknown({ consumer: "charges", key: `held-${name}` }, { outcome: "not_happened" }, author)
      .then(() => 1),
  "group resume": ({ operations, name }, author) =>
    operations.resumeGroup({ consumer: "charges", group: `group-${name}` }, author).then(() => 1),
  "group skip": ({ operations, name }, author) =>
    operations.skipGroupHead({ consumer: "charges", group: `group-${name}` }, author).then(() => 1),
  pause: ({ operations }, author) => operations.setPaused("exports", true, author).then(() => 1),
  resume: async ({ operations }, author) => (await operations.setPaused("exports", false, author)).changed,
  "timer run": ({ operations, timer }, author) => operations.runTimer(timer, author).then(() => 1),
  "timer cancel": ({ operations, timer }, author) => operations.cancelTimer(timer, author).then(() => 1),
  "batch run": ({ operations, batchId }, author) =>
    operations.endBatch(batchId, "publish", author).then(() => 1),
  "batch cancel": ({ operations, batchId }, author) =>
    operations.endBatch(batchId, "cancel", author).then(() => 1),
};

/** Both people turn to the same kind of thing at the same moment, since that is where races are. */
const KINDS = [
  "dlq",
  "dlq",
  "(dlq|redrive)",
  "redrive",
  "unknown",
  "group",
  "(pause|resume)",
  "timer",
  "batch",
].map((kind) => Object.keys(MOVES).filter((action) => new RegExp(`^${kind}`).test(action)));

const PLACES = [...Array(LETTERS).keys()];

const move = (actions: string[]) =>
  fc.record({
    action: fc.constantFrom(...actions),
    places: fc.subarray(PLACES, { minLength: 1 }),
    isCareful: fc.boolean(),
    isSlow: fc.boolean(),
    count: fc.option(fc.integer({ min: 1, max: 3 }), { nil: undefined }),
  });

/** Either each makes a move of their own, or both confirm the one redrive that both have been shown. */
const round = fc.oneof(
  ...KINDS.map((actions) => fc.tuple(move(actions), move(actions))),
  fc.tuple(move(["dlq redrive"])),
);

/** So that every incident has two confirms at once, and a redrive that runs while other things happen. */
const opening = fc
  .subarray(PLACES, { minLength: 3, maxLength: 5 })
  .map((places) => [{ action: "dlq redrive", places, isCareful: true, isSlow: true, count: 3 }]);

const rounds = fc
  .tuple(opening, fc.array(round, { minLength: 10, maxLength: 16 }))
  .map(([first, rest]) => [first, ...rest]);

function refused(error: unknown): undefined {
  if (!(error instanceof Refusal)) throw error;
}

const sum = (values: unknown[]) => values.reduce<number>((total, value) => total + Number(value ?? 0), 0);

/** Only redrives and discards touch these letters, and neither may take one from a run, so a run skips none. */
async function expectRunsAddUp({ runs, operations }: Incident) {
  for (const { id, named, shown } of runs) {
    const { rate } = (await desk.system.rows("select state from onceward.runs where id = $1", [id]))[0].state;
    if (rate < 1) await operations.stopRedrive(id, { actor: "the test", reason: "It would take hours" });
    const run = await operations.watchRedrive(id);
    const sent = await desk.system.rows(
      "select letter_id::int as id from onceward.deliveries where redriven_by ? $1",
      [id],
    );
    expect(named).toEqual(expect.arrayContaining(sent.map((letter) => letter.id)));
    const total = shown ?? run.total;
    expect(run).toMatchObject({ total, sent: sent.length, skipped: 0, held: 0, unsent: total - sent.length });
    expect(run.done + run.failedAgain + run.givenUp).toBe(run.sent);
    if (!run.halted) expect(run.unsent).toBe(0);
  }
}

async function expectAuditAddsUp({ name, runs, batchId, operations }: Incident, told: [string, number][]) {
  const ids = runs.map(({ id }) => id);
  await until(
    "each redrive has its results",
    async () =>
      !(await desk.count("onceward.runs where kind = 'redrive' and id = any($1) and ended_at is null", ids)),
  );
  const entries = await desk.audited(name);
  const of = (action: string, actor?: string) =>
    entries.filter((entry) => entry.action === action && (!actor || entry.actor === actor));
  const counted = (action: string, field: string, actor?: string) =>
    sum(of(action, actor).map(({ detail }) => detail[field]));

  for (const actor of PEOPLE) {
    for (const action of Object.keys(MOVES)) {
      const audited = action === "dlq discard" ? counted(action, "count", actor) : of(action, actor).length;
      const said = sum(told.flatMap(([what, count]) => (what === `${actor} ${action}` ? count : [])));
      expect(audited, `${actor}'s ${action}`).toBe(said);
    }
    const inHistory = (kind: string, prefix: string) =>
      desk.count(
        `onceward.history join onceward.jobs on jobs.id = job_id
         where kind = $1 and starts_with(key, $2) and detail ->> 'actor' = $3`,
        ...[kind, prefix, actor],
      );
    expect(counted("dlq redrive", "count", actor)).toBe(await inHistory("redriven", name));
    expect(counted("dlq discard", "count", actor)).toBe(await inHistory("discarded", name));
    expect(of("group resume", actor)).toHaveLength(await inHistory("redriven", `group-${name}`));
    expect(of("group skip", actor)).toHaveLength(await inHistory("skipped", `group-${name}`));
    expect(of("unknown resolve", actor)).toHaveLength(await inHistory("resolved_by_person", `held-${name}`));
  }

  const [sent, done, failed, givenUp] = ["count", "done", "failedAgain", "givenUp"].map((field) =>
    counted("dlq redrive", field),
  );
  expect(done + failed + givenUp).toBe(sent);
  expect(await desk.invoiced(name)).toBe(done);
  await desk.letters(name, LETTERS - done - counted("dlq discard", "count"));

  const [ran, cancelled] = [of("timer run").length, of("timer cancel").length];
  expect(ran + cancelled, "a timer ends once").toBeLessThanOrEqual(1);
  await until("the timer is sent if it was run", async () => (await desk.invoiced(`timer-${name}`)) === ran);
  await until(
    "the call is made once if it was resolved",
    () => desk.charged(`held-${name}`).length === of("unknown resolve").length,
  );
  expect(of("batch run").length + of("batch cancel").length).toBeLessThanOrEqual(1);
  expect((await operations.showBatch(batchId, 0)).state === "cancelled").toBe(
    of("batch cancel").length === 1,
  );

  const switches = (await operations.listAudit({ consumer: "exports" }, 1000))
    .filter(({ detail }) => !detail.alreadyPaused)
    .reverse();
  expect(switches.map(({ action }) => action)).toEqual(
    switches.map((_, at) => (at % 2 ? "resume" : "pause")),
  );
  expect(await desk.count("onceward.consumers where paused_at is not null")).toBe(switches.length % 2);
}

test("the audit list and each run add up to what two people did at once", async () => {
  const operations = await connectOperations(desk.system.options);
  onTestFinished(operations.close);
  let incidents = 0;
  const property = fc.asyncProperty(rounds, fc.nat(LETTERS), async (pairs, mended) => {
    // A cause keeps no digits.
    const name = `incident-${String(incidents++).replace(/\d/g, (digit) => "abcdefghij"[digit])}.`;
    const incident = { ...(await startIncident(name, mended)), operations };
    const told: [string, number][] = [];
    for (const pair of pairs) {
      const scenes = pair.map(({ places, isSlow, count }) => ({
        ...incident,
        isSlow,
        count,
        some: places.map((place) => incident.ids[place]),
      }));
      const isOneForm = pair.length === 1;
      const plan = isOneForm && (await operations.planRedrive(requestOf(scenes[0])).catch(refused));
      if (isOneForm && !plan) continue;
      const counts = await Promise.all(
        PEOPLE.map(async (actor, who) => {
          const { action, isCareful } = pair[who] ?? pair[0];
          const author = { actor, reason: name };
          const acting = plan
            ? confirmRedrive(scenes[0], author, plan)
            : MOVES[action](scenes[who], author, isCareful);
          const count = Number((await acting.catch(refused)) ?? 0);
          told.push([`${actor} ${action}`, count]);
          return count;
        }),
      );
      // Later on, a letter that fails again can make the form stale for both.
      if (isOneForm) expect(pair === pairs[0] ? [1] : [0, 1], "runs from one form").toContain(sum(counts));
    }
    await expectRunsAddUp(incident);
    await expectAuditAddsUp(incident, told);
  });
  // A race does not shrink.
  await fc.assert(property, { seed: SEED, numRuns: RUNS, endOnFailure: true });
});
