import { sql } from "drizzle-orm";
import { TRANSPORTS, type TransportName } from "../services/app/topology.ts";
import { type Database, selectRows } from "./connection.ts";
import { column } from "./rows.ts";
import { ERASED, events, outbox } from "./schema.ts";
import { owner } from "./tables/ownership.ts";

/**
 * Undefined for a database that no process has used. One that was used before transports were recorded has SQS.
 * A cancel or an erasure makes a job with no process running, so those say nothing.
 */
export async function transportOf(db: Database): Promise<TransportName | undefined> {
  const [row] = await selectRows(
    db,
    sql`select coalesce((select transport from ${owner}), case
      when exists (select from onceward.jobs where ended_by is distinct from 'cancel' and cause is distinct from ${ERASED}) then 'sqs'
      when exists (select from ${events} event where not exists (select from ${outbox} where id = event.id)) then 'sqs'
      end) as transport`,
    { transport: column.nullable(column.oneOf(TRANSPORTS)) },
  );
  return row?.transport ?? undefined;
}

/** Records the transport of a database that has an owner and no other transport. Returns the one that it has. */
export async function claimTransport(db: Database, wanted: TransportName): Promise<TransportName> {
  const used = (await transportOf(db)) ?? wanted;
  if (used !== wanted) return used;
  await db.execute(sql`update ${owner} set transport = ${wanted} where transport is null`);
  // Another claimant may have been quicker.
  return (await transportOf(db)) ?? wanted;
}

/** Whether a process has recorded its stage and transport. */
export async function isClaimed(db: Database): Promise<boolean> {
  const statement = sql`select from ${owner} where stage is not null and transport is not null`;
  return (await selectRows(db, statement, {})).length > 0;
}

export async function recordTransport(db: Database, transport: TransportName): Promise<void> {
  await db.update(owner).set({ transport });
}

export async function recordSubscribers(db: Database, subscribers: object): Promise<void> {
  const value = sql`${JSON.stringify(subscribers)}::text::jsonb`;
  await db.execute(
    sql`update ${owner} set subscribers = ${value} where subscribers is distinct from ${value}`,
  );
}

export const transportProblem = (
  used: TransportName,
  wanted: TransportName,
): { text: string; fix: string } => ({
  text: `Its transport is "${used}", and this process has "${wanted}". Neither would see the other's work.`,
  fix: `Pass transport: "${used}", or set ONCEWARD_TRANSPORT=${used}. To change it, stop the stage and run \`onceward move-transport ${wanted}\`.`,
});
