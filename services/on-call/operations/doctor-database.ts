import { inTransaction } from "../../../db/connection.ts";
import { unappliedMigrations } from "../../../db/migrate.ts";
import { otherOwner, sharingProblem } from "../../../db/ownership.ts";
import { versionObstacle } from "../../../db/requirements.ts";
import { type ServerFacts, serverFacts } from "../../../db/server.ts";
import { isAccessRefused } from "../../../db/sessions.ts";
import { explain } from "../../runtime/explain.ts";
import { type Finding, note, problem } from "../../runtime/findings.ts";
import { counted } from "../../runtime/quantities.ts";
import type { Context } from "./context.ts";
import { CHECK_LOGIN } from "./database-down.ts";
import { supervisorSeen } from "./status.ts";
import { strandedWork } from "./stranded.ts";

const SUBJECT = "database";

function* durabilityFindings(server: ServerFacts): Iterable<Finding> {
  if (!server.fsync && server.isNeon) {
    const text = "fsync is off, as always on Neon, where a commit waits for its safekeepers instead.";
    yield note(SUBJECT, text, "Nothing needs to change.");
  } else if (!server.fsync) {
    const text = "fsync is off, so a crash can lose a commit whose message is already deleted.";
    yield problem(SUBJECT, text, "Set fsync to on.");
  }
  if (!server.synchronousCommit) {
    const text =
      "synchronous_commit is off, so a crash can undo an app's transaction after its event was sent.";
    yield problem(SUBJECT, text, "Set synchronous_commit to on.");
  }
  if (server.unlogged) {
    const text = `A crash or a failover empties these unlogged tables: ${server.unlogged}.`;
    yield problem(SUBJECT, text, "Run ALTER TABLE … SET LOGGED on each.");
  }
  if (server.fsync && !server.fullPageWrites) {
    const text = "full_page_writes is off, so a crash can corrupt a page unless the storage writes it whole.";
    yield note(SUBJECT, text, "Set full_page_writes to on, unless this is Aurora, ZFS or the like.");
  }
  if (server.onlyAsynchronousStandbys) {
    const text =
      "No commit waits for a replica, so promoting one can lose commits whose messages are already deleted.";
    yield note(SUBJECT, text, "Fail over only to a synchronous standby, such as RDS Multi-AZ.");
  }
}

function* usabilityFindings(server: ServerFacts): Iterable<Finding> {
  if (server.readOnly)
    yield problem(SUBJECT, "It is read-only, so no job can commit.", "Connect to the primary.");
  if (server.encoding !== "UTF8") {
    const text = `Its encoding is ${server.encoding}, so a message with other characters may not be published, parked or kept as a dead letter.`;
    yield problem(SUBJECT, text, "Restore a dump into a database that was created with ENCODING 'UTF8'.");
  }
  if (server.forbidden) {
    const text = `This role cannot both read and write these tables of the schema onceward: ${server.forbidden}.`;
    yield note(
      SUBJECT,
      text,
      "If the app uses this role, grant it SELECT, INSERT, UPDATE and DELETE on them.",
    );
  }
  if (server.rowSecured) {
    const text = `Row-level security may hide job keys and events in these tables: ${server.rowSecured}.`;
    yield problem(SUBJECT, text, "Disable it on the tables of the schema onceward.");
  }
  if (server.invalidIndexes) {
    const text = `These indexes are being built, or their build was cut off: ${server.invalidIndexes}.`;
    yield problem(
      SUBJECT,
      text,
      "Run `onceward migrate`, and REINDEX INDEX CONCURRENTLY for any that is left.",
    );
  }
  if (!server.autovacuum) {
    const text = "autovacuum is off, so the tables of open work get slower with each event.";
    yield note(SUBJECT, text, "Set autovacuum to on.");
  }
}

async function* examine(context: Context): AsyncIterable<Finding> {
  const { pool, topology } = context;
  const obstacle = await versionObstacle(pool);
  if (obstacle) yield problem(SUBJECT, obstacle.text, obstacle.fix);
  const server = await inTransaction(pool, serverFacts);
  yield* usabilityFindings(server);
  yield* durabilityFindings(server);

  const unapplied = await unappliedMigrations(topology.app, pool);
  const claimant = { app: topology.app.name, stage: topology.stage };
  const hasTables = unapplied.every(({ owner }) => owner !== "onceward");
  const other = hasTables && (await inTransaction(pool, (db) => otherOwner(db, claimant)));
  if (other) {
    const { text, fix } = sharingProblem(other, claimant);
    yield problem(SUBJECT, text, fix);
    return;
  }
  for (const { owner, names } of unapplied) {
    const text = `It lacks ${counted(names.length, "migration")} of ${owner}: ${names.join(", ")}.`;
    yield problem(SUBJECT, text, "Run `onceward migrate`.");
  }
  if (hasTables) yield* await strandedWork(pool, topology);
  if (unapplied.length === 0 && (await supervisorSeen(context)) === false) {
    const text = "None was seen in the last minute, so nothing is published, woken or collected.";
    yield problem("supervisor", text, "Run `onceward supervisor`, or set supervisor: false in the app.");
  }
}

export async function* databaseFindings(context: Context): AsyncIterable<Finding> {
  try {
    yield* examine(context);
  } catch (error) {
    const fix = isAccessRefused(error) ? CHECK_LOGIN : "Check DATABASE_URL and the network.";
    yield problem(SUBJECT, `It cannot be read: ${explain(error)}`, fix);
  }
}
