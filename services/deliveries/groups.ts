import { sql } from "drizzle-orm";
import type { Pool } from "pg";
import { type Database, runScript } from "../../db/connection.ts";
import { type Bound, prepared } from "../../db/prepared.ts";
import { deliveries } from "../../db/schema.ts";
import { jsonLiteral, literal } from "../../db/values.ts";
import { readLetter } from "./dead-letters.ts";
import { IS_PARKED } from "./rows.ts";

/** Gives a place in its group, in this order, to each event that has none and whose job is open. */
export async function joinGroups(
  pool: Pool,
  consumer: string,
  events: readonly { eventId: string; groupId: string | null; jobId: string }[],
): Promise<void> {
  const rows = events.map(({ eventId, groupId, jobId }) => ({ event: eventId, name: groupId, job: jobId }));
  await runScript(pool, [
    `select onceward.join_group(${literal(consumer)}, job, event, name)
    from json_to_recordset(${jsonLiteral(rows)}) as received(event uuid, name text, job uuid)`,
  ]);
}

const CLOSE_HEAD = prepared("select onceward.close_deliveries($1, $2, 'done', array[$3::uuid]) as follower");

/** Ends the delivery of a head whose job is done, and gives its follower. The transaction must hold the job's lock. */
export const closeHead = (consumer: string, jobId: string, eventId: string): Bound =>
  CLOSE_HEAD.with(consumer, jobId, eventId);

/** Takes a dead letter's event, which is being redriven, to the end of another group. The group that it leaves moves on. */
export async function moveToGroup(tx: Database, letterId: number, group: string): Promise<void> {
  const letter = await readLetter(tx, letterId);
  if (!letter) return;
  const { consumer, eventId, groupId: left } = letter;
  // In the order in which workers take these locks.
  await tx.execute(sql`
    select onceward.lock_group(${consumer}, name)
    from (select unnest(array[${left}, ${group}]::text[]) as name order by 1) sorted`);
  await tx.execute(sql`
    update ${deliveries} set group_id = ${group}, position = nextval('onceward.events_id_seq')
    where event_id = ${eventId} and consumer = ${consumer} and state <> 'closed'`);
  await tx.execute(sql`select onceward.move_group_on(${consumer}, ${left})`);
}

/** In a transaction with an older snapshot, dropping a group's head misses a follower that was parked meanwhile. */
export async function wakeNewHeads(tx: Database): Promise<void> {
  await tx.execute(sql`
    update ${deliveries} set state = 'time', due_at = now() where parked_id = any(array(
      select parked_id from ${deliveries}
      where ${IS_PARKED} and state = 'turn' and event_id = onceward.head_of_group(consumer, group_id)
      for update skip locked))`);
}
