import { and, asc, eq, sql } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { jobs, openEvents, outbox } from "./schema.ts";

/**
 * Gives a place in its group to each event that has none and whose job is open. One of our own,
 * from a publisher that did not know this consumer yet, keeps its number. Others go to the end, in
 * this order. The conflict clause covers a consumer that became ordered after the event was published.
 */
export async function joinGroups(
  db: Database,
  consumer: string,
  events: { eventId: string; groupId: string | null; jobId: string }[],
): Promise<void> {
  const distinct = JSON.stringify(
    [...new Map(events.map((event) => [event.eventId, event])).values()],
    ["eventId", "groupId", "jobId"],
  );
  await db.execute(sql`
    insert into ${openEvents} as open (consumer, event_id, group_id, position)
    select ${consumer}, "eventId", "groupId",
      coalesce((select id from ${outbox} where event_id = "eventId"), nextval('onceward.outbox_id_seq'))
    from json_to_recordset(${distinct}) as received("eventId" uuid, "groupId" text, "jobId" uuid)
    where "groupId" is not null and (select resolved_at from ${jobs} where id = "jobId") is null
    on conflict (consumer, event_id) do update set group_id = excluded.group_id where open.group_id is null`);
}

/** Undefined unless the consumer still owes this event a result. */
export async function findOpenEvent(
  db: Database,
  consumer: string,
  eventId: string,
): Promise<{ groupId: string | null; isOurs: boolean } | undefined> {
  const [open] = await db
    .select({
      groupId: openEvents.groupId,
      isOurs: sql<boolean>`exists (select from ${outbox} where event_id = ${eventId})`,
    })
    .from(openEvents)
    .where(and(eq(openEvents.consumer, consumer), eq(openEvents.eventId, eventId)));
  return open;
}

/**
 * Holds the group's lock until commit, as `finish_job` does. So a follower that is parked in this
 * transaction is either seen by the finishing head, or sees that the head has finished.
 */
export async function isHead(
  tx: Database,
  consumer: string,
  groupId: string,
  eventId: string,
): Promise<boolean> {
  await tx.execute(sql`select onceward.lock_group(${consumer}, ${groupId})`);
  const [head] = await tx
    .select({ eventId: openEvents.eventId })
    .from(openEvents)
    .where(and(eq(openEvents.consumer, consumer), eq(openEvents.groupId, groupId)))
    .orderBy(asc(openEvents.position))
    .limit(1);
  return head?.eventId === eventId;
}
