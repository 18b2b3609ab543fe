import type { Pool } from "pg";
import type { Measurement } from "./contender.ts";
import { BARE, BATCH_PEER, PEERS } from "./peers.ts";
import { type Section, shown, shownSpread, spreadOf, type Target } from "./report.ts";
import type { Entry, Rig } from "./rig.ts";
import { CALL_LIMIT } from "./work.ts";

type Results = Map<string, Measurement[]>;
type Field = Record<string, Entry & { pool?: Pool }>;

const RUN_SECONDS = 3;
const WARM_UP_MESSAGES = 1500;
const PER_MESSAGE_PEERS = Object.keys(PEERS).filter((name) => name !== BARE && name !== BATCH_PEER);
const [HANDLE, BATCH, PERFORM] = ["Onceward, handle", "Onceward, handleBatch", "Onceward, perform"];

/** Interleaved, and in a new order each round, so that the machine's moods hit all alike. Round 0 warms up. */
async function compete(rig: Rig, field: Field, rounds: number, seconds = RUN_SECONDS): Promise<Results> {
  const fresh = await rig.newDatabase();
  const names = Object.keys(field);
  const results: Results = new Map(names.map((name) => [name, []]));
  const rates = new Map<string, number>();
  for (let round = 0; round <= rounds; round += 1) {
    for (const name of round % 2 ? names : names.toReversed()) {
      const { pool = fresh, ...entry } = field[name] as Field[string];
      await fresh.query("truncate onceward.jobs");
      const count = Math.min(40_000, Math.round((rates.get(name) ?? WARM_UP_MESSAGES / seconds) * seconds));
      const measurement = await rig.run(pool, entry, count);
      rates.set(name, measurement.perSecond);
      if (round > 0) results.get(name)?.push(measurement);
      console.error(`round ${round} of ${rounds}: ${name}: ${shown(measurement.perSecond)} a second`);
    }
  }
  return results;
}

const figures = (
  results: Results,
  name: string,
  figure: Exclude<keyof Measurement, "memoryMb"> = "perSecond",
): number[] => (results.get(name) ?? []).map((measurement) => measurement[figure]);

const rowsOf = (results: Results): Section["rows"] =>
  [...results.keys()].map((name) => ({
    Contender: name,
    "Messages a second": shownSpread(spreadOf(figures(results, name))),
    "CPU µs a message": shown(spreadOf(figures(results, name, "cpuMicrosPerMessage")).median),
    "SQS calls a message": shown(spreadOf(figures(results, name, "sqsCallsPerMessage")).median, 3),
  }));

/** Round by round, against whichever of `others` has the best median. */
function ratio(results: Results, name: string, ours: string, others: string[], wanted: number): Target {
  const median = (contender: string): number => spreadOf(figures(results, contender)).median;
  const best = figures(results, others.toSorted((a, b) => median(b) - median(a))[0] as string);
  const spread = spreadOf(figures(results, ours).map((rate, round) => rate / (best[round] as number)));
  return { name, wanted: `${wanted}×`, measured: shownSpread(spread, 2), met: spread.median >= wanted };
}

function sqsCalls(results: Results, workload: string, ours: string[]): Target {
  const most = Math.max(...ours.map((name) => spreadOf(figures(results, name, "sqsCallsPerMessage")).median));
  return {
    name: `${workload}: SQS calls a message`,
    wanted: "0.22 or fewer",
    measured: shown(most, 3),
    met: most <= 0.22,
  };
}

const peers = (names: string[], entry: Entry): Field =>
  Object.fromEntries(names.map((peer) => [peer, { ...entry, peer }]));

export async function inDatabase(rig: Rig, rounds: number, workload: "A" | "B"): Promise<Section> {
  const isDistant = workload === "B";
  const handle = { consumer: "handle", isDistant };
  const field = {
    [BATCH]: { consumer: "batch", isDistant },
    [HANDLE]: handle,
    ...peers(Object.keys(PEERS), handle),
  };
  const results = await compete(rig, field, rounds);
  return {
    title: isDistant
      ? "B: 10 ms more for each SQS call, and 1 ms for each database trip"
      : "A: a fast handler",
    rows: rowsOf(results),
    targets: [
      ratio(
        results,
        `${workload}: handleBatch to the best peer`,
        BATCH,
        [BATCH_PEER, ...PER_MESSAGE_PEERS],
        isDistant ? 1.1 : 1.5,
      ),
      ratio(results, `${workload}: handle to the best per-message peer`, HANDLE, PER_MESSAGE_PEERS, 1.1),
      sqsCalls(results, workload, [BATCH, HANDLE]),
    ],
  };
}

export async function outsideCalls(rig: Rig, rounds: number): Promise<Section> {
  const entry = { consumer: "perform" };
  const results = await compete(
    rig,
    { [PERFORM]: entry, ...peers(PER_MESSAGE_PEERS, entry) },
    rounds,
    2 * RUN_SECONDS,
  );
  const share = spreadOf(figures(results, PERFORM).map((rate) => (100 * rate) / CALL_LIMIT));
  return {
    title: "C: an outside call, 95% 20 ms and 5% 1 s",
    rows: rowsOf(results),
    targets: [
      ratio(results, "C: perform to the best peer", PERFORM, PER_MESSAGE_PEERS, 1.1),
      {
        name: `C: perform, % of the limit of ${shown(CALL_LIMIT)}`,
        wanted: "80",
        measured: shownSpread(share),
        met: share.median >= 80,
      },
      sqsCalls(results, "C", [PERFORM]),
    ],
  };
}

export async function orderedGroups(rig: Rig, rounds: number): Promise<Section> {
  const field = Object.fromEntries(
    [1, 3, 1000].map((groups) => [`Onceward, ordered, groups: ${groups}`, { consumer: "ordered", groups }]),
  );
  return { title: "FIFO", rows: rowsOf(await compete(rig, field, Math.min(rounds, 3))), targets: [] };
}

const FINISHED_JOBS = 10_000_000;

export async function largeTable(rig: Rig, rounds: number): Promise<Section> {
  const pool = await rig.newDatabase();
  console.error(`inserting ${shown(FINISHED_JOBS)} finished jobs`);
  // The key's index is built afterwards, with pages as full as random inserts leave them.
  await pool.query(`
    set maintenance_work_mem = '1GB';
    alter table onceward.jobs drop constraint jobs_pkey;
    insert into onceward.jobs (id, consumer, key, state, event_id, message_id, resolved_at)
    select id, case when serial <= ${FINISHED_JOBS / 2} then 'batch' else 'handle' end, id, 'done', id, id, now()
    from (select md5(serial::text)::uuid as id, serial from generate_series(1, ${FINISHED_JOBS}) serial) finished;
    alter table onceward.jobs add primary key (id) with (fillfactor = 70)`);
  for (const statement of ["vacuum analyze onceward.jobs", "checkpoint"]) await pool.query(statement);
  const forms = { handleBatch: "batch", handle: "handle" };
  const field = Object.entries(forms).flatMap(([form, consumer]) => [
    [`${form}, empty table`, { consumer }],
    [`${form}, full table`, { consumer, pool }],
  ]);
  const results = await compete(rig, Object.fromEntries(field), rounds);
  return {
    title: `Workload A with ${shown(FINISHED_JOBS)} finished jobs in the table`,
    rows: rowsOf(results),
    targets: Object.keys(forms).map((form) =>
      ratio(results, `${form}: full table to empty`, `${form}, full table`, [`${form}, empty table`], 0.8),
    ),
  };
}
