import { inArray, isNotNull, sql } from "drizzle-orm";
import { bodyIdOf } from "../services/app/identity.ts";
import type { Database } from "./connection.ts";
import { deadLetters, openEvents, outbox, parked } from "./schema.ts";

/** Keeps a statement's bodies, of up to 255 KiB each, within reason. */
const EVENTS_A_STATEMENT = 200;

/**
 * Parks outbox events for one consumer, due now, so that no other consumer sees them. An ordered
 * consumer's events take their original places in their groups. Returns how many were parked.
 */
export async function replayEvents(
  db: Database,
  consumer: string,
  { ordered, eventIds }: { ordered: boolean; eventIds: string[] },
): Promise<number> {
  let count = 0;
  for (let start = 0; start < eventIds.length; start += EVENTS_A_STATEMENT) {
    const ids = eventIds.slice(start, start + EVENTS_A_STATEMENT);
    const events = await db.select().from(outbox).where(inArray(outbox.eventId, ids)).orderBy(outbox.id);
    if (events.length === 0) continue;
    const places = events.map(({ id, eventId, groupId }) => ({
      consumer,
      eventId,
      groupId: ordered ? groupId : null,
      position: id,
    }));
    const copies = events.map(({ eventId, groupId, body, createdAt }) => ({
      id: bodyIdOf(consumer, body),
      jobId: bodyIdOf(consumer, body),
      consumer,
      eventId,
      groupId: ordered ? groupId : null,
      messageId: `replay-${eventId}`,
      body,
      attributes: {},
      enqueuedAt: createdAt,
      waitsFor: "time" as const,
      dueAt: sql`now()`,
    }));
    // One statement, so that no event holds a place in its group without a message to fill it.
    const placed = db
      .$with("placed")
      .as(db.insert(openEvents).values(places).onConflictDoNothing().returning());
    const added = await db
      .with(placed)
      .insert(parked)
      .values(copies)
      .onConflictDoNothing()
      .returning({ id: parked.id });
    count += added.length;
  }
  return count;
}

/** For when the queues' contents are gone, as after a local restart: parks all that they still owed. */
export async function replayLost(db: Database): Promise<number> {
  await db.update(parked).set({ dueAt: sql`now()`, wakeId: null, wakes: 0 }).where(isNotNull(parked.wakeId));
  const { rows } = await db.execute<{ consumer: string; ordered: boolean; eventIds: string[] }>(sql`
    select consumer, bool_or(open.group_id is not null) as ordered, json_agg(event_id order by position) as "eventIds"
    from ${openEvents} open join ${outbox} event using (event_id)
    where event.published_at is not null
      and not exists (select from ${parked} p where (p.consumer, p.event_id) = (open.consumer, open.event_id))
      and not exists (select from ${deadLetters} d
        where (d.consumer, d.event_id) = (open.consumer, open.event_id) and d.resolved_at is null)
    group by consumer`);
  let count = 0;
  for (const lost of rows) count += await replayEvents(db, lost.consumer, lost);
  return count;
}
