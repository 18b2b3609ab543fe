import { and, desc, eq, isNull, or } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { addHistory } from "./jobs.ts";
import { type DeadLetter, deadLetters, history, type Job, type ParkedMessage, parked } from "./schema.ts";

export type Letter = Pick<
  DeadLetter,
  "eventId" | "groupId" | "messageId" | "body" | "attributes" | "enqueuedAt" | "source" | "receiveCount"
>;

/**
 * Call it with the job locked. A further copy of an event, or one that failed again after a
 * redrive, updates its dead letter instead of adding one.
 */
export async function addDeadLetter(tx: Database, job: Job, letter: Letter): Promise<void> {
  const { id: jobId, consumer, key } = job;
  const { eventId, groupId, messageId, body, attributes, enqueuedAt, source, receiveCount } = letter;
  const cause = job.cause ?? "already completed";
  const sameEvent = and(
    eq(deadLetters.jobId, jobId),
    eq(deadLetters.eventId, eventId),
    or(isNull(deadLetters.resolvedAt), eq(deadLetters.messageId, messageId)),
  );
  const updated = await tx
    .update(deadLetters)
    .set({ key, cause, redrivenAt: null, ...(source === "parked" && { body }) })
    .where(sameEvent)
    .returning({ id: deadLetters.id });
  if (updated.length === 0) {
    const copy = { eventId, groupId, messageId, body, attributes, enqueuedAt, source, receiveCount };
    await tx.insert(deadLetters).values({ ...copy, consumer, jobId, key, cause });
  }
  await addHistory(tx, [{ consumer, jobId, kind: "dead_lettered", messageId, reason: job.reason }]);
}

/** A parked message is in Postgres already, so it needs no trip through the DLQ. */
export async function deadLetterParked(tx: Database, job: Job, message: ParkedMessage): Promise<void> {
  const removed = await tx.delete(parked).where(eq(parked.id, message.id)).returning({ id: parked.id });
  if (removed.length > 0) await addDeadLetter(tx, job, { ...message, source: "parked", receiveCount: 0 });
}

/** The job that a worker recorded for this message, since only workers can work out a key. */
export async function jobOfMessage(
  db: Database,
  consumer: string,
  messageId: string,
): Promise<string | undefined> {
  const [entry] = await db
    .select({ jobId: history.jobId })
    .from(history)
    .where(and(eq(history.messageId, messageId), eq(history.consumer, consumer)))
    .orderBy(desc(history.id))
    .limit(1);
  return entry?.jobId;
}
