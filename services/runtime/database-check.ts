import type { Pool } from "pg";
import { type Database, inTransaction } from "../../db/connection.ts";
import { compareFormat, NEWER_FORMAT, NotMigrated, OLDER_FORMAT } from "../../db/format.ts";
import { claimDatabase, otherOwner, sharingProblem } from "../../db/ownership.ts";
import { claimTransport, transportOf, transportProblem } from "../../db/recorded-transport.ts";
import { refusalOf, versionObstacle } from "../../db/requirements.ts";
import { DefinitionError } from "../app/errors.ts";
import type { Topology } from "../app/topology.ts";

async function checkVersions(pool: Pool): Promise<void> {
  const obstacle = await versionObstacle(pool);
  if (obstacle) throw refusalOf(obstacle);
  const format = await inTransaction(pool, compareFormat);
  if (format === "newer") throw refusalOf(NEWER_FORMAT);
  if (format !== "same") throw new NotMigrated(format);
}

/** Makes the stage the owner of a database that has none. */
export async function claimStage(tx: Database, { app, stage }: Topology): Promise<void> {
  const claimant = { app: app.name, stage };
  const other = await claimDatabase(tx, claimant);
  if (other) throw refusalOf(sharingProblem(other, claimant));
}

/**
 * Throws a DefinitionError if Onceward cannot run on this database, or would lose work there, and
 * claims one that has no owner. Any other error means that it is down or not migrated: ask again.
 */
export async function checkDatabase(pool: Pool, topology: Topology): Promise<void> {
  await checkVersions(pool);
  // One transaction, so that a process whose transport is refused leaves no stage behind.
  await inTransaction(pool, async (tx) => {
    await claimStage(tx, topology);
    const used = await claimTransport(tx, topology.transport);
    if (used !== topology.transport) throw refusalOf(transportProblem(used, topology.transport));
  });
}

async function refuseOtherOwner(db: Database, { app, stage, transport }: Topology): Promise<void> {
  const claimant = { app: app.name, stage };
  const other = await otherOwner(db, claimant);
  if (other) throw refusalOf(sharingProblem(other, claimant));
  const used = await transportOf(db);
  if (used && used !== transport) throw refusalOf(transportProblem(used, transport));
}

/** Throws as `checkDatabase` does, and claims nothing. For a start that may yet fail. */
export async function inspectDatabase(pool: Pool, topology: Topology): Promise<void> {
  await checkVersions(pool);
  await inTransaction(pool, (db) => refuseOtherOwner(db, topology));
}

/** Rethrows a refusal, and lets an outage pass. */
export function throwIfRefused(error: unknown): void {
  if (error instanceof DefinitionError) throw error;
}

/**
 * For a command. It also refuses another format. It claims nothing, since a mistyped stage must not become the owner, and it leaves
 * an outage for the command to report.
 */
export async function refuseOthersDatabase(pool: Pool, topology: Topology): Promise<void> {
  const format = await inTransaction(pool, compareFormat).catch(() => undefined);
  if (format === undefined) return;
  if (format === "older") throw refusalOf(OLDER_FORMAT);
  if (format === "newer") throw refusalOf(NEWER_FORMAT);
  await inTransaction(pool, (db) => refuseOtherOwner(db, topology)).catch(throwIfRefused);
}
