import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../db/connection.ts";
import type { Answer } from "../../db/pipeline.ts";
import { uuidArray } from "../../db/queryable.ts";
import { daysAgo, type Expired } from "../../db/retention.ts";
import { column, readRows } from "../../db/rows.ts";
import { deliveries, eventKeys, events, finishedJobs, openJobs } from "../../db/schema.ts";
import { forRows } from "../../db/statements.ts";
import { literal } from "../../db/values.ts";
import { type Envelope, readEnvelope } from "../app/envelope.ts";
import { bodyIdOf, decodeKey, encodeKey, jobIdOf } from "../app/identity.ts";
import type { Delivery } from "../jobs/inputs.ts";
import type { Work } from "../runtime/content.ts";
import type { Message } from "../transport/message.ts";
import type { DeadLetter } from "./dead-letters.ts";

// An event's key for a consumer is derived once, stored, and obeyed, whatever `key` gives later.
//
// `publish` stores it with the event, and its job's ID with the delivery. If the publisher could not
// tell it, or is another producer, the first worker stores it in `event_keys`. Either is kept for as
// long as history, so a late copy of a finished event is still a duplicate.
//
// A worker still derives the key, so an ordinary job needs no trip to read it. The statement that
// starts the job compares the two, and if they differ the worker begins again under the stored one.

/** SQS keeps a message for at most 14 days, in its queue and again in its DLQ. */
const LONGEST_DAYS_IN_SQS = 28;

/** As `onceward.settle_key` spells it. */
const ANY_CONTENT = "00000000-0000-0000-0000-000000000000";

/**
 * Tells apart two events to which another producer gave one ID. It leaves out what carried the event, which
 * differs between its copies. Two sends of a body with no ID and no time of its own are two events.
 */
export function contentIdOf(
  consumer: string,
  envelope: Envelope & { kind: "event" },
  { body, enqueuedAt }: Message,
  eventTime: Date = enqueuedAt,
): string {
  const time = envelope.type === undefined ? eventTime : envelope.time;
  try {
    return bodyIdOf(consumer, JSON.stringify([envelope.type, time, envelope.data.value]));
  } catch {
    // JSON.parse reads data that is nested too deeply to be written again.
    return bodyIdOf(consumer, JSON.stringify([time, body]));
  }
}

/** One statement, or none for no deliveries. It tries to lock their jobs. */
export function settleKeys(consumer: string, unsettled: readonly Delivery<Work>[]): string[] {
  const rows = unsettled.map(({ eventId, jobId, content, contentId }) => ({
    event: eventId,
    type: content.event.type,
    content: contentId,
    job: jobId,
    derived: encodeKey(content.key),
  }));
  // In one order, since a worker that derives another key waits for the stored one.
  rows.sort((a, b) => (a.event < b.event ? -1 : 1));
  return forRows(
    rows,
    "event uuid, type text, content uuid, job uuid, derived text",
    (given) =>
      `select job, onceward.settle_key(${literal(consumer)}, event, type, content, job, derived) as key from ${given}`,
  );
}

/** By the derived job's ID. A job that another transaction has is absent. */
export function readSettledKeys(result: Answer | undefined): Map<string, string> {
  const rows = readRows(result?.rows ?? [], { job: column.text, key: column.nullable(column.text) });
  return new Map(rows.flatMap(({ job, key }) => (key === null ? [] : [[job, decodeKey(key)]])));
}

export const underKey = (consumer: string, delivery: Delivery<Work>, key: string): Delivery<Work> => ({
  ...delivery,
  jobId: jobIdOf(consumer, key),
  content: { ...delivery.content, key },
});

/**
 * Only a person's correction of the event changes its key. A late copy of the old body obeys the new one.
 * `letter` is as it was before the correction.
 */
export async function replaceKey(
  tx: Database,
  letter: DeadLetter,
  key: string,
  ownSource: string,
): Promise<void> {
  const { consumer, eventId } = letter;
  // Another producer may reply under the ID of our event, and more than once.
  const isOwn = readEnvelope(letter.body).source === ownSource;
  const [jobId, stored] = [jobIdOf(consumer, key), encodeKey(key)];
  const ofEvent = sql`event_id = ${eventId} and consumer = ${consumer}`;
  await tx.execute(sql`
    update ${eventKeys} set job_id = ${jobId}, key = ${stored}
    where ${ofEvent} and job_id = ${letter.jobId}`);
  if (isOwn) {
    await tx.execute(sql`
      insert into ${eventKeys} (event_id, consumer, content_id, job_id, key)
      values (${eventId}, ${consumer}, ${ANY_CONTENT}, ${jobId}, ${stored})
      on conflict (event_id, consumer, content_id) do update set job_id = excluded.job_id, key = excluded.key`);
  }
  await tx.execute(sql`
    update ${deliveries} set keyed_job_id = ${jobId} where ${ofEvent} and (letter_id = ${letter.id} or ${isOwn})`);
}

/**
 * For a copy that this worker cannot use: the job that the event's stored key names, if that has ended.
 * The copy is then only a duplicate.
 */
export async function endedJobOf(
  db: Database,
  consumer: string,
  { eventId, message }: Delivery,
  envelope: Envelope & { kind: "event" },
  ownSource: string,
): Promise<string | undefined> {
  const isOwn = envelope.source === ownSource;
  const content = isOwn ? ANY_CONTENT : contentIdOf(consumer, envelope, message);
  const [stored] = await selectRows(
    db,
    sql`select coalesce(
      (select key from ${eventKeys} where event_id = ${eventId} and consumer = ${consumer} and content_id = ${content}),
      (select keys ->> ${consumer}::text from ${events} where event_id = ${eventId} and ${isOwn})) as key`,
    { key: column.nullable(column.text) },
  );
  if (!stored?.key) return undefined;
  const jobId = jobIdOf(consumer, decodeKey(stored.key));
  const ended = await selectRows(db, sql`select from ${finishedJobs} where id = ${jobId}`, {});
  return ended.length > 0 ? jobId : undefined;
}

export interface StoredKey {
  readonly consumer: string;
  readonly eventId: string;
  readonly key: string;
}

export async function storedKeys(db: Database, eventIds: readonly string[]): Promise<StoredKey[]> {
  if (eventIds.length === 0) return [];
  const rows = await selectRows(
    db,
    sql`select consumer, event_id as "eventId", key, true as outranks from ${eventKeys}
      where event_id = any(${uuidArray(eventIds)})
      union all select consumer, event_id, key, false from ${events}, jsonb_each_text(keys) as stored(consumer, key)
      where event_id = any(${uuidArray(eventIds)})
      order by outranks desc`,
    { consumer: column.text, eventId: column.text, key: column.text },
  );
  return rows.map((row) => ({ ...row, key: decodeKey(row.key) }));
}

export const storedKeyIn = (
  keys: readonly StoredKey[],
  consumer: string,
  eventId: string,
): string | undefined =>
  keys.find((stored) => stored.consumer === consumer && stored.eventId === eventId)?.key;

/** A key outlasts its event, its deliveries and its job's work. */
export const expiredKeys = (days: number): Expired => ({
  table: eventKeys,
  where: sql`created_at < ${daysAgo(Math.max(days, LONGEST_DAYS_IN_SQS))}
    and not exists (select from ${events} where event_id = old.event_id)
    and not exists (select from ${deliveries} where event_id = old.event_id)
    and not exists (select from ${openJobs} where id = old.job_id)`,
});
