import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { textArray } from "../../../db/queryable.ts";
import { column, type RowOf } from "../../../db/rows.ts";
import { audit } from "../../../db/schema.ts";
import { isNamedAfter, type Leads, type Wanted } from "./story.ts";

// A timer that a person cancels leaves no row, and one that they run loses its name. The audit list has both.

const { text, date, boolean, nullable } = column;

const CHANGE = {
  isCancel: boolean,
  at: date,
  actor: text,
  reason: text,
  eventId: text,
  type: text,
  name: nullable(text),
  group: nullable(text),
  /** The ID of the job that had set it. */
  causedBy: nullable(text),
  dueAt: date,
};

export type TimerChange = RowOf<typeof CHANGE>;

/** Newest first, to the timers that are wanted, are among the events, or were set by the jobs. */
export function timerChanges(
  db: Database,
  wanted: Wanted,
  { jobIds, eventIds }: Leads,
  limit: number,
): Promise<TimerChange[]> {
  // Materialized, so that no other entry's detail is read: an old one may hold an escape that PostgreSQL refuses.
  const statement = sql`
    with entries as materialized (select * from ${audit} where action in ('timer cancel', 'timer run'))
    select action = 'timer cancel' as "isCancel", at, actor, reason, "eventId", type, name, "group", job as "causedBy", "dueAt"
    from entries, json_to_record(detail)
      as timer("eventId" text, type text, name text, "group" text, job text, subject text, "dueAt" timestamptz)
    where ${isNamedAfter(wanted.texts)} or "group" = any(${textArray(wanted.groups)})
      or subject = any(${textArray(wanted.subjects)})
      or "eventId" = any(${textArray(eventIds)}) or job = any(${textArray(jobIds)})
    order by id desc limit ${limit}`;
  return selectRows(db, statement, CHANGE);
}
