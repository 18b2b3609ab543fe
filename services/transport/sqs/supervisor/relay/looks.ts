import type { SQL } from "drizzle-orm";
import type { Pool } from "pg";
import { beginStatements, runScript } from "../../../../../db/connection.ts";
import type { Answer } from "../../../../../db/pipeline.ts";
import type { Statement } from "../../../../../db/prepared.ts";
import { type RowOf, readRows, type Shape } from "../../../../../db/rows.ts";
import { withLiterals } from "../../../../../db/statements.ts";

/** A read that has not been sent yet, so that several can share a round trip. */
export interface Look<Found> {
  readonly statements: readonly string[];
  /** It gets one result for each statement. */
  read(results: Answer[]): Found;
}

export const lookFor = <Columns extends Shape>(statement: SQL, shape: Columns): Look<RowOf<Columns>[]> => ({
  statements: [withLiterals(statement)],
  read: ([result]) => readRows(result?.rows ?? [], shape),
});

/** Stands in for a look that a round does not need. */
export const noLook = <Found>(found: Found): Look<Found> => ({ statements: [], read: () => found });

type FoundBy<Looks extends readonly Look<unknown>[]> = {
  -readonly [At in keyof Looks]: ReturnType<Looks[At]["read"]>;
};

/** One look that makes them all, in order, and gives what they found to `combine`. */
export function together<const Looks extends readonly Look<unknown>[], Combined>(
  looks: Looks,
  combine: (...found: FoundBy<Looks>) => Combined,
): Look<Combined> {
  return {
    statements: looks.flatMap(({ statements }) => statements),
    read(results) {
      const left = [...results];
      const found: unknown = looks.map((one) => one.read(left.splice(0, one.statements.length)));
      return combine(...(found as FoundBy<Looks>));
    },
  };
}

/**
 * A backlog arrives before its statistics do, and a plan for an empty table then takes quadratic time.
 * So each lookup names its index by its order, and must not sort instead.
 */
const SETTINGS = ["set local enable_seqscan = off", "set local enable_sort = off"];

/** In one round trip, or none if there is nothing to ask. `writes` commit first, so the look holds none of their locks. */
export async function look<Found>(
  pool: Pool,
  { statements, read }: Look<Found>,
  writes: readonly string[] = [],
): Promise<Found> {
  if (statements.length === 0 && writes.length === 0) return read([]);
  const before: Statement[] = writes.length > 0 ? [...writes, "commit", ...beginStatements()] : [];
  const results = await runScript(pool, [...before, ...SETTINGS, ...statements]);
  return read(results.slice(results.length - statements.length));
}
