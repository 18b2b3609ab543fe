import type { Pool } from "pg";
import type { Measurement } from "./contender.ts";
import { addFinishedJobs } from "./finished-jobs.ts";
import { BARE, BATCH_PEER, PEERS } from "./peers.ts";
import { RELEASE } from "./release.ts";
import { type Section, shown, shownSpread, spreadOf, type Target } from "./report.ts";
import { app, type Entry, type Rig } from "./rig.ts";
import { type Comparison, inRounds, medianOf, type Outcome } from "./rounds.ts";

type Field = Record<string, Entry & { pool?: Pool }>;

const RUN_SECONDS = 1.5;
/** Workload C's slots take a few slow calls to reach their steady mix. */
const CALLING_SECONDS = 5;
/** Enough for V8 to have compiled a contender's code. */
const WARM_UP_MESSAGES = 30_000;
const PER_MESSAGE_PEERS = Object.keys(PEERS).filter((name) => name !== BARE && name !== BATCH_PEER);
const [HANDLE, BATCH, PERFORM] = ["Onceward, handle", "Onceward, handleBatch", "Onceward, perform"];
const [SHARING, LIMITED] = [", ten jobs a transaction", ", under a rate limit"];

/** Each run has as many messages as its contender worked off in `seconds` the last time. */
async function compete(
  rig: Rig,
  field: Field,
  comparisons: Comparison<Measurement>[],
  { mostRounds, seconds = RUN_SECONDS }: { mostRounds: number; seconds?: number },
): Promise<Outcome<Measurement>> {
  const fresh = await rig.newDatabase();
  const counts = new Map<string, number>();
  async function measure(name: string): Promise<Measurement> {
    const { pool = fresh, ...entry } = field[name] as Field[string];
    await fresh.query("truncate onceward.finished_jobs");
    const isSlow = entry.groups === 1 || entry.usesDefaults || entry.consumer.startsWith("perform");
    const measurement = await rig.run(
      name,
      pool,
      entry,
      counts.get(name) ?? WARM_UP_MESSAGES / (isSlow ? 30 : 1),
    );
    counts.set(name, Math.round(measurement.perSecond * seconds));
    return measurement;
  }
  return inRounds({ names: Object.keys(field), comparisons, mostRounds, measure });
}

const rowsOf = ({ results }: Outcome<Measurement>): Section["rows"] =>
  [...results].map(([name, runs]) => ({
    Contender: name,
    "Messages a second": shownSpread(spreadOf(runs.map(({ perSecond }) => perSecond))),
    "Worker µs a message": shown(medianOf(runs, (run) => run.cpuMicrosPerMessage)),
    "PostgreSQL µs a message": shown(medianOf(runs, (run) => run.databaseMicrosPerMessage)),
    "SQS calls a message": shown(
      medianOf(runs, (run) => run.sqsCallsPerMessage),
      3,
    ),
  }));

function sqsCalls({ results }: Outcome<Measurement>, workload: string, ours: string[]): Target {
  const most = Math.max(
    ...ours.map((name) => medianOf(results.get(name) ?? [], (run) => run.sqsCallsPerMessage)),
  );
  return {
    name: `${workload}: SQS calls a message`,
    wanted: "0.22 or fewer",
    measured: shown(most, 3),
    met: most <= 0.22,
  };
}

const peers = (names: string[], entry: Entry): Field =>
  Object.fromEntries(names.map((peer) => [peer, { ...entry, peer }]));

export async function inDatabase(rig: Rig, mostRounds: number, workload: "A" | "B"): Promise<Section> {
  const isDistant = workload === "B";
  const handle = { consumer: "handle", isDistant };
  const field = {
    [BATCH]: { consumer: "batch", isDistant },
    ...peers([BATCH_PEER], handle),
    [HANDLE + SHARING]: { consumer: "handle-sharing", isDistant },
    [HANDLE]: handle,
    ...peers([...PER_MESSAGE_PEERS, BARE], handle),
  };
  const others = PER_MESSAGE_PEERS;
  const comparisons = [
    { name: `${workload}: handle, to the best per-message peer`, ours: HANDLE, others, wanted: 1.25 },
    { name: `${workload}: handle${SHARING}, to the same`, ours: HANDLE + SHARING, others, wanted: 1.8 },
    {
      name: `${workload}: handleBatch, to the best peer`,
      ours: BATCH,
      others: [BATCH_PEER, ...others],
      wanted: 1.25,
    },
  ];
  const outcome = await compete(rig, field, comparisons, { mostRounds });
  return {
    title: isDistant
      ? "B: 10 ms more for each SQS call, and 1 ms for each database trip"
      : "A: a fast handler",
    rows: rowsOf(outcome),
    targets: [...outcome.targets, sqsCalls(outcome, workload, [BATCH, HANDLE, HANDLE + SHARING])],
  };
}

