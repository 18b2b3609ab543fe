import { eq, sql } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { consumers } from "./schema.ts";
import { withReason } from "./values.ts";

export interface FleetState {
  readonly name: string;
  readonly pausedAt: Date | null;
  readonly pausedReason: string | null;
  readonly resumedAt: Date | null;
  readonly lastError: string | null;
  readonly lastErrorAt: Date | null;
  readonly breakerOpen: boolean;
  readonly breakerReason: string | null;
  readonly breakerOpenedAt: Date | null;
  /** Set while a process of its workers takes no job, so that one can run alone. */
  readonly isolatedSince: Date | null;
  /** The lock that its jobs wait for, in words. */
  readonly blockedBy: string | null;
}

export function fleetStates(db: Database): Promise<FleetState[]> {
  const { name, pausedAt, pausedReason, resumedAt, lastError, lastErrorAt, breakerReason, breakerOpenUntil } =
    consumers;
  const breakerOpen = sql<boolean>`coalesce(${breakerOpenUntil} > now(), false)`;
  const blockedBy = sql<
    string | null
  >`case when ${consumers.blockedUntil} > now() then ${consumers.blockedBy} end`;
  return db
    .select({
      name,
      pausedAt,
      pausedReason,
      resumedAt,
      lastError,
      lastErrorAt,
      breakerOpen,
      breakerReason,
      breakerOpenedAt: consumers.breakerOpenedAt,
      blockedBy,
      isolatedSince:
        sql`case when ${consumers.isolatedUntil} > now() then ${consumers.isolatedSince} end`.mapWith(
          consumers.isolatedSince,
        ),
    })
    .from(consumers);
}

/** Returns false if the consumer was paused already. That pause then has both reasons. */
export async function markPaused(tx: Database, name: string, pausedReason: string): Promise<boolean> {
  const pause = { pausedAt: sql`now()`, pausedReason };
  const changed = await tx
    .insert(consumers)
    .values({ name, ...pause })
    .onConflictDoUpdate({ target: consumers.name, set: pause, setWhere: sql`${consumers.pausedAt} is null` })
    .returning({ name: consumers.name });
  if (changed.length > 0) return true;
  await tx
    .update(consumers)
    .set({ pausedReason: withReason(pausedReason) })
    .where(eq(consumers.name, name));
  return false;
}

/** Returns false if the consumer was not paused. */
export async function markResumed(tx: Database, name: string): Promise<boolean> {
  const changed = await tx
    .update(consumers)
    .set({ pausedAt: null, pausedReason: null, resumedAt: sql`now()` })
    .where(sql`${consumers.name} = ${name} and ${consumers.pausedAt} is not null`)
    .returning({ name: consumers.name });
  return changed.length > 0;
}
