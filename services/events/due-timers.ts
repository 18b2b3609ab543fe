import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../db/connection.ts";
import { textArray } from "../../db/queryable.ts";
import { column, type RowOf } from "../../db/rows.ts";
import { timers } from "../../db/schema.ts";
import { topicOf } from "../app/app.ts";
import { type OutgoingEvent, partsOf, type Route, routesOf } from "../app/outgoing.ts";
import { hasTopic, type Topology } from "../app/topology.ts";
import { insertEvents } from "../deliveries/new-events.ts";
import { markUnsendable, ROLLOUT_SECONDS, storeStranded } from "./removed-topics.ts";

const { text, number, json, nullable } = column;

/** A round holds its bodies in memory. */
const BYTES_A_ROUND = 8 * 1024 * 1024;

interface Firing {
  /** When this process took up its definition. */
  readonly since?: Date;
  readonly skipGroups: readonly string[];
  readonly limit: number;
}

export interface Fired {
  readonly fired: number;
  /** An open transaction is publishing to these, or is cancelling or moving one of their timers. */
  readonly busyGroups: string[];
  readonly hasMore: boolean;
}

const DUE = { id: text, groupId: nullable(text), bytes: number, isOvertaking: column.boolean };

/** Locks due timers, earliest first, and passes over those that a transaction is cancelling or moving. */
function lockDue(tx: Database, { skipGroups, limit }: Firing): Promise<RowOf<typeof DUE>[]> {
  const statement = sql`
    with due as materialized (
      select id, due_at, group_id, octet_length(body) as bytes from ${timers}
      where due_at <= now() and (group_id is null or group_id not in (select unnest(${textArray(skipGroups)})))
      order by due_at, id limit ${limit} for update skip locked),
    passed as materialized (
      select id, due_at, group_id from ${timers}
      where (due_at, id) < (select due_at, id from due where group_id is not null order by due_at desc, id desc limit 1)
        and group_id in (select group_id from due) and id not in (select id from due))
    select id, group_id as "groupId", bytes, exists (
      select from passed where group_id = due.group_id and (due_at, id) < (due.due_at, due.id)) as "isOvertaking"
    from due order by due_at, id`;
  return selectRows(tx, statement, DUE);
}

async function tryLockGroups(tx: Database, groups: string[]): Promise<string[]> {
  if (groups.length === 0) return [];
  const statement = sql`select onceward.try_lock_outbox_groups(${textArray(groups)}) as busy`;
  return (await selectRows(tx, statement, { busy: text })).map(({ busy }) => busy);
}

const TAKEN = {
  eventId: text,
  type: text,
  topic: text,
  groupId: nullable(text),
  tenant: nullable(text),
  causedBy: nullable(text),
  keys: json<OutgoingEvent["keys"]>(),
  singletons: json<OutgoingEvent["singletons"]>(),
  body: text,
  routes: json<Route[]>(),
};

function takeTimers(tx: Database, ids: string[]): Promise<RowOf<typeof TAKEN>[]> {
  const statement = sql`
    with taken as (delete from ${timers} where id = any(${textArray(ids)}::bigint[]) returning *)
    select event_id as "eventId", type, topic, group_id as "groupId", tenant, caused_by as "causedBy",
      coalesce(keys, '{}') as keys, coalesce(singletons, '{}') as singletons, body, routes
    from taken order by due_at, id`;
  return selectRows(tx, statement, TAKEN);
}

interface RoutedEvent extends OutgoingEvent {
  readonly routes: readonly Route[];
  /** The consumers that it was set for no longer take its type, and no other does. */
  readonly isStranded: boolean;
  readonly isUnsendable: boolean;
}

/** A timer goes to today's topic and consumers. Where there are none, it keeps those of the day it was set. */
function routed(topology: Topology, timer: RowOf<typeof TAKEN>, since?: Date): RoutedEvent {
  const topic = topicOf(topology.app, timer.type) ?? timer.topic;
  const today = routesOf(topology.app, timer.type);
  // In a rolling deploy, a newer process may have set a timer of a type that this one does not know.
  const newerFrom = Math.max(since?.getTime() ?? 0, Date.now() - ROLLOUT_SECONDS * 1000);
  const isOlder = Date.parse(partsOf(timer.body).time) < newerFrom;
  const isStranded = isOlder && today.length === 0;
  // Nobody will run a stranded one, so it must not take a place in its group.
  const stored = timer.routes.map((route) => ({ ...route, ordered: route.ordered && !isStranded }));
  return {
    ...timer,
    topic,
    tenant: timer.tenant ?? undefined,
    causedBy: timer.causedBy ?? undefined,
    routes: today.length > 0 ? today : stored,
    isStranded,
    isUnsendable: isOlder && !hasTopic(topology, topic),
  };
}

async function moveToOutbox(tx: Database, topology: Topology, ids: string[], since?: Date): Promise<void> {
  const events = (await takeTimers(tx, ids)).map((timer) => routed(topology, timer, since));
  await insertEvents(tx.connection, events, { routesOf: ({ routes }) => routes });
  const idsOf = (some: RoutedEvent[]): string[] => some.map(({ eventId }) => eventId);
  await markUnsendable(tx, idsOf(events.filter(({ isUnsendable }) => isUnsendable)));
  await storeStranded(tx, idsOf(events.filter(({ isStranded }) => isStranded)));
}

/** Moves due timers to the outbox, earliest first. None overtakes an earlier one of its group. */
export async function fireTimers(tx: Database, topology: Topology, firing: Firing): Promise<Fired> {
  // One supervisor at a time, or a group's later timer could overtake its earlier one.
  const [lock] = await selectRows(
    tx,
    sql`select pg_try_advisory_xact_lock(hashtextextended('onceward timers', 0)) as ours`,
    { ours: column.boolean },
  );
  if (!lock?.ours) return { fired: 0, busyGroups: [], hasMore: false };
  const due = await lockDue(tx, firing);
  const groupsOf = (some: typeof due): string[] => [...new Set(some.flatMap(({ groupId }) => groupId ?? []))];
  const inOrder = due.filter(({ isOvertaking }) => !isOvertaking);
  const locked = await tryLockGroups(tx, groupsOf(inOrder));
  const free = inOrder.filter(({ groupId }) => groupId === null || !locked.includes(groupId));
  const ids = [];
  let bytes = 0;
  for (const timer of free) {
    if (bytes >= BYTES_A_ROUND) break;
    ids.push(timer.id);
    bytes += timer.bytes;
  }
  if (ids.length > 0) await moveToOutbox(tx, topology, ids, firing.since);
  return {
    fired: ids.length,
    busyGroups: [...locked, ...groupsOf(due.filter(({ isOvertaking }) => isOvertaking))],
    hasMore: ids.length === firing.limit || ids.length < free.length,
  };
}
