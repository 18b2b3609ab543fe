import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column } from "../../../db/rows.ts";
import {
  deliveries,
  eventKeys,
  events,
  FINISHED_PERIOD,
  finishedJobs,
  jobs,
  openJobs,
  outbox,
  subjectEvents,
  subjectJobs,
  timers,
} from "../../../db/schema.ts";
import { IS_OWED } from "../../deliveries/rows.ts";

const { text, date, json, nullable, oneOf } = column;

/** Of the owed events that have no stored key yet, this many of the newest are searched for it. */
const NEWEST_UNKEYED = 50_000;
/** Another producer's event has a stored key only for as long as history, so this many of those jobs are searched. */
const NEWEST_EXTERNAL_JOBS = 100_000;
/** Of the events about the same subjects as a story's, this many are searched for its text. */
const MOST_OF_SAME_SUBJECTS = 2000;

const uuids = (ids: readonly string[]): SQL => sql`any(${sql.param(ids)}::uuid[])`;
const texts = (values: readonly string[]): SQL => sql`any(${sql.param(values)}::text[])`;

export interface Leads {
  readonly jobIds: string[];
  readonly eventIds: string[];
}

export interface Wanted {
  /** The IDs that jobs would have, if the texts were their keys or IDs. */
  readonly jobIds: readonly string[];
  readonly texts: readonly string[];
  readonly groups: readonly string[];
  readonly subjects: readonly string[];
  readonly consumers: readonly string[];
}

async function leads(db: Database, ofJobs: SQL[], ofEvents: SQL[], limit: number): Promise<Leads> {
  const list = (parts: SQL[]): SQL =>
    sql`to_json(${sql.join(
      parts.map((part) => sql`array(${part} limit ${limit})`),
      sql` || `,
    )})`;
  const statement = sql`select ${list(ofJobs)} as "jobIds", ${list(ofEvents)} as "eventIds"`;
  const [row] = await selectRows(db, statement, { jobIds: json<string[]>(), eventIds: json<string[]>() });
  return row as Leads;
}

/** Whether a timer's `name` is one of the texts, or ends in a colon and one. */
export function isNamedAfter(names: readonly string[]): SQL {
  const endings = names.map((one) => sql`right(name, ${[...one].length + 1}) = ${`:${one}`}`);
  return sql`(name = ${texts(names)} or ${sql.join(endings, sql` or `)})`;
}

/** The newest jobs and events of these groups and subjects, and the timers that are named after the texts. */
export function leadsOfText(db: Database, wanted: Wanted, limit: number): Promise<Leads> {
  const [groups, subjects] = [texts(wanted.groups), uuids(wanted.subjects)];
  return leads(
    db,
    [
      sql`select id from ${jobs} where id = ${uuids(wanted.jobIds)}`,
      sql`select job_id from ${deliveries} where job_id = ${uuids(wanted.jobIds)}`,
      sql`select id from ${openJobs} where group_id = ${groups} order by created_at desc`,
      sql`select id from ${finishedJobs} where group_id = ${groups} order by resolved_at desc`,
      sql`select job_id from ${subjectJobs} where subject = ${subjects} order by at desc`,
    ],
    [
      sql`select event_id from ${subjectEvents} where subject = ${subjects} and not is_erased order by at desc`,
      sql`select event_id from ${deliveries} where ${IS_OWED} and consumer = ${texts(wanted.consumers)} and group_id = ${groups} order by position`,
      sql`select event_id from ${timers} where ${isNamedAfter(wanted.texts)} or group_id = ${groups}`,
    ],
    limit,
  );
}

/** The jobs that hold copies of the events, and the events that the jobs have published. */
export const leadsOf = (db: Database, { jobIds, eventIds }: Leads, limit: number): Promise<Leads> =>
  leads(
    db,
    [sql`select job_id from ${deliveries} where event_id = ${uuids(eventIds)} and job_id is not null`],
    [
      sql`select event_id from ${jobs} where id = ${uuids(jobIds)} and event_id is not null`,
      sql`select event_id from ${deliveries} where job_id = ${uuids(jobIds)} and parked_id is not null`,
      ...[events, timers].map(
        (table) => sql`select event_id from ${table} where caused_by = ${uuids(jobIds)}`,
      ),
    ],
    limit,
  );

/**
 * The events about the same subjects as these, in whose bodies one of the texts is a whole value. This finds a
 * booking's reminder once it is sent: it then has no name, and its key is not the booking's.
 */
