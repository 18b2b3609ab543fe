import { type SQL, sql } from "drizzle-orm";
import { jsonParameter, type Queryable } from "../../db/queryable.ts";
import type { OutgoingEvent, Route } from "../app/outgoing.ts";
import { columnsOf, insertEvents } from "../deliveries/new-events.ts";
import { linkEvents } from "../erasure/subject-links.ts";
import { addLargeBody } from "./large-bodies.ts";

/**
 * Stores what goes with the events, wherever they wait. Call it before they are written, with those of one
 * publisher. Returns the IDs of those that an erasure has taken already, which need not be written.
 */
export async function addCompanions(
  client: Queryable,
  events: readonly OutgoingEvent[],
): Promise<Set<string>> {
  for (const { eventId, largeBody: body } of events)
    if (body !== undefined) await addLargeBody(client, { id: eventId, eventId, body });
  const links = events.flatMap(({ eventId, subjectId }) => (subjectId ? { eventId, subjectId } : []));
  return links.length > 0 ? linkEvents(client, links, events[0]?.sources ?? []) : new Set();
}

/** The events as rows, numbered by `place`. */
export function eventRows(events: readonly OutgoingEvent[]): SQL {
  const rows = events.map((event, place) => ({
    ...columnsOf(event),
    singletons: event.singletons,
    body: event.body,
    place,
  }));
  return sql`
    select * from json_to_recordset(${jsonParameter(rows)}) as event(
      event_id uuid, type text, topic text, group_id text, tenant text, caused_by uuid, keys jsonb, singletons jsonb,
      body text, place int)`;
}

const EVENTS_A_STATEMENT = 2000;
const CHARACTERS_A_STATEMENT = 4_000_000;

/** Each range of events that one statement takes. */
function* ranges(events: readonly OutgoingEvent[]): Iterable<[start: number, end: number]> {
  let start = 0;
  let characters = 0;
  for (const [at, { body, keys }] of events.entries()) {
    characters += Object.values(keys).reduce((sum, key) => sum + key.length, body.length);
    const end = at + 1;
    if (end === events.length || end - start === EVENTS_A_STATEMENT || characters >= CHARACTERS_A_STATEMENT) {
      yield [start, end];
      start = end;
      characters = 0;
    }
  }
}

/** With a `batchId`, that batch waits for the events. */
export async function addToOutbox(
  client: Queryable,
  given: readonly OutgoingEvent[],
  routes: readonly Route[],
  batchId?: string,
): Promise<void> {
  const erased = await addCompanions(client, given);
  // A batch needs each event's delivery, to count it as given up.
  const events = batchId ? given : given.filter(({ eventId }) => !erased.has(eventId));
  // The first statement locks every group, in one order, so that two long lists cannot deadlock.
  const groups = [...new Set(events.flatMap(({ groupId }) => groupId ?? []))];
  for (const [start, end] of ranges(events)) {
    const insertion = { routesOf: () => routes, batchId, groups: start === 0 ? groups : [] };
    await insertEvents(client, events.slice(start, end), insertion);
  }
}
