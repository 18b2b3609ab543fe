import { and, desc, eq, gte, inArray, isNull, sql } from "drizzle-orm";
import type { Database } from "../connection.ts";
import { history, type Job, jobs, type ParkedMessage, parked } from "../schema.ts";

export type HistoryEntry = typeof history.$inferSelect;

export const outcomeIsUnknown = sql<boolean>`(${jobs.unknownAt} is not null or ${jobs.state} in ('unknown', 'held'))`;

export const blocksGroup = sql<boolean>`(${jobs.groupId} is not null and ${jobs.state} in ('exhausted', 'invalid', 'held'))`;

export function selectJobs(db: Database, ids: readonly string[]): Promise<Job[]> {
  return db.select().from(jobs).where(inArray(jobs.id, ids)).orderBy(jobs.createdAt);
}

/** Oldest first. */
export function unknownJobs(db: Database, consumers: readonly string[], limit: number): Promise<Job[]> {
  return db
    .select()
    .from(jobs)
    .where(and(isNull(jobs.resolvedAt), inArray(jobs.consumer, consumers), outcomeIsUnknown))
    .orderBy(jobs.unknownAt, jobs.id)
    .limit(limit);
}

/** The latest entries, oldest first. */
export async function historyOf(db: Database, jobId: string, limit: number): Promise<HistoryEntry[]> {
  const latest = db.select().from(history).where(eq(history.jobId, jobId));
  return (await latest.orderBy(desc(history.id)).limit(limit)).reverse();
}

/** Failures of these jobs since each one's last redrive. */
export function failuresSinceRedrive(db: Database, jobIds: readonly string[]): Promise<HistoryEntry[]> {
  const lastRedrive = sql`(select max(redrive.id) from ${history} redrive
    where redrive.job_id = ${history}.job_id and redrive.kind = 'redriven')`;
  return db
    .select()
    .from(history)
    .where(
      and(
        inArray(history.jobId, jobIds),
        inArray(history.kind, ["failed", "crashed", "dead_lettered", "held"]),
        gte(history.id, lastRedrive),
      ),
    )
    .orderBy(history.id);
}

export type Parking = Pick<
  ParkedMessage,
  "jobId" | "consumer" | "groupId" | "waitsFor" | "dueAt" | "parkedAt"
>;

export function parkingOf(db: Database, jobIds: readonly string[]): Promise<Parking[]> {
  const { jobId, consumer, groupId, waitsFor, dueAt, parkedAt } = parked;
  return db
    .selectDistinctOn([jobId], { jobId, consumer, groupId, waitsFor, dueAt, parkedAt })
    .from(parked)
    .where(inArray(jobId, jobIds));
}

export async function dropParkedCopies(tx: Database, consumer: string, eventId: string): Promise<void> {
  await tx.delete(parked).where(and(eq(parked.consumer, consumer), eq(parked.eventId, eventId)));
}

export async function unresolvedInGroup(db: Database, groupId: string, limit: number): Promise<string[]> {
  const inGroup = and(isNull(jobs.resolvedAt), eq(jobs.groupId, groupId));
  return (await db.select({ id: jobs.id }).from(jobs).where(inGroup).limit(limit)).map((job) => job.id);
}
