import type { Queryable } from "../../db/queryable.ts";
import { TEXT_ONLY } from "../../db/rows.ts";
import { decodeKey, jobIdOf } from "../app/identity.ts";
import { type OutgoingEvent, partsOf, type Route } from "../app/outgoing.ts";

// The transaction may be the app's, on any driver. So these take only text, and select only text.
const INSERT = "select onceward.insert_events($1, $2, $3, $4) as added";
const LOCK_AND_INSERT = `with locked as materialized (
  select onceward.lock_outbox_groups(array(select json_array_elements_text($5::text::json)))) ${INSERT} from locked`;

export function columnsOf({ eventId, type, topic, groupId, tenant, causedBy, keys }: OutgoingEvent): object {
  return { event_id: eventId, type, topic, group_id: groupId, tenant, caused_by: causedBy, keys };
}

const storedFor = (consumer: string, stored: OutgoingEvent["singletons"]): string | undefined =>
  stored && Object.hasOwn(stored, consumer) ? stored[consumer] : undefined;

/** The JSON of an event's deliveries, as a field of an object. It is written by hand, since each new key would cost V8 a hidden class. */
function owedJson({ eventId, keys, singletons }: OutgoingEvent, routes: readonly Route[]): string {
  const deliveries = routes.map(({ consumer, ordered }) => {
    const key = storedFor(consumer, keys);
    const job = key && jobIdOf(consumer, decodeKey(key));
    return `${JSON.stringify(consumer)}:${JSON.stringify({ job, singleton: storedFor(consumer, singletons), ordered })}`;
  });
  return `"${eventId}":{${deliveries}}`;
}

interface Insertion<Event> {
  routesOf(event: Event): readonly Route[];
  readonly batchId?: string;
  /** To lock first. The events' groups must be among them, or be locked already. */
  readonly groups?: readonly string[];
}

/** Stores one app's events in one statement, each owed by its routes' consumers. */
export function insertEvents<Event extends OutgoingEvent>(
  client: Queryable,
  events: readonly Event[],
  { routesOf, batchId, groups = [] }: Insertion<Event>,
): Promise<unknown> {
  const parts = events.map(({ body }) => partsOf(body));
  const rows = events.map((event, at) =>
    Object.assign(columnsOf(event), { version: parts[at]?.version, fields: parts[at]?.fields }),
  );
  const owed = `{${events.map((event) => owedJson(event, routesOf(event)))}}`;
  const values = [parts[0]?.app ?? null, JSON.stringify(rows), owed, batchId ?? null];
  return groups.length > 0
    ? client.query({ text: LOCK_AND_INSERT, values: [...values, JSON.stringify(groups)], types: TEXT_ONLY })
    : client.query({ text: INSERT, values, types: TEXT_ONLY });
}
