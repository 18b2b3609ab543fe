import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { textArray } from "../../../db/queryable.ts";
import { column, type RowOf } from "../../../db/rows.ts";
import { batches, deliveries, events, outbox, timers } from "../../../db/schema.ts";
import { IS_OWED } from "../../deliveries/rows.ts";

// Open work, counted by what a definition must have in order to finish it.

const { text, number, date, json, nullable } = column;

/** Null for a large event, whose reference does not say. */
const VERSION = sql`case when strpos(left(body, 1000), '"dataref":"onceward:') = 0
  then substring(left(body, 1000) from '"dataversion":([0-9]+)') end`;

/** The types of pending timers and of open batches' last events. It hops through the index, from type to type. */
export async function pendingTypes(db: Database): Promise<string[]> {
  const statement = sql`
    with recursive hops as (
      (select type from ${timers} order by type limit 1)
      union all
      select next.type from hops, lateral (select type from ${timers} where type > hops.type order by type limit 1) next)
    table hops union select type from ${batches} where ended_at is null`;
  return (await selectRows(db, statement, { type: text })).map(({ type }) => type);
}

const PENDING = {
  type: text,
  version: nullable(number),
  topic: text,
  /** Those that took the type when the timers were set. */
  routes: json<{ consumer: string }[]>(),
  count: number,
  /** Null if they all wait for a batch. */
  lastDueAt: nullable(date),
};

export type PendingEvents = RowOf<typeof PENDING>;

export function countPending(db: Database, types: readonly string[]): Promise<PendingEvents[]> {
  const shared = sql`type, ${VERSION} as version, topic, routes::text`;
  const isWanted = sql`type = any(${textArray(types)})`;
  const statement = sql`
    select type, version, topic, routes, count(*), max(due_at) as "lastDueAt" from (
      select ${shared}, due_at from ${timers} where ${isWanted}
      union all select ${shared}, null from ${batches} where ended_at is null and ${isWanted}) pending
    group by 1, 2, 3, 4 order by 1, 2, 3, 4`;
  return selectRows(db, statement, PENDING);
}

const OWED = { consumer: text, type: text, version: nullable(number), count: number };

/** The app's own events for which consumers have no result. */
export function countOwed(db: Database): Promise<RowOf<typeof OWED>[]> {
  const statement = sql`
    select consumer, type, version, count(*) from ${deliveries}, lateral (
      select type, case
        when body is not null then ${VERSION}
        when not starts_with(fields, '"dataref":') then version::text end as version
      from ${events} where event_id = deliveries.event_id limit 1) event
    where ${IS_OWED}
    group by 1, 2, 3 order by 1, 2, 3`;
  return selectRows(db, statement, OWED);
}

const UNSENT = { type: text, topic: text, count: number };

export function countUnsent(db: Database): Promise<RowOf<typeof UNSENT>[]> {
  const statement = sql`
    select type, topic, count(*) from ${outbox} group by 1, 2 order by 1, 2`;
  return selectRows(db, statement, UNSENT);
}
