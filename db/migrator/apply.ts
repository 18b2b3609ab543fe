import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";
import { DefinitionError } from "../../services/app/errors.ts";
import { assertCommitted, type Database, inTransaction } from "../connection.ts";
import { compareFormat, FORMAT } from "../format.ts";
import { excludeOtherProcesses } from "../other-processes.ts";
import type { Obstacle } from "../requirements.ts";
import { extendingGrants } from "./grants.ts";
import {
  createJournal,
  type Folder,
  insertionOf,
  type Migration,
  record,
  recordMigration,
  refuseOlderThanJournal,
  stepsLeft,
  unapplied,
} from "./journal.ts";
import { ensureSchema } from "./schemas.ts";
import { settingsFor, tryLock } from "./session.ts";
import { runStandalone } from "./standalone.ts";
import type { Step } from "./steps.ts";

// A run is a series of rounds. Each is one transaction that takes the lock, reads what is left to do
// and does the next part. Nothing is kept in the session, so a pooler may swap it between rounds.

/** Migrators of every version must agree on this name. */
const ROUND_LOCK = "onceward migration turn";

const POLL_MS = 100;
const MAX_PAUSE_MS = 2000;
const LOCK_NOT_AVAILABLE = "55P03";
const DEADLOCK = "40P01";
const CANCELED = "57014";
const ALREADY_EXISTS = ["42P07", "42701", "42710"];

export interface Run {
  readonly pool: Pool;
  readonly db: Database;
  /** How long one step may try to get its locks. */
  readonly lockPatienceMs: number;
  /** False if the run began on an empty database, which no older process can be using. */
  readonly mayBeInUse: boolean;
}

/**
 * Live queries queue behind a statement that waits for a strong lock, so it gives up quickly. Now and
 * then it waits longer than the default `deadlock_timeout`, which is what makes autovacuum give way.
 */
const lockTimeoutMs = (failures: number): number => (failures % 8 === 7 ? 1250 : 250);

class MigrationError extends Error {
  /** The SQLSTATE. */
  readonly code: unknown;

  constructor(folder: Folder, migration: Migration, cause: Error) {
    const code = "code" in cause ? cause.code : undefined;
    let advice = "";
    if (code === LOCK_NOT_AVAILABLE) {
      advice = " A long transaction uses the table. Find it in pg_stat_activity, then migrate again.";
    } else if (code === CANCELED) {
      advice = " If a pooler's connection timed out, migrate on a direct connection.";
    } else if (ALREADY_EXISTS.includes(String(code))) {
      advice = ` If it was applied by hand, record that: ${insertionOf(folder, [migration])}`;
    }
    super(`Migration ${migration.name} of ${folder.owner} failed: ${cause.message}.${advice}`, { cause });
    this.code = code;
  }
}

async function runStep(
  { pool, db, lockPatienceMs }: Run,
  folder: Folder,
  migration: Migration,
  { kind, statements }: Step,
): Promise<void> {
  const [first] = statements;
  if (!first || kind === "commit") return;
  if (kind !== "transaction") await db.connection.query(`set local lock_timeout = ${lockPatienceMs}`);
  for (const setting of first.settings) await db.connection.query(setting);
  if (kind === "standalone") return runStandalone(pool, db, { folder, migration, statement: first });
  for (const { text, ensuresSchema } of statements) {
    if (ensuresSchema) await ensureSchema(db, ensuresSchema);
    else await db.connection.query(text);
  }
}

/** A process of this version touches no table until the format is its own, so any that is seen is older. */
const olderAtWork = (processes: string): Obstacle => ({
  text: `An older Onceward is still at work on it, and cannot use format ${FORMAT}. PostgreSQL processes: ${processes}.`,
  fix: "Stop its workers, supervisors, publishers and Lambda mappings, migrate again, then start the new ones. Messages wait in their queues meanwhile.",
});

/** Adds each migration that it completes to `finished`. */
async function runRound(run: Run, folder: Folder, finished: string[]): Promise<"busy" | "more" | "done"> {
  const { db } = run;
  if (!(await tryLock(db, ROUND_LOCK))) return "busy";
  await createJournal(db, folder);
  const migrations = await unapplied(db, folder);
  await refuseOlderThanJournal(db, folder, migrations);
  const [first] = migrations;
  if (first && folder.changesFormat && run.mayBeInUse && (await compareFormat(db)) === "older") {
    await excludeOtherProcesses(db, olderAtWork).catch((cause) => {
      throw cause instanceof DefinitionError ? cause : new MigrationError(folder, first, cause);
    });
  }
  for (const [index, migration] of migrations.entries()) {
    const [step, ...later] = await stepsLeft(db, folder, migration);
    const shares = !step || step.kind === "transaction";
    if (!shares && index > 0) return "more";
    if (step) {
      const work = (): Promise<void> => runStep(run, folder, migration, step);
      await (shares && folder.kind === "onceward" ? extendingGrants(db, work) : work()).catch((cause) => {
        throw new MigrationError(folder, migration, cause);
      });
    }
    const ids = step?.statements.map(({ id }) => id) ?? [];
    if (later.length > 0) await record(db, folder, migration, ids);
    else {
      await recordMigration(db, folder, migration);
      finished.push(migration.name);
    }
    // An app's migrations commit together, as under drizzle-kit, and so do a format's. Onceward's
    // others each free their locks at once.
    const commitsAlone = folder.kind === "onceward" && !folder.changesFormat;
    if (!shares || later.length > 0 || commitsAlone) return "more";
  }
  return "done";
}

/** A transaction while no migrator is in a round. One that queued for a table would pass for an older process. */
export async function betweenRounds<Value>(
  pool: Pool,
  work: (tx: Database) => Promise<Value>,
): Promise<Value> {
  for (;;) {
    const ended = await inTransaction(pool, async (tx) =>
      (await tryLock(tx, ROUND_LOCK)) ? { value: await work(tx) } : undefined,
    );
    if (ended) return ended.value;
    await sleep(POLL_MS);
  }
}

/** Applies what the folder's journal lacks, and returns their names. Any number of processes may do so at once. */
export async function applyFolder(run: Run, folder: Folder): Promise<string[]> {
  const applied: string[] = [];
  const { connection } = run.db;
  let failures = 0;
  let since = performance.now();
  for (;;) {
    await connection.script([
      "begin isolation level read committed",
      ...settingsFor(folder),
      `set local lock_timeout = ${lockTimeoutMs(failures)}`,
      // A migrator that freezes must not keep its table locks.
      "set local idle_in_transaction_session_timeout = '60s'",
    ]);
    try {
      const finished: string[] = [];
      const outcome = await runRound(run, folder, finished);
      assertCommitted(await connection.query("commit"));
      applied.push(...finished);
      if (outcome === "done") return applied;
      if (outcome === "busy") await sleep(POLL_MS);
      failures = 0;
      since = performance.now();
    } catch (error) {
      const blocked =
        error instanceof MigrationError && [LOCK_NOT_AVAILABLE, DEADLOCK].includes(String(error.code));
      if (!blocked || performance.now() - since > run.lockPatienceMs) throw error;
      await connection.query("rollback");
      await sleep(Math.min(MAX_PAUSE_MS, POLL_MS * 2 ** ++failures));
    }
  }
}
