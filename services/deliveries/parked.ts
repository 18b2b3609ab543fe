import { sql } from "drizzle-orm";
import type { Pool } from "pg";
import { type Database, runScript, selectRows, WITHOUT_DISK } from "../../db/connection.ts";
import type { Answer } from "../../db/pipeline.ts";
import { type Bound, prepared } from "../../db/prepared.ts";
import { jsonParameter } from "../../db/queryable.ts";
import { column, type RowOf, readRows } from "../../db/rows.ts";
import { arrayText, jsonLiteral, literal } from "../../db/values.ts";
import { WAITS } from "./states.ts";

const { text, number, date, json, nullable, oneOf } = column;

const COLUMNS = {
  id: text,
  jobId: text,
  eventId: text,
  groupId: nullable(text),
  messageId: text,
  body: text,
  attributes: json<Record<string, unknown>>(),
  enqueuedAt: date,
  waitsFor: oneOf(WAITS),
  wakeId: nullable(text),
  lostWakes: number,
  parkedAt: date,
};

export type ParkedCopy = Readonly<RowOf<typeof COLUMNS>>;

const SELECTION = `parked_id as id, job_id as "jobId", event_id as "eventId", group_id as "groupId",
  message_id as "messageId", onceward.message_of(body, event_id) as body, attributes, enqueued_at as "enqueuedAt",
  state as "waitsFor", wake_id as "wakeId", lost_wakes as "lostWakes", parked_at as "parkedAt"`;

const READ_PARKED = prepared(`select ${SELECTION} from onceward.read_parked($1, $2)`);

const selectParked = (consumer: string, ids: readonly string[]): Bound =>
  READ_PARKED.with(consumer, arrayText(ids));

const copiesIn = ([result]: Answer[]): ParkedCopy[] => readRows(result?.rows ?? [], COLUMNS);

/** In the order of `ids`, and in one round trip. Undefined for a message that is parked no more. */
export async function readParked(
  pool: Pool,
  consumer: string,
  ids: readonly string[],
): Promise<(ParkedCopy | undefined)[]> {
  const copies = copiesIn(await runScript(pool, [selectParked(consumer, ids)]));
  return ids.map((id) => copies.find((copy) => copy.id === id));
}

export async function findParked(
  tx: Database,
  consumer: string,
  id: string,
): Promise<ParkedCopy | undefined> {
  return copiesIn(await tx.connection.script([selectParked(consumer, [id])]))[0];
}

/** If the worker dies before it starts the job, the supervisor sends a wake message after this long. */
const CALL_SECONDS = 10;

/** For each of `tenants`, in one round trip: the first message in its line, if the tenant seems to have room. */
export async function callNextInLines(
  pool: Pool,
  consumer: string,
  concurrency: number,
  tenants: readonly string[],
): Promise<(ParkedCopy | undefined)[]> {
  const callOf = (tenant: string): string =>
    `select ${SELECTION} from onceward.call_next_in_line(${literal(consumer)}, ${literal(tenant)}, ${concurrency}, ${CALL_SECONDS})`;
  // A call that is lost in a crash of the server is only made again, so this commit need not wait for the disk.
  const results = await runScript(pool, [WITHOUT_DISK, ...tenants.map(callOf)]);
  return results.slice(1).map((result) => copiesIn([result])[0]);
}

export type UnreadCopy = Pick<ParkedCopy, "id" | "eventId" | "messageId" | "body" | "enqueuedAt"> & {
  readonly groupId?: string | null;
  readonly tenant?: string | null;
  /** Until it is due. */
  readonly seconds?: number;
};

/** Parks messages that no worker has read yet, by default due now. One that is parked already keeps its wait. Returns how many did not. */
export async function parkUnread(
  tx: Database,
  consumer: string,
  copies: readonly UnreadCopy[],
): Promise<number> {
  if (copies.length === 0) return 0;
  const rows = copies.map(({ id, eventId, groupId, tenant, messageId, body, enqueuedAt, seconds = 0 }) => ({
    consumer,
    event_id: eventId,
    parked_id: id,
    job_id: id,
    group_id: groupId,
    tenant,
    message_id: messageId,
    body,
    attributes: "{}",
    enqueued_at: enqueuedAt,
    state: "time",
    seconds,
  }));
  const statement = sql`select onceward.park_messages(${jsonParameter(rows)}, true) as count`;
  return (await selectRows(tx, statement, { count: number }))[0]?.count ?? 0;
}

/** An event of a type that its consumer does not take waits this long for a worker that does. */
export const UNKNOWN_TYPE_SECONDS = 86_400;

/**
 * Makes messages due that waited for a worker which knows these events, in their version or a later
 * one. Those of any other type are due once they have waited long enough to become dead letters.
 */
export async function wakeReadable(
  pool: Pool,
  consumer: string,
  events: readonly { type: string; version: number }[],
  limit: number,
): Promise<void> {
  const known = jsonLiteral(events.map(({ type, version }) => ({ type, version })));
  const waiting = (condition: string): string => `select parked_id from onceward.deliveries
    where state = 'newer_worker' and consumer = ${literal(consumer)} and ${condition}
    limit ${limit} for update skip locked`;
  await runScript(pool, [
    `update onceward.deliveries set state = 'time', due_at = now() where parked_id = any(array(
      select parked_id from json_to_recordset(${known}) as known(type text, version float8),
        lateral (${waiting("needs_type = known.type and needs_version <= known.version")}) readable
    ) || array(${waiting(
      `needs_type <> all(array[${events.map(({ type }) => literal(type))}])
      and parked_at < now() - make_interval(secs => ${UNKNOWN_TYPE_SECONDS})`,
    )}))`,
  ]);
}
