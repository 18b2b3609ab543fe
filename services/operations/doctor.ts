import { withDatabase } from "../../db/connection.ts";
import { pendingMigrations } from "../../db/migrate.ts";
import { serverSettings } from "../../db/operations/server.ts";
import type { Context } from "./context.ts";
import { type Finding, problem, queueFindings } from "./doctor-queues.ts";
import { explain } from "./explain.ts";
import { supervisorSeen } from "./status.ts";
import { counted } from "./words.ts";

const WITHOUT_SUPERVISOR: Finding = {
  level: "note",
  subject: "supervisor",
  text: "The app runs without one. Published events stay in the outbox, dead letters stay in the SQS DLQ until they expire, long waits spend receives instead of being parked, nothing is pruned, and there is no console, redrive or replay.",
  fix: "Redrive with SQS's own DLQ redrive, or remove supervisor: false and run `onceward supervisor`.",
};

async function* databaseFindings(context: Context): AsyncIterable<Finding> {
  const { app } = context.topology;
  const subject = "database";
  try {
    const server = await withDatabase(context.pool, serverSettings);
    if (server.readOnly === "on") {
      yield problem(subject, "It is read-only, so no job can commit.", "Connect to the primary.");
    }
    for (const [name, value] of Object.entries({
      fsync: server.fsync,
      synchronous_commit: server.synchronousCommit,
    })) {
      const text = `${name} is off, so a crash can lose a commit whose message is already deleted.`;
      if (value === "off") yield problem(subject, text, `Set ${name} to on.`);
    }
    const pending = await pendingMigrations(app, context.pool);
    for (const { owner, count } of pending) {
      yield problem(
        subject,
        `It lacks ${counted(count, "migration")} of ${owner}.`,
        "Run `onceward migrate`.",
      );
    }
    if (pending.length === 0 && (await supervisorSeen(context)) === false) {
      const text = "None was seen in the last minute, so nothing is published, woken or collected.";
      yield problem("supervisor", text, "Run `onceward supervisor`, or set supervisor: false in the app.");
    }
  } catch (error) {
    yield problem(subject, `It cannot be read: ${explain(error)}`, "Check DATABASE_URL and the network.");
  }
}

/** Reads the queues' attributes and the database, changes nothing, and reports what would break a guarantee. */
export async function diagnose(context: Context): Promise<Finding[]> {
  const supervised = context.topology.app.supervisor !== false;
  const checks = context.topology.consumers.map((plan) => queueFindings(context.aws, plan, supervised));
  const collect = async (check: AsyncIterable<Finding>): Promise<Finding[]> => {
    const findings = [];
    for await (const finding of check) findings.push(finding);
    return findings;
  };
  const findings = await Promise.all([...checks, databaseFindings(context)].map(collect));
  return [...findings.flat(), ...(supervised ? [] : [WITHOUT_SUPERVISOR])];
}
