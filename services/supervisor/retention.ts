import { withDatabase } from "../../db/connection.ts";
import { expiredRows, prune } from "../../db/retention.ts";
import type { Surroundings } from "./surroundings.ts";

/** Small, so that no delete holds locks or writes WAL for long. */
const ROWS_A_DELETE = 1000;
const BUSY_MS = 100;
const IDLE_MS = 60_000;

export async function pruneExpired({ topology, pool }: Surroundings): Promise<number> {
  const keyDays = topology.consumers
    .map(({ name, settings }) => ({ consumer: name, days: settings.keyRetentionDays }))
    .filter(({ days }) => Number.isFinite(days));
  let isBehind = false;
  for (const expired of expiredRows(topology.historyRetentionDays, keyDays)) {
    const count = await withDatabase(pool, (db) => prune(db, expired, ROWS_A_DELETE));
    isBehind ||= count === ROWS_A_DELETE;
  }
  return isBehind ? BUSY_MS : IDLE_MS;
}
