import { type SQL, sql } from "drizzle-orm";
import type { Pool } from "pg";
import { WITHOUT_DISK } from "../../../../../db/connection.ts";
import { column, type RowOf } from "../../../../../db/rows.ts";
import { events, outbox } from "../../../../../db/schema.ts";
import { arrayText, jsonLiteral, storable } from "../../../../../db/values.ts";
import { eventsOf } from "../../../../app/app.ts";
import type { Topology } from "../../../../app/topology.ts";
import { PROMPT_SECONDS } from "../../../../deliveries/rows.ts";
import { noteSentLate } from "../../../../deliveries/sent.ts";
import { type Look, look, lookFor, noLook, together } from "./looks.ts";

// Nothing here outlasts its transaction, so all of it works through a pooler.

/**
 * The topics that have unsent events.
 *
 * With `waitSeconds`, it first waits at most that long for a new event, and returns within milliseconds of its
 * commit. The server does the looking, so publishers need signal nothing. NOTIFY would make them commit one at
 * a time, since it holds a server-wide lock through COMMIT, and LISTEN does not work through a pooler.
 */
export async function waitingTopics(pool: Pool, waitSeconds?: number): Promise<string[]> {
  const topics = lookFor(sql`select topic from onceward.waiting_topics() topic`, { topic: column.text });
  const waiting =
    waitSeconds === undefined ? noLook([]) : lookFor(sql`select onceward.await_events(${waitSeconds})`, {});
  return look(
    pool,
    together([waiting, topics], (_, rows) => rows.map(({ topic }) => topic)),
  );
}

/** Beside the row named `unsent`: what its event adds to it. */
export const ITS_EVENT = sql`lateral (
  select event_id, onceward.body_of(own) as body, created_at from ${events} own where id = unsent.id limit 1) event`;

export const UNPUBLISHED = {
  id: column.number,
  eventId: column.text,
  type: column.text,
  topic: column.text,
  groupId: column.nullable(column.text),
  tenant: column.nullable(column.text),
  body: column.text,
  refusals: column.number,
  ageSeconds: column.number,
};

export const SELECTION = sql`id, event_id as "eventId", type, topic, group_id as "groupId", tenant, body, refusals,
  extract(epoch from now() - created_at) as "ageSeconds"`;

export type UnpublishedEvent = RowOf<typeof UNPUBLISHED>;

export interface Known {
  readonly topics: readonly string[];
  readonly types: readonly string[];
}

export const knownTo = ({ topics, app }: Topology): Known => ({
  topics: topics.map(({ id }) => id),
  types: eventsOf(app).map(({ type }) => type),
});

export interface EventsWanted {
  readonly topic: string;
  /** Each round goes on from the last group of the one before, so that busy ones cannot starve the rest. */
  readonly afterGroup: string;
  /** New events with a lower ID are not looked for. */
  readonly fromId?: number;
  /** What the supervisor can send. Any other event may never go, so its group does not wait for it. */
  readonly known: Known;
  /** Both apply to each of three kinds: new events, events to try again, and the heads of groups. */
  readonly limit: number;
  readonly bytes: number;
}

/**
 * One topic's events that may be sent now, with the heads of groups last and in order of group.
 *
 * A head is its group's first unpublished event in any topic. No other is sent until SNS has taken the
 * one before it, and that alone keeps the order: two relays at once could repeat an event, but not overtake one.
 */
export function sendableEvents(wanted: EventsWanted): Look<UnpublishedEvent[]> {
  const { topic, afterGroup, fromId = 0, known, limit, bytes } = wanted;
  return lookFor(
    sql`select ${SELECTION} from onceward.sendable_events(
      ${topic}, ${afterGroup}, ${fromId}, ${arrayText(known.topics)}, ${arrayText(known.types)}, ${limit}, ${bytes})`,
    UNPUBLISHED,
  );
}

