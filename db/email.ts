import { and, eq, inArray } from "drizzle-orm";
import type { NodePgQueryResultHKT } from "drizzle-orm/node-postgres";
import type { PgDatabase } from "drizzle-orm/pg-core";
import { emailEvents, suppressedAddresses } from "./schema.ts";

type Database = Pick<PgDatabase<NodePgQueryResultHKT>, "select" | "insert">;
export type EmailEventRow = typeof emailEvents.$inferInsert;
export type Suppression = typeof suppressedAddresses.$inferInsert;

/** Each of these follows only an email that SES accepted. */
const PROOF_OF_SENDING = ["Send", "Delivery", "DeliveryDelay", "Bounce", "Complaint"];

/** SES's ID for an email of this job, if SES has reported one. */
export async function findSentEmail(db: Database, jobId: string): Promise<string | undefined> {
  const [row] = await db
    .select({ id: emailEvents.sesMessageId })
    .from(emailEvents)
    .where(and(eq(emailEvents.jobId, jobId), inArray(emailEvents.type, PROOF_OF_SENDING)))
    .limit(1);
  return row?.id;
}

export async function addEmailEvents(db: Database, rows: EmailEventRow[]): Promise<void> {
  if (rows.length > 0) await db.insert(emailEvents).values(rows).onConflictDoNothing();
}

export async function findSuppression(
  db: Database,
  address: string,
): Promise<Suppression["reason"] | undefined> {
  const [row] = await db
    .select({ reason: suppressedAddresses.reason })
    .from(suppressedAddresses)
    .where(eq(suppressedAddresses.address, address.toLowerCase()));
  return row?.reason;
}

export async function suppressAddresses(db: Database, suppressions: Suppression[]): Promise<void> {
  const rows = suppressions
    .map(({ address, reason }) => ({ address: address.toLowerCase(), reason }))
    // In one order, so that two batches with the same addresses cannot deadlock.
    .sort((a, b) => a.address.localeCompare(b.address));
  if (rows.length > 0) await db.insert(suppressedAddresses).values(rows).onConflictDoNothing();
}
