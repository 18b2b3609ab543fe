import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../db/connection.ts";
import { FORMAT_VALUE } from "../../db/format.ts";
import { jsonParameter, type Queryable, queryRows } from "../../db/queryable.ts";
import { column } from "../../db/rows.ts";
import { timers } from "../../db/schema.ts";
import { isUuid } from "../app/identity.ts";
import type { OutgoingEvent, Route } from "../app/outgoing.ts";
import { referenceIn } from "../app/reference.ts";
import { addCompanions, eventRows } from "./outbox.ts";

export type Due =
  { readonly kind: "at"; readonly at: Date } | { readonly kind: "after"; readonly seconds: number };

export interface TimerOptions {
  readonly due: Due;
  readonly name?: string;
  readonly maxWaitSeconds?: number;
}

const secondsOf = (seconds: number): SQL => sql`make_interval(secs => ${String(seconds)}::text::float8)`;

/** Whether the row's `body` is one of this app's events. */
export const isOfApp = (app: string): SQL => sql`position(${`"source":"/${app}"`} in left(body, 200)) > 0`;

/** ISO text means the same under every DateStyle. */
export const instantOf = (time: Date): SQL => sql`${time.toISOString()}::text::timestamptz`;

/** A pending timer of the same name is replaced, and its event is never sent. */
export async function setTimer(
  client: Queryable,
  event: OutgoingEvent,
  routes: readonly Route[],
  { due, name, maxWaitSeconds }: TimerOptions,
): Promise<void> {
  const erased = await addCompanions(client, [event]);
  if (erased.has(event.eventId)) return;
  const wanted = due.kind === "at" ? instantOf(due.at) : sql`clock_timestamp() + ${secondsOf(due.seconds)}`;
  const capped = (time: SQL, since: SQL): SQL =>
    maxWaitSeconds === undefined ? time : sql`least(${time}, ${since} + ${secondsOf(maxWaitSeconds)})`;
  const firstSetAt = sql`coalesce(old.first_set_at, excluded.first_set_at)`;
  const statement = sql`
    insert into ${timers} as old
      (event_id, type, topic, group_id, tenant, caused_by, keys, singletons, body, routes, name, first_set_at, due_at, format)
    select event_id, type, topic, group_id, tenant, caused_by, keys, singletons, body, ${jsonParameter(routes)}, ${name ?? null}::text,
      clock_timestamp(), ${capped(wanted, sql`clock_timestamp()`)}, ${FORMAT_VALUE}
    from (${eventRows([event])}) event
    on conflict (name) where name is not null do update
    set id = default, event_id = excluded.event_id, type = excluded.type, topic = excluded.topic,
      group_id = excluded.group_id, tenant = excluded.tenant, body = excluded.body, routes = excluded.routes,
      keys = excluded.keys, singletons = excluded.singletons, caused_by = excluded.caused_by, format = excluded.format,
      first_set_at = ${firstSetAt}, due_at = ${capped(sql`excluded.due_at`, firstSetAt)}`;
  await queryRows(client, statement, {});
}

/** Sending a timer deletes its row too, so the row's lock lets only one of the two happen. */
export async function cancelTimer(client: Queryable, app: string, name: string): Promise<boolean> {
  const isOurs = isOfApp(app);
  const statement = sql`
    with cancelled as (delete from ${timers} where name = ${name} and ${isOurs} returning type)
    select 'ours' as whose from cancelled union all select 'theirs' from ${timers} where name = ${name} and not ${isOurs}`;
  const [found] = await queryRows(client, statement, { whose: column.text });
  if (found?.whose !== "theirs") return found !== undefined;
  throw new Error(
    `This database belongs to another app, so "${app}" cannot cancel its timers. Give each app a database of its own.`,
  );
}

export async function pendingTimer(
  client: Queryable,
  app: string,
  name: string,
): Promise<{ dueAt: Date } | undefined> {
  const statement = sql`
    select floor(extract(epoch from due_at) * 1000)::text as ms from ${timers} where name = ${name} and ${isOfApp(app)}`;
  const [found] = await queryRows(client, statement, { ms: column.number });
  return found && { dueAt: new Date(found.ms) };
}

/** The database's time, and when the earliest timer is due. */
export async function nextTimer(db: Database): Promise<{ now: Date; dueAt: Date | null }> {
  const [row] = await selectRows(
    db,
    // Rounded up, since a Date drops the microseconds.
    sql`select now() as now, (select min(due_at) from ${timers}) + interval '999 microseconds' as "dueAt"`,
    { now: column.date, dueAt: column.nullable(column.date) },
  );
  return row as NonNullable<typeof row>;
}

const TIMER = {
  eventId: column.text,
  name: column.nullable(column.text),
  type: column.text,
  group: column.nullable(column.text),
  dueAt: column.date,
};
const TIMER_COLUMNS = sql`event_id as "eventId", name, type, group_id as "group", due_at as "dueAt"`;

export interface Timer {
  readonly eventId: string;
  readonly name: string | null;
  readonly type: string;
  readonly group: string | null;
  readonly dueAt: Date;
}

export interface TimerFilter {
  readonly type?: string;
  /** The start of the name. */
  readonly name?: string;
}

/** Earliest first. A large event comes with its `reference` in place of its `data`. */
export async function pendingTimers(
  db: Database,
  { type, name }: TimerFilter,
  limit: number,
): Promise<(Timer & { data: unknown; reference?: string })[]> {
  const rows = await selectRows(
    db,
    sql`select ${TIMER_COLUMNS}, body from ${timers}
        where ${type === undefined ? sql`true` : sql`type = ${type}`}
          and ${name === undefined ? sql`true` : sql`starts_with(name, ${name})`}
        order by due_at, id limit ${limit}`,
    { ...TIMER, body: column.json<Record<string, unknown>>() },
  );
  return rows.map(({ body, ...timer }) => ({
    ...timer,
    data: body.data,
    ...(referenceIn(body) && { reference: JSON.stringify(body) }),
  }));
}

/** A name wins over an event's ID, as a name may look like one. */
function namedOrWithId(text: string): SQL {
  const eventId = isUuid(text.toLowerCase()) ? text : null;
  return sql`event_id = coalesce((select event_id from ${timers} where name = ${text}), ${eventId}::uuid)`;
}

export async function findTimer(db: Database, nameOrId: string): Promise<Timer | undefined> {
  return (
    await selectRows(db, sql`select ${TIMER_COLUMNS} from ${timers} where ${namedOrWithId(nameOrId)}`, TIMER)
  )[0];
}

export async function removeTimer(tx: Database, nameOrId: string): Promise<Timer | undefined> {
  const statement = sql`delete from ${timers} where ${namedOrWithId(nameOrId)} returning ${TIMER_COLUMNS}`;
  return (await selectRows(tx, statement, TIMER))[0];
}

export async function makeTimerDue(tx: Database, nameOrId: string): Promise<Timer | undefined> {
  const statement = sql`
    update ${timers} set due_at = least(due_at, now()) where ${namedOrWithId(nameOrId)} returning ${TIMER_COLUMNS}`;
  return (await selectRows(tx, statement, TIMER))[0];
}
