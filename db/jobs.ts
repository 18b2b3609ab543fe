import { and, eq, getTableColumns, sql } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { type HistoryKind, history, type Job, jobs, type ResolvedState } from "./schema.ts";

// Whoever changes a job first takes its advisory lock. A row lock would not do: the first attempt
// of a job in the database inserts its row uncommitted, where nobody else can see it.

async function readJob(tx: Database, id: string): Promise<Job | undefined> {
  const [job] = await tx.select().from(jobs).where(eq(jobs.id, id));
  return job;
}

export interface LockedJob {
  readonly job: Job | undefined;
  /** The database's time, on which leases and waits are reckoned. */
  readonly now: Date;
}

const CLOCK = sql`extract(epoch from clock_timestamp())::float8 * 1000`;

export async function lockJobNow(tx: Database, id: string): Promise<LockedJob> {
  const { rows } = await tx.execute<{ now: number }>(
    sql`select ${CLOCK} as now from pg_advisory_xact_lock(uuid_hash_extended(${id}, 0))`,
  );
  return { job: await readJob(tx, id), now: new Date(Number(rows[0]?.now)) };
}

export const lockJob = async (tx: Database, id: string): Promise<Job | undefined> =>
  (await lockJobNow(tx, id)).job;

/** Undefined if another transaction has the job, which may be for as long as a handler runs. */
export async function tryLockJob(tx: Database, id: string): Promise<LockedJob | undefined> {
  const { rows } = await tx.execute<{ now: number }>(
    sql`select ${CLOCK} as now where pg_try_advisory_xact_lock(uuid_hash_extended(${id}, 0))`,
  );
  return rows[0] && { job: await readJob(tx, id), now: new Date(rows[0].now) };
}

/** A job that has not run yet. */
export function blankJob(
  identity: Pick<Job, "id" | "consumer" | "key" | "groupId" | "eventId" | "messageId">,
  now: Date,
): Job {
  const empty = Object.fromEntries(Object.keys(getTableColumns(jobs)).map((column) => [column, null]));
  const start = { state: "waiting", attempts: 0, fence: 0, ranAlone: false, createdAt: now, updatedAt: now };
  return { ...empty, ...identity, ...start } as Job;
}

export async function saveJob(tx: Database, job: Job): Promise<void> {
  const row = { ...job, updatedAt: sql`clock_timestamp()` };
  await tx.insert(jobs).values(row).onConflictDoUpdate({ target: jobs.id, set: row });
}

/**
 * Resolves the job, unless it is resolved already, and with it its open events, parked copies and
 * dead letters. Returns the parked message whose turn has now come, if there is one.
 */
export async function finishJob(
  tx: Database,
  id: string,
  state: ResolvedState,
  eventId: string | null = null,
): Promise<string | undefined> {
  const { rows } = await tx.execute<{ next: string | null }>(
    sql`select onceward.finish_job(${id}, ${state}, null, ${eventId}) as next`,
  );
  return rows[0]?.next ?? undefined;
}

export type HistoryEntry = Omit<typeof history.$inferInsert, "at">;

export async function addHistory(tx: Database, entries: HistoryEntry[]): Promise<void> {
  if (entries.length > 0) await tx.insert(history).values(entries);
}

export const countInterruptions = async (tx: Database, jobId: string): Promise<number> =>
  tx.$count(history, and(eq(history.jobId, jobId), eq(history.kind, "interrupted")));

/** Adds the entry unless this message has one of its kind: a message on its way to the DLQ comes by many times. */
export async function addHistoryOnce(
  tx: Database,
  entry: HistoryEntry & { kind: HistoryKind; messageId: string },
): Promise<boolean> {
  const same = and(
    eq(history.jobId, entry.jobId),
    eq(history.messageId, entry.messageId),
    eq(history.kind, entry.kind),
  );
  if ((await tx.$count(history, same)) > 0) return false;
  await addHistory(tx, [entry]);
  return true;
}