export async function outsideCalls(rig: Rig, mostRounds: number): Promise<Section> {
  const entry = { consumer: "perform" };
  const field = {
    [PERFORM + LIMITED]: { consumer: "perform-limited" },
    [PERFORM]: entry,
    ...peers(PER_MESSAGE_PEERS.toReversed(), entry),
  };
  const comparisons = [
    { name: "C: perform, to the best peer", ours: PERFORM, others: PER_MESSAGE_PEERS, wanted: 1.1 },
    {
      name: `C: perform${LIMITED} that it does not reach, to none`,
      ours: PERFORM + LIMITED,
      others: [PERFORM],
      wanted: 0.9,
    },
  ];
  const outcome = await compete(rig, field, comparisons, { mostRounds, seconds: CALLING_SECONDS });
  return {
    title: "C: an outside call, 95% 20 ms and 5% 1 s",
    rows: rowsOf(outcome),
    targets: [...outcome.targets, sqsCalls(outcome, "C", [PERFORM])],
  };
}

export async function defaultSettings(rig: Rig, mostRounds: number): Promise<Section> {
  const entry = { isDistant: true, usesDefaults: true };
  const RELEASED = `Onceward ${RELEASE}, handle`;
  const field = {
    [RELEASED]: {
      ...entry,
      consumer: "handle",
      isRelease: true,
      pool: await rig.newDatabase(app, rig.releaseRoot),
    },
    [HANDLE]: { ...entry, consumer: "handle" },
    [HANDLE + SHARING]: { ...entry, consumer: "handle-sharing" },
    [BATCH]: { ...entry, consumer: "batch" },
    "Onceward, ordered, 1,000 groups": { ...entry, consumer: "ordered", groups: 1000 },
  };
  const comparison = { name: `E: handle, to ${RELEASE}`, ours: HANDLE, others: [RELEASED], wanted: 1.5 };
  const outcome = await compete(rig, field, [comparison], { mostRounds });
  return {
    title:
      "E: default settings, with 10 ms for each AWS call, 1 ms for each database trip and 3 ms for each commit",
    rows: rowsOf(outcome),
    targets: outcome.targets,
  };
}

export async function orderedGroups(rig: Rig, mostRounds: number): Promise<Section> {
  const [ON_POSTGRES, RELEASED] = ["One group, on Postgres", `One group, ${RELEASE} on SQS`];
  const one = { consumer: "ordered", groups: 1 };
  const field: Field = {
    [RELEASED]: { ...one, isRelease: true, pool: await rig.newDatabase(app, rig.releaseRoot) },
    [ON_POSTGRES]: { ...one, transport: "postgres", pool: await rig.newDatabaseOnPostgres() },
    "One group, on SQS": one,
    "1,000 groups, on SQS": { ...one, groups: 1000 },
    "1,000 groups, on Postgres": {
      ...one,
      groups: 1000,
      transport: "postgres",
      pool: await rig.newDatabaseOnPostgres(),
    },
  };
  const name = `Postgres: one ordered group, to ${RELEASE} on SQS`;
  const outcome = await compete(rig, field, [{ name, ours: ON_POSTGRES, others: [RELEASED], wanted: 3 }], {
    mostRounds,
  });
  return { title: "Ordered handle", rows: rowsOf(outcome), targets: outcome.targets };
}

const FINISHED_JOBS = 10_000_000;

export async function largeTable(rig: Rig, mostRounds: number): Promise<Section> {
  const pool = await rig.newDatabase();
  await addFinishedJobs(pool, FINISHED_JOBS);
  const forms = { handleBatch: "batch", handle: "handle" };
  const field = Object.entries(forms).flatMap(([form, consumer]) => [
    [`${form}, empty table`, { consumer }],
    [`${form}, full table`, { consumer, pool }],
  ]);
  const comparisons = Object.keys(forms).map((form) => ({
    name: `${form}: full table to empty`,
    ours: `${form}, full table`,
    others: [`${form}, empty table`],
    wanted: 0.8,
  }));
  const outcome = await compete(rig, Object.fromEntries(field), comparisons, { mostRounds });
  return {
    title: `Workload A with ${shown(FINISHED_JOBS)} finished jobs in the table`,
    rows: rowsOf(outcome),
    targets: outcome.targets,
  };
}