/** For each of `heads`, at most `each` of the events that follow it in its group, in order, until one must wait. */
export function followingEvents(
  heads: readonly UnpublishedEvent[],
  { each, bytes }: { each: number; bytes: number },
): Look<UnpublishedEvent[]> {
  const given = JSON.stringify(heads, ["id", "groupId", "topic"]);
  return lookFor(
    sql`select ${SELECTION} from (
        select *, sum(octet_length(body)) over (order by place, id) as bytes from (
          select unsent.*, event.*, row_number() over run as place,
            bool_and(unsent.topic = head.topic and unsent.retry_at is null) over run as may_follow
          from json_to_recordset(${given}) as head(id bigint, "groupId" text, topic text), lateral (
            select * from ${outbox} where group_id is not null and (group_id, id) > (head."groupId", head.id)
            order by group_id, id limit ${each}) unsent, ${ITS_EVENT}
          where unsent.group_id = head."groupId"
          window run as (partition by head.id order by unsent.id)) runs
        where may_follow) chosen
      where bytes <= ${bytes} order by id`,
    UNPUBLISHED,
  );
}

const NEW_WITH_TENANT = sql`retry_at is null and tenant is not null`;

/**
 * The first new events of each tenant after `afterTenant`, in equal shares of `limit`, and the last
 * tenant if there may be more. Sent beside `sendableEvents`, they pass another tenant's flood.
 */
export function tenantsEvents({
  topic,
  afterTenant,
  limit,
  bytes,
}: Pick<EventsWanted, "topic" | "limit" | "bytes"> & { afterTenant: string }): Look<{
  events: UnpublishedEvent[];
  lastTenant: string | undefined;
}> {
  const firstAfter = (tenant: SQL): SQL => sql`
    select tenant from ${outbox} where ${NEW_WITH_TENANT} and topic = ${topic} and tenant > ${tenant}
    order by tenant limit 1`;
  const withTenants = sql`with recursive hops as (
      (${firstAfter(sql`${afterTenant}`)})
      union all select next.* from hops, lateral (${firstAfter(sql`hops.tenant`)}) next),
    found as materialized (select tenant from hops limit ${limit})`;
  const count = sql`(select count(*) from found)`;
  // One tenant has nobody to pass.
  const fewest = afterTenant === "" ? 2 : 1;
  const firsts = lookFor(
    sql`${withTenants}
      select ${SELECTION} from (
        select *, sum(octet_length(body)) over (order by place, id) as bytes
        from (
          select unsent.*, event.*, row_number() over (partition by unsent.tenant order by id) as place
          from found wanted, lateral (
            select * from ${outbox} where ${NEW_WITH_TENANT} and topic = ${topic} and tenant >= wanted.tenant
            order by tenant, id limit ceil(${limit}::float8 / greatest(${count}, 1))) unsent, ${ITS_EVENT}
          where ${count} >= ${fewest} and unsent.tenant = wanted.tenant and (group_id is null or id = (
            select id from ${outbox} where group_id >= unsent.group_id
            order by group_id, id limit 1))) firsts) chosen
      where bytes <= ${bytes} order by place, id`,
    UNPUBLISHED,
  );
  const tenants = lookFor(sql`${withTenants} table found`, { tenant: column.text });
  return together([tenants, firsts], (found, events) => ({
    events,
    lastTenant: found.length === limit ? found.at(-1)?.tenant : undefined,
  }));
}

export interface Refusal {
  readonly id: number;
  readonly reason: string;
  readonly waitSeconds: number;
}

/** For a transaction of their own. A crash of the server may lose it, and the events are then sent once more. */
export function markSent(
  sent: readonly Pick<UnpublishedEvent, "id" | "eventId" | "ageSeconds">[],
  refusals: Refusal[],
): string[] {
  const late = sent.filter(({ ageSeconds }) => ageSeconds > PROMPT_SECONDS).map(({ eventId }) => eventId);
  const statements = [
    WITHOUT_DISK.text,
    "set local enable_seqscan = off",
    `delete from onceward.outbox where id = any('{${sent.map(({ id }) => id)}}')`,
    ...noteSentLate(late),
  ];
  if (refusals.length > 0) {
    const rows = refusals.map(({ id, reason, waitSeconds }) => ({
      id,
      reason: storable(reason, 1000),
      wait: waitSeconds,
    }));
    statements.push(`update onceward.outbox unsent
      set refusals = refusals + 1, retry_at = now() + make_interval(secs => refused.wait), reason = refused.reason
      from json_to_recordset(${jsonLiteral(rows)}) as refused(id bigint, reason text, wait float8)
      where unsent.id = any('{${refusals.map(({ id }) => id)}}') and unsent.id = refused.id`);
  }
  return statements;
}
