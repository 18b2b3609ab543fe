import { join } from "node:path";
import { JOB_SYSTEMS, NAMES } from "./job-systems.ts";
import { type Section, shown, shownSpread, spreadOf, type Target } from "./report.ts";
import type { Rig } from "./rig.ts";
import { type Comparison, inRounds, medianOf } from "./rounds.ts";
import type { WholeMeasurement, WholeRun } from "./whole-way-contender.ts";

const COMPARISONS: Comparison<WholeMeasurement>[] = [
  {
    name: "D on SQS: PostgreSQL's CPU time for a handleBatch job, to pg-boss's",
    ours: NAMES.sqsBatch,
    others: [NAMES.pgBoss],
    cost: ({ databaseMicros }) => databaseMicros,
    wanted: 0.6,
  },
  { name: "D on Postgres: handleBatch, to pg-boss", ours: NAMES.batch, others: [NAMES.pgBoss], wanted: 2 },
  {
    name: "D on Postgres: ten jobs a transaction, to pg-boss",
    ours: NAMES.sharing,
    others: [NAMES.pgBoss],
    wanted: 1.4,
  },
  {
    name: "D on Postgres: handle, to graphile-worker",
    ours: NAMES.handle,
    others: [NAMES.graphile],
    wanted: 1.4,
  },
];

export async function wholeWay(rig: Rig, mostRounds: number): Promise<Section> {
  async function measure(system: string): Promise<WholeMeasurement> {
    const { endpoint, postmaster } = rig;
    const databaseUrl = (await rig.emptyDatabase()).options.connectionString as string;
    const run: WholeRun = { system, endpoint, postmaster, databaseUrl };
    return rig.ask(system, join(import.meta.dirname, "whole-way-contender.ts"), run);
  }
  const names = Object.keys(JOB_SYSTEMS);
  const { results, targets } = await inRounds({ names, comparisons: COMPARISONS, mostRounds, measure });
  const median = (name: string, figure: keyof WholeMeasurement): number =>
    medianOf(results.get(name) ?? [], (run) => run[figure]);
  const rows = [...results].map(([name, runs]) => ({
    Contender: name,
    "Jobs a second": shownSpread(spreadOf(runs.map(({ perSecond }) => perSecond))),
    "Node µs a job": shown(median(name, "nodeMicros")),
    "PostgreSQL µs a job": shown(median(name, "databaseMicros")),
    "WAL bytes": shown(median(name, "walBytes")),
    "Bytes kept": shown(median(name, "keptBytes")),
    "Bytes after retention": shown(median(name, "lastingBytes")),
  }));
  function atMost(name: string, figure: keyof WholeMeasurement, most: number, per = 1): Target {
    const measured = median(NAMES.sqsHandle, figure) / per;
    return {
      name: `D on SQS: ${name}`,
      wanted: `${most} or less`,
      measured: shown(measured, 2),
      met: measured <= most,
    };
  }
  return {
    title: "D: the whole way, with producers running",
    rows,
    targets: [
      ...targets,
      atMost("a job's WAL, to pg-boss's", "walBytes", 0.8, median(NAMES.pgBoss, "walBytes")),
      atMost("a job's bytes, to pg-boss's", "keptBytes", 0.8, median(NAMES.pgBoss, "keptBytes")),
      atMost("a job's bytes after retention", "lastingBytes", 160),
    ],
  };
}
