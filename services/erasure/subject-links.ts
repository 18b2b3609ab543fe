import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import type { Pool } from "pg";
import { type Database, runScript, selectRows } from "../../db/connection.ts";
import type { Answer } from "../../db/pipeline.ts";
import { jsonParameter, type Queryable, queryRows, uuidArray } from "../../db/queryable.ts";
import { column, readRows } from "../../db/rows.ts";
import { jsonLiteral, literal } from "../../db/values.ts";
import { dropDeliveryExpression } from "../deliveries/removal.ts";

// What publishers and workers note about subjects, so that an erasure need not read any body.

/** What an erasure's `state` holds, so that its own transaction can be told from any other. */
export const THIS_TRANSACTION = sql`jsonb_build_object('transaction', pg_current_xact_id()::text)`;

/**
 * `sources` are the events of the handler that publishes, if one does. What it publishes about their own
 * subject is as old as they are, so an erasure that came while it ran takes that too, committed yet or not.
 * A handler that has erased the subject itself means what it publishes afterwards. Returns the events that
 * are erased already.
 */
export async function linkEvents(
  client: Queryable,
  links: readonly { eventId: string; subjectId: string }[],
  sources: readonly string[],
): Promise<Set<string>> {
  const given = sql`json_to_recordset(${jsonParameter(links)}) as link("eventId" uuid, "subjectId" uuid)`;
  const fresh = sql`select "eventId", "subjectId", clock_timestamp(), false from ${given}`;
  const inherited = sql`
    select "eventId", "subjectId", least(source.at, clock_timestamp()), coalesce(source.is_erased, false)
    from ${given}, lateral (
      select max(job.at) as at, bool_and(coalesce(event.is_erased, false)) as is_erased
      from unnest(${uuidArray(sources)}) as handled(id)
      left join lateral (
        select at from onceward.subject_jobs where subject = "subjectId" and event_id = handled.id limit 1) job on true
      left join lateral (
        select is_erased from onceward.subject_events where event_id = handled.id and subject = "subjectId" limit 1) event on true
      where num_nonnulls(job.at, event.is_erased) > 0 and not exists (
        select from onceward.runs where id = "subjectId" and kind = 'erasure' and state @> ${THIS_TRANSACTION})) source`;
  const statement = sql`
    insert into onceward.subject_events (event_id, subject, at, is_erased) ${sources.length > 0 ? inherited : fresh}
    returning case when is_erased then event_id::text end as erased`;
  const rows = await queryRows(client, statement, { erased: column.nullable(column.text) });
  return new Set(rows.flatMap(({ erased }) => erased ?? []));
}

/** For jobs that get a row before any worker has met their events. */
export async function linkJobsOfEvents(
  client: Queryable,
  consumer: string,
  jobs: readonly { jobId: string; eventId: string }[],
): Promise<void> {
  const statement = sql`
    insert into onceward.subject_jobs (subject, event_id, job_id, consumer, at)
    select subject, event_id, "jobId", ${consumer}::text, at
    from json_to_recordset(${jsonParameter(jobs)}) as job("jobId" uuid, "eventId" uuid)
    join onceward.subject_events on event_id = "eventId"
    order by 1, 2, 3 on conflict do nothing`;
  await queryRows(client, statement, {});
}

/** The key of the advisory lock that an erasure holds. `subject` is SQL. */
export const subjectLockOf = (subject: string): string => `uuid_hash_extended(${subject}::uuid, 2)`;

/** When the subject was last erased, if ever. `subject` is SQL. */
export const erasedAtOf = (subject: string): string =>
  `(select started_at from onceward.runs where id = ${subject}::uuid and kind = 'erasure')`;

const ERASURE_LOOK_MS = 250;

/** Whom the event is about, as a hash. */
export async function subjectOfEvent(db: Database, eventId: string): Promise<string | undefined> {
  const statement = sql`select subject from onceward.subject_events where event_id = ${eventId} and not is_erased`;
  return (await selectRows(db, statement, { subject: column.text }))[0]?.subject;
}

export interface Received {
  readonly jobId: string;
  readonly eventId: string;
  readonly subjectId: string | undefined;
  readonly time: Date;
}

/**
 * Notes whom each job is about, and answers which of the events were erased. Those are dropped, unless
 * the erasure left their job open, under the derived key or the stored one. The supervisor removes the rest of one that no erasure had found.
 * For an event whose subject is being erased right now, the answer is a promise, which holds up no other.
 */
export async function screenReceived(
  pool: Pool,
  consumer: string,
  received: Received[],
): Promise<(boolean | Promise<boolean>)[]> {
  const rows = received.map(({ jobId, eventId, subjectId, time }, place) => ({
    place,
    job: jobId,
    event: eventId,
    about: subjectId,
    ms: Math.max(0, time.getTime()),
  }));
  const json = jsonLiteral(rows);
  const isUndisturbed = `pg_try_advisory_xact_lock_shared(${subjectLockOf("about")})`;
  const [locking, judging] = await runScript(pool, [
    // A statement of its own, so that the next one sees each erasure that ended before the lock was taken.
    `select place from json_to_recordset(${json}) as given(place int, about uuid) where not ${isUndisturbed}`,
    `with judged as materialized (
      select place, job, event, about, time,
        exists (select from onceward.subject_events where event_id = event and is_erased offset 0) or coalesce(
          date_trunc('milliseconds', ${erasedAtOf("about")}) >
            least(time, (select at from onceward.subject_events where event_id = event)), false) as is_erased,
        exists (select from onceward.open_jobs where event_id = event and id = any(job || array(
          select keyed_job_id from onceward.deliveries where event_id = event and consumer = ${literal(consumer)}
          union all select job_id from onceward.event_keys where event_id = event and consumer = ${literal(consumer)}
        )) offset 0) as is_open
      from json_to_recordset(${json}) as given(place int, job uuid, event uuid, about uuid, ms float8),
        to_timestamp(ms / 1000) as time),
    linked as (
      insert into onceward.subject_jobs (subject, event_id, job_id, consumer, at)
      select about, event, job, ${literal(consumer)}, time from judged
      where about is not null and (is_open or not is_erased) and ${isUndisturbed}
      order by 1, 2, 3 on conflict do nothing),
    noted as (
      insert into onceward.subject_events as link (event_id, subject, at, is_erased)
      select distinct on (event) event, about, now(), true from judged where is_erased and about is not null order by 1
      on conflict (event_id) do update set is_erased = true where not link.is_erased returning subject),
    reopened as (update onceward.runs set next_at = now() where id = any(array(table noted)) and kind = 'erasure')
    select place, ${dropDeliveryExpression(consumer, "event")} from judged where is_erased and not is_open`,
  ]);
  const [disturbed, erased] = [placesIn(locking), placesIn(judging)];
  const screenLater = async (one: Received): Promise<boolean> => {
    await sleep(ERASURE_LOOK_MS);
    return (await screenReceived(pool, consumer, [one]))[0] ?? false;
  };
  return received.map((one, place) => (disturbed.has(place) ? screenLater(one) : erased.has(place)));
}

const placesIn = (result: Answer | undefined): Set<number> =>
  new Set(readRows(result?.rows ?? [], { place: column.number }).map(({ place }) => place));

/** Whether a copy of the event must not be stored. */
export async function isErased(db: Database, consumer: string, eventId: string): Promise<boolean> {
  const statement = sql`
    select from onceward.subject_events where event_id = ${eventId} and is_erased and not exists (
      select from onceward.open_jobs where consumer = ${consumer} and event_id = ${eventId})`;
  return (await selectRows(db, statement, {})).length > 0;
}
