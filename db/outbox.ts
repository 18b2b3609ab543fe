import { inArray, type SQL, sql } from "drizzle-orm";
import { type Connection, type Database, dialect, type Executor } from "./connection.ts";
import { groupLocks, openEvents, outbox } from "./schema.ts";
import { storable } from "./values.ts";

export interface OutboxEvent {
  readonly eventId: string;
  readonly type: string;
  readonly topic: string;
  readonly groupId: string | null;
  readonly body: string;
}

const OUTBOX_CHANNEL = "onceward_outbox";

export async function addToOutbox(
  tx: Executor,
  event: OutboxEvent,
  consumers: readonly { name: string; ordered?: boolean }[],
): Promise<void> {
  const { eventId, type, topic, groupId, body } = event;
  const owing = JSON.stringify(consumers.map(({ name, ordered }) => ({ name, ordered })));
  // The insert reads from `locked`, so it draws its ID only once it holds the group's lock.
  const locked: SQL =
    groupId === null
      ? sql`select`
      : sql`insert into ${groupLocks} (group_id) values (${groupId})
            on conflict (group_id) do update set used_at = now() returning 1`;
  const statement = sql`
    with locked as (${locked}),
    added as (
      insert into ${outbox} (event_id, type, topic, group_id, body)
      select ${eventId}, ${type}, ${topic}, ${groupId}, ${body} from locked
      returning id, event_id, group_id),
    owed as (
      insert into ${openEvents} (consumer, event_id, group_id, position)
      select name, event_id, case when ordered then group_id end, id
      from added, json_to_recordset(${owing}) as consumer(name text, ordered boolean))
    select pg_notify(${OUTBOX_CHANNEL}, '')`;
  if ("execute" in tx) {
    await tx.execute(statement);
  } else {
    const { sql: text, params } = dialect.sqlToQuery(statement);
    await tx.query(text, params);
  }
}

/** A frozen leader keeps its connection, so the server ends it after this long without a query. */
const LEADER_IDLE_MS = 15_000;

/** The lead lasts as long as the connection. */
export async function tryToLead(connection: Connection): Promise<boolean> {
  const [, lock] = await connection.script([
    `set idle_session_timeout = ${LEADER_IDLE_MS}`,
    "select pg_try_advisory_lock(hashtextextended('onceward relay', 0)) as leads",
  ]);
  if (!lock?.rows[0].leads) return false;
  await connection.query(`listen ${OUTBOX_CHANNEL}`);
  return true;
}

export type UnpublishedEvent = OutboxEvent & { readonly id: number; readonly refusals: number };

const COLUMNS = sql`id::float8 as id, event_id as "eventId", type, topic, group_id as "groupId", body, refusals`;
const DUE = sql`(retry_at is null or retry_at <= now())`;

export async function unpublishedWithoutGroup(db: Database, limit: number): Promise<UnpublishedEvent[]> {
  const { rows } = await db.execute(sql`
    select ${COLUMNS} from ${outbox} event
    where published_at is null and group_id is null and ${DUE}
    order by event.group_id, event.id limit ${limit}`);
  return rows as unknown as UnpublishedEvent[];
}

/**
 * The first unpublished event of each group after `afterGroup`. It hops through the index from
 * group to group, so a deep or blocked group costs no more than any other.
 */
export async function unpublishedHeads(
  db: Database,
  afterGroup: string,
  limit: number,
): Promise<UnpublishedEvent[]> {
  const headAfter = (group: SQL): SQL => sql`
    select id, group_id, retry_at from ${outbox}
    where published_at is null and group_id > ${group} order by group_id, id limit 1`;
  const { rows } = await db.execute(sql`
    with recursive heads as (
      (${headAfter(sql`${afterGroup}`)})
      union all
      select next.* from heads, lateral (${headAfter(sql`heads.group_id`)}) next)
    select ${COLUMNS} from ${outbox}
    where id = any(array(select id from heads where ${DUE} limit ${limit}))
    order by group_id`);
  return rows as unknown as UnpublishedEvent[];
}

export async function markPublished(db: Database, ids: number[]): Promise<void> {
  if (ids.length === 0) return;
  await db.update(outbox).set({ publishedAt: sql`now()`, reason: null }).where(inArray(outbox.id, ids));
}

export async function markRefused(
  db: Database,
  refusals: { id: number; reason: string; waitSeconds: number }[],
): Promise<void> {
  if (refusals.length === 0) return;
  const rows = refusals.map(({ id, reason, waitSeconds }) => ({
    id,
    reason: storable(reason, 1000),
    wait: waitSeconds,
  }));
  await db.execute(sql`
    update ${outbox} event
    set refusals = refusals + 1, retry_at = now() + make_interval(secs => refused.wait), reason = refused.reason
    from json_to_recordset(${JSON.stringify(rows)}) as refused(id bigint, reason text, wait float8)
    where event.id = refused.id`);
}
