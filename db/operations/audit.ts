import { and, desc, eq, gte, lt } from "drizzle-orm";
import type { Database } from "../connection.ts";
import { audit } from "../schema.ts";

export type AuditEntry = typeof audit.$inferSelect;

export interface AuditFilter {
  readonly consumer?: string;
  readonly since?: Date;
  /** Continues a list after the entry with this ID. */
  readonly after?: number;
}

export async function addAuditEntry(db: Database, entry: typeof audit.$inferInsert): Promise<void> {
  await db.insert(audit).values(entry);
}

export function auditEntries(db: Database, filter: AuditFilter, limit: number): Promise<AuditEntry[]> {
  const { consumer, since, after } = filter;
  return db
    .select()
    .from(audit)
    .where(
      and(
        consumer ? eq(audit.consumer, consumer) : undefined,
        since && gte(audit.at, since),
        after ? lt(audit.id, after) : undefined,
      ),
    )
    .orderBy(desc(audit.id))
    .limit(limit);
}
