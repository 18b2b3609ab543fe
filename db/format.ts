import { sql } from "drizzle-orm";
import { tableExists } from "./catalog.ts";
import { type Database, selectRows } from "./connection.ts";
import type { Obstacle } from "./requirements.ts";
import { column } from "./rows.ts";

/** What this version reads and writes. Processes of different formats never share a database. */
export const FORMAT = 3;

/** For a `format` column. It is no parameter, whose type some clients would have to be told. */
export const FORMAT_VALUE = sql.raw(String(FORMAT));

/** False for an empty database, and for one from before formats were recorded. */
async function statesItsFormat(db: Database): Promise<boolean> {
  // Not `to_regprocedure`, whose cache can miss what a migrator made since this transaction began.
  const statement = sql`select from pg_catalog.pg_proc
    where proname = 'current_format' and pronamespace = to_regnamespace('onceward')`;
  return (await selectRows(db, statement, {})).length > 0;
}

/** How the database's format compares with this version's. It locks none of Onceward's tables. */
export async function compareFormat(db: Database): Promise<"empty" | "older" | "same" | "newer"> {
  if (!(await statesItsFormat(db))) return (await tableExists(db, "onceward.migrations")) ? "older" : "empty";
  const [row] = await selectRows(db, sql`select onceward.current_format() as format`, {
    format: column.number,
  });
  if (row?.format === FORMAT) return "same";
  return row && row.format > FORMAT ? "newer" : "older";
}

export const OLDER_FORMAT: Obstacle = {
  text: `It has not been migrated to format ${FORMAT}.`,
  fix: "Stop any processes of an older Onceward, then run `onceward migrate`.",
};

export const NEWER_FORMAT: Obstacle = {
  text: `A newer Onceward has migrated it past format ${FORMAT}.`,
  fix: "Run that version, or restore a backup from before it.",
};

/** Unlike a refusal, it is waited out: a deploy may start its processes before its migration has run. */
export class NotMigrated extends Error {
  override readonly name = "NotMigrated";
  /** Without any tables, the SQLSTATE that a statement would have met. */
  readonly code: string | undefined;

  constructor(format: "empty" | "older") {
    super(
      format === "empty"
        ? "Onceward's tables are missing. Run `onceward migrate`, or call migrate(app, pool)."
        : `${OLDER_FORMAT.text} ${OLDER_FORMAT.fix}`,
    );
    this.code = format === "empty" ? "42P01" : undefined;
  }
}
