import { and, eq, inArray, isNotNull, isNull, lte, ne, notInArray, sql } from "drizzle-orm";
import { bodyIdOf } from "../services/app/identity.ts";
import type { Database } from "./connection.ts";
import { lockJob } from "./jobs.ts";
import { consumers, deadLetters, history, jobs, type ParkedMessage, parked } from "./schema.ts";
import { secondsFromNow, storable } from "./values.ts";

export type Parking = Omit<ParkedMessage, "dueAt" | "wakeId" | "wakes" | "lostWakes" | "parkedAt">;

type Copy = Pick<Parking, "body" | "attributes" | "enqueuedAt">;

export function storedCopyOf(
  consumer: string,
  { id, body, attributes, enqueuedAt }: Copy & { id: string },
): Copy & Pick<Parking, "id" | "consumer" | "messageId"> {
  return {
    id: bodyIdOf(consumer, body),
    consumer,
    messageId: id,
    body: storable(body),
    attributes,
    enqueuedAt,
  };
}

/** Stores the message, or reschedules its stored copy. With no due time, only another change wakes it. */
export async function park(tx: Database, message: Parking, dueInSeconds: number | null): Promise<void> {
  const dueAt = dueInSeconds === null ? null : secondsFromNow(dueInSeconds);
  const { jobId, groupId, waitsFor } = message;
  const schedule = { jobId, groupId, waitsFor, dueAt, wakeId: null, wakes: 0, lostWakes: 0 };
  await tx
    .insert(parked)
    .values({ ...message, ...schedule })
    .onConflictDoUpdate({ target: parked.id, set: schedule });
}

export async function findParked(
  db: Database,
  consumer: string,
  id: string,
): Promise<ParkedMessage | undefined> {
  const [message] = await db
    .select()
    .from(parked)
    .where(and(eq(parked.id, id), eq(parked.consumer, consumer)));
  return message;
}

/** Makes the job's parked messages due now, except any that wait behind another event. */
export async function wakeJob(tx: Database, jobId: string): Promise<void> {
  await tx
    .update(parked)
    .set({ waitsFor: "time", dueAt: sql`now()`, wakeId: null, wakes: 0 })
    .where(and(eq(parked.jobId, jobId), ne(parked.waitsFor, "turn")));
}

/**
 * Hands a parked message to the job that its body now names: its key could not be read before, or
 * the body was corrected. Refuses, with false, if the earlier job may have had an effect, or if a
 * person gave it up.
 */
export async function moveToJob(tx: Database, message: ParkedMessage, jobId: string): Promise<boolean> {
  const from = message.jobId;
  const earlier = await lockJob(tx, from);
  if (earlier && (earlier.unknownAt || earlier.result !== null || earlier.state === "running")) return false;
  if (earlier?.state === "skipped" || earlier?.state === "discarded") return false;
  await tx.update(parked).set({ jobId }).where(eq(parked.id, message.id));
  await tx
    .update(deadLetters)
    .set({ jobId })
    .where(and(eq(deadLetters.jobId, from), eq(deadLetters.eventId, message.eventId)));
  if (!earlier || earlier.resolvedAt) return true;
  const stillUsed =
    (await tx.$count(parked, eq(parked.jobId, from))) +
    (await tx.$count(deadLetters, and(eq(deadLetters.jobId, from), isNull(deadLetters.resolvedAt))));
  if (stillUsed > 0) return true;
  // The earlier key never had an effect, so a later event with that key must be free to run.
  await tx.update(history).set({ jobId }).where(eq(history.jobId, from));
  await tx.delete(jobs).where(eq(jobs.id, from));
  return true;
}

/** Longer than a call to SQS, so a supervisor that dies before it sends delays the wake by this much. */
const SENDING_SECONDS = 8;

/** Takes due messages to send wake messages for. Any number of supervisors may do so at once. */
export function takeDue(
  db: Database,
  names: string[],
  limit: number,
): Promise<Pick<ParkedMessage, "id" | "consumer" | "wakeId">[]> {
  const paused = db.select({ name: consumers.name }).from(consumers).where(isNotNull(consumers.pausedAt));
  const due = db
    .select({ id: parked.id })
    .from(parked)
    .where(
      and(
        lte(parked.dueAt, sql`now()`),
        inArray(parked.consumer, names),
        notInArray(parked.consumer, paused),
      ),
    )
    .orderBy(parked.dueAt)
    .limit(limit)
    .for("update", { skipLocked: true });
  return db
    .update(parked)
    .set({ dueAt: secondsFromNow(SENDING_SECONDS), wakeId: sql`gen_random_uuid()` })
    .where(sql`${parked.id} = any(array(${due}))`)
    .returning({ id: parked.id, consumer: parked.consumer, wakeId: parked.wakeId });
}

/**
 * Schedules the next wake message, in case this one is lost. The wait doubles from a minute to 17
 * hours, so that a backlog or a pause does not fill the queue with them.
 */
export async function noteWakesSent(
  db: Database,
  sent: Pick<ParkedMessage, "id" | "wakeId">[],
): Promise<void> {
  if (sent.length === 0) return;
  await db.execute(sql`
    update ${parked} set wakes = wakes + 1, due_at = now() + interval '1 minute' * 2 ^ least(wakes, 10)
    where id = any(array(
      select message.id from ${parked} message
      join json_to_recordset(${JSON.stringify(sent)}) as sent(id uuid, "wakeId" uuid)
        on sent.id = message.id and sent."wakeId" = message.wake_id
      for update of message skip locked))`);
}

/** A wake message reached the DLQ. If the row still waits for one, another is due now. */
export async function noteWakeLost(tx: Database, message: ParkedMessage): Promise<void> {
  await tx
    .update(parked)
    .set({ lostWakes: message.lostWakes + 1, dueAt: sql`now()`, wakeId: null })
    .where(eq(parked.id, message.id));
}