export async function eventsMentioning(
  db: Database,
  eventIds: readonly string[],
  wanted: Wanted,
  limit: number,
): Promise<string[]> {
  const mentions = wanted.texts.map((one) => sql`strpos(body, ${JSON.stringify(one)}) > 0`);
  const statement = sql`
    select event_id as id from (
      select event_id from ${subjectEvents} where not is_erased and subject = any(array(
        select subject from ${subjectEvents} where event_id = ${uuids(eventIds)} and not is_erased
          and not subject = ${uuids(wanted.subjects)}))
      order by at desc limit ${MOST_OF_SAME_SUBJECTS}) related,
    lateral (
      select onceward.body_of(event) as body from ${events} event where event_id = related.event_id
      union all select body from ${timers} where event_id = related.event_id offset 0) stored
    where ${sql.join(mentions, sql` or `)} limit ${limit}`;
  return (await selectRows(db, statement, { id: text })).map(({ id }) => id);
}

/** The owed events whose stored keys name these jobs, and those with no stored key whose bodies contain the text. */
export async function owedEventsOf(
  db: Database,
  { jobIds, key }: { jobIds: readonly string[]; key: string },
  limit: number,
): Promise<string[]> {
  const statement = sql`
    (select event_id as id from ${deliveries} where ${IS_OWED} and keyed_job_id = ${uuids(jobIds)} limit ${limit})
    union
    (select event_id from (
        select event_id from ${deliveries} where ${IS_OWED} and keyed_job_id is null
        order by position desc limit ${NEWEST_UNKEYED}) unkeyed
      where exists (
        select from ${events} event where event_id = unkeyed.event_id
          and strpos(onceward.body_of(event), ${JSON.stringify(key).slice(1, -1)}) > 0 offset 0)
      limit ${limit})`;
  return (await selectRows(db, statement, { id: text })).map(({ id }) => id);
}

/** The ID of the job that set the timer, if one did. */
export async function setterOfTimer(db: Database, eventId: string): Promise<string | undefined> {
  const statement = sql`select caused_by as id from ${timers} where event_id = ${eventId} and caused_by is not null`;
  return (await selectRows(db, statement, { id: text }))[0]?.id;
}

export async function jobsOfExternalEvent(
  db: Database,
  consumers: readonly string[],
  eventIds: string[],
): Promise<string[]> {
  const statement = sql`
    select id from unnest(${sql.param(consumers)}::text[]) named(consumer), lateral (
      (select id, event_id from ${finishedJobs} where consumer = named.consumer
        order by ${sql.raw(FINISHED_PERIOD)} desc limit ${NEWEST_EXTERNAL_JOBS})
      union all select id, event_id from ${openJobs} where consumer = named.consumer) job
    where event_id = ${uuids(eventIds)}
    union select job_id from ${eventKeys} where event_id = ${uuids(eventIds)} and consumer = ${texts(consumers)}`;
  return (await selectRows(db, statement, { id: text })).map(({ id }) => id);
}

const EVENT = {
  id: text,
  type: text,
  state: oneOf(["timer", "unsent", "published"]),
  at: date,
  timerName: nullable(text),
  group: nullable(text),
  tenant: nullable(text),
  causedBy: nullable(text),
  owedBy: json<string[]>(),
  body: text,
};

export interface StoredEvent {
  readonly id: string;
  readonly type: string;
  /** "timer" is not due yet, and "unsent" waits for the relay. */
  readonly state: "timer" | "unsent" | "published";
  /** When it was published, or is due. */
  readonly at: Date;
  readonly timerName: string | null;
  readonly group: string | null;
  readonly tenant: string | null;
  /** The ID of the job that published it. */
  readonly causedBy: string | null;
  /** The consumers that have no result for it yet. */
  readonly owedBy: string[];
  readonly body: string;
}

export function storedEvents(db: Database, ids: readonly string[]): Promise<StoredEvent[]> {
  const shared = sql`event_id as id, type, group_id as "group", tenant, caused_by as "causedBy"`;
  const statement = sql`
    select ${shared}, onceward.body_of(event) as body, created_at as at, null as "timerName", event.id as place,
      case when exists (select from ${outbox} where id = event.id offset 0) then 'unsent' else 'published' end as state,
      to_json(array(select consumer from ${deliveries} where event_id = event.event_id and ${IS_OWED})) as "owedBy"
    from ${events} event where event_id = ${uuids(ids)}
    union all select ${shared}, body, due_at, name, timer.id, 'timer', '[]'::json
    from ${timers} timer where event_id = ${uuids(ids)}
    order by at, place`;
  return selectRows(db, statement, EVENT);
}
