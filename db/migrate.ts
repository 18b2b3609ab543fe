import type { Pool } from "pg";
import { checkPool } from "../services/app/start-options.ts";
import { LOCAL_STAGE } from "../services/app/topology.ts";
import { tableExists } from "./catalog.ts";
import {
  Connection,
  type Database,
  databaseOn,
  inTransaction,
  surviveLostConnections,
} from "./connection.ts";
import { compareFormat, FORMAT, NEWER_FORMAT } from "./format.ts";
import { applyFolder, betweenRounds, type Run } from "./migrator/apply.ts";
import { refuseEdited, withoutDraft } from "./migrator/drafts.ts";
import {
  appFolder,
  type Folder,
  type Migratable,
  ownFolder,
  ownFolderParts,
  unapplied,
} from "./migrator/journal.ts";
import { runAppsTool } from "./migrator/other-tool.ts";
import {
  claimDatabase,
  handOver,
  type Owner,
  otherOwner,
  pauseAfterHandOver,
  permits,
  sharingProblem,
  type TakeOver,
} from "./ownership.ts";
import { refusalOf, versionObstacle } from "./requirements.ts";

export interface MigrateOptions {
  /** With it, another stage of the same app is refused now, and not only when it starts. */
  readonly stage?: string;
  readonly takeOver?: TakeOver;
  /** How long a migration keeps trying to lock a table that is in use. 300 by default. */
  readonly lockWaitSeconds?: number;
  /** Applies only what older processes can work beside, and rejects if a change of format is left. */
  readonly keepFormat?: boolean;
}

class FormatKept extends Error {
  override readonly name = "FormatKept";

  constructor() {
    super(
      `The change to format ${FORMAT} is left. Stop the older processes, then migrate without --keep-format.`,
    );
  }
}

async function applyOnOwnConnection(
  pool: Pool,
  folder: Folder,
  terms: Omit<Run, "pool" | "db">,
): Promise<string[]> {
  const client = await pool.connect();
  try {
    return await applyFolder({ ...terms, pool, db: databaseOn(new Connection(client)) }, folder);
  } finally {
    // Closing the connection ends a failed transaction, and whatever a migration has SET.
    client.release(true);
  }
}

async function becomeOwner(
  tx: Database,
  app: Migratable,
  claimant: Owner,
  takeOver?: TakeOver,
): Promise<void> {
  const other = await claimDatabase(tx, claimant);
  if (!other) return;
  if (!permits(takeOver, other)) throw refusalOf(sharingProblem(other, claimant));
  await handOver(tx, other, claimant, takeOver);
  await pauseAfterHandOver(tx, other, claimant, takeOver, app.consumers ?? []);
}

/** Returns whether the database is another's, which `takeOver` names. It changes nothing. */
async function mustTakeOver(db: Database, claimant: Owner, takeOver?: TakeOver): Promise<boolean> {
  const other = (await tableExists(db, "onceward.owner")) ? await otherOwner(db, claimant) : undefined;
  if (other && !permits(takeOver, other)) throw refusalOf(sharingProblem(other, claimant));
  return other !== undefined;
}

/**
 * Applies Onceward's migrations and the app's, and makes the app the database's owner. It refuses to
 * change the format while it sees an older process at work. Any number of processes may call it at once.
 */
export async function migrate(app: Migratable, pool: Pool, options: MigrateOptions = {}): Promise<void> {
  await migrateAndCount(app, pool, options);
}

/** Returns how many migrations this call applied, by their owner. Those of `migrateWith` are not counted. */
export async function migrateAndCount(
  app: Migratable,
  pool: Pool,
  { stage, takeOver, lockWaitSeconds = 300, keepFormat }: MigrateOptions,
): Promise<Map<string, number>> {
  checkPool("migrate", pool);
  surviveLostConnections(pool);
  const claimant: Owner = { app: app.name, stage: stage ?? null };
  const appsOwn = appFolder(app);
  const obstacle = await versionObstacle(pool);
  if (obstacle) throw refusalOf(obstacle);
  const found = await inTransaction(pool, compareFormat);
  if (found === "newer") throw refusalOf(NEWER_FORMAT);
  const isUpgrade = found === "older";
  const terms = { lockPatienceMs: Math.max(1, Math.ceil(lockWaitSeconds * 1000)), mayBeInUse: isUpgrade };
  const { earlier, format } = ownFolderParts();
  const isAnothers = (): Promise<boolean> =>
    betweenRounds(pool, (db) => mustTakeOver(db, claimant, takeOver));

  const counts = new Map<string, number>();

  async function apply(folder: Folder): Promise<void> {
    const { length } = await applyOnOwnConnection(pool, folder, terms);
    if (length > 0) counts.set(folder.owner, (counts.get(folder.owner) ?? 0) + length);
  }

  async function changeFormat(): Promise<void> {
    if (isUpgrade && keepFormat) throw new FormatKept();
    await apply(format);
  }

  async function migrateApp(): Promise<void> {
    await betweenRounds(pool, (tx) => becomeOwner(tx, app, claimant, takeOver));
    if (appsOwn) {
      const isLocal = stage === LOCAL_STAGE;
      if (isLocal) await inTransaction(pool, (db) => refuseEdited(db, appsOwn));
      await apply(isLocal ? withoutDraft(appsOwn) : appsOwn);
    }
    await runAppsTool(app, pool);
  }

  // Another's database is left as it is, also when its version of Onceward is older.
  await isAnothers();
  await apply(earlier);
  // The format changes last, so that the older processes can still run whatever fails. Only a
  // take-over needs it first, since that writes to Onceward's tables.
  if (isUpgrade && !(await isAnothers())) {
    await migrateApp();
    await changeFormat();
  } else {
    await changeFormat();
    await migrateApp();
  }
  return counts;
}

/** The migrations that `migrate` would apply or finish. It changes nothing. */
export async function unappliedMigrations(
  app: Migratable,
  pool: Pool,
): Promise<{ owner: string; names: string[] }[]> {
  const pending = [];
  for (const folder of [ownFolder(), appFolder(app) ?? []].flat()) {
    const names = (await inTransaction(pool, (db) => unapplied(db, folder))).map(({ name }) => name);
    if (names.length > 0) pending.push({ owner: folder.owner, names });
  }
  return pending;
}
