import { POOL_SIZES } from "../services/app/settings.ts";
import type { Topology } from "../services/app/topology.ts";
import { type Options, supervisorTasks } from "./options.ts";

/** A rollout starts all the new tasks before it stops an old one. */
export const ROLLOUT_SURGE = 2;

/** For on-call's commands, and for a person with psql. */
const ON_CALL_CONNECTIONS = 10;

/** RDS allows one connection for each this many bytes, out of the memory that it has not reserved. */
const BYTES_A_CONNECTION = 9_531_392;
const MEMORY_LEFT_BY_RDS = 0.8;
const MOST_CONNECTIONS = 5000;

const GIB_WHEN_LARGE: Record<string, number> = { t: 8, m: 8, r: 16, x: 32 };
const TIMES_LARGE: Record<string, number> = {
  micro: 1 / 8,
  small: 1 / 4,
  medium: 1 / 2,
  large: 1,
  xlarge: 2,
};

/** Undefined for a class whose memory its name does not tell. */
function connectionsOf(instanceClass: string): number | undefined {
  const [, family = "", multiple, size = ""] = /^db\.([a-z])\w+\.(\d*)([a-z]+)$/.exec(instanceClass) ?? [];
  const gib = (GIB_WHEN_LARGE[family] ?? 0) * (TIMES_LARGE[size] ?? 0) * Number(multiple || 1);
  return (
    Math.min(MOST_CONNECTIONS, Math.floor((gib * 2 ** 30 * MEMORY_LEFT_BY_RDS) / BYTES_A_CONNECTION)) ||
    undefined
  );
}

/** The most connections that each part can hold at once, with its arithmetic. */
function demands({ app, consumers }: Topology, options: Options): { sum: string; connections: number }[] {
  const fleet = (name: string, count: number, pool: number): { sum: string; connections: number } => ({
    sum: `${name} ${count} × ${pool} × ${ROLLOUT_SURGE}`,
    connections: count * pool * ROLLOUT_SURGE,
  });
  return [
    // A replaced Lambda environment keeps its connections for a while, like a replaced task.
    ...consumers.map(({ name, settings, lambda }) =>
      fleet(name, lambda?.maxConcurrency ?? settings.maxTasks, settings.poolSize),
    ),
    ...(app.supervisor === false
      ? []
      : [fleet("supervisor", supervisorTasks(options), POOL_SIZES.supervisor)]),
    ...(app.api ? [fleet("api", options.apiTasks, POOL_SIZES.api)] : []),
    { sum: `migration ${POOL_SIZES.migrate}`, connections: POOL_SIZES.migrate },
    { sum: `on-call ${ON_CALL_CONNECTIONS}`, connections: ON_CALL_CONNECTIONS },
  ];
}

export function* budgetProblems(topology: Topology, options: Options): Iterable<string> {
  const { existingDatabase, databaseInstanceClass } = options;
  const available = existingDatabase ? existingDatabase.maxConnections : connectionsOf(databaseInstanceClass);
  if (available === undefined) {
    if (!existingDatabase)
      yield `databaseInstanceClass is "${databaseInstanceClass}". Use a t, m, r or x class, such as "db.m7g.large".`;
    return;
  }
  const parts = demands(topology, options);
  const needed = parts.reduce((sum, part) => sum + part.connections, 0);
  if (needed <= available) return;
  const [database, fix] = existingDatabase
    ? ["existingDatabase.maxConnections is", "raise that"]
    : [`${databaseInstanceClass} holds about`, "choose a larger databaseInstanceClass"];
  yield `a rollout at full scale needs ${needed} database connections, but ${database} ${available}. ` +
    `As tasks × pool × rollout surge: ${parts.map((part) => part.sum).join(" + ")}. ` +
    `Lower maxTasks, lambda.maxConcurrency or poolSize, or ${fix}.`;
}
