import { sql } from "drizzle-orm";
import type { Pool } from "pg";
import { type Database, runCall, runScript, selectRows, WITHOUT_DISK } from "../../db/connection.ts";
import { prepared } from "../../db/prepared.ts";
import { textArray } from "../../db/queryable.ts";
import { column, type RowOf, readRows } from "../../db/rows.ts";
import { deliveries, events, outbox } from "../../db/schema.ts";
import { forIds, forRows } from "../../db/statements.ts";
import { literal } from "../../db/values.ts";
import { IS_WITH_TRANSPORT } from "./rows.ts";
import { forgetWakes } from "./wakes.ts";

// On the Postgres transport a row is its own message. A worker claims one that is due, queued or parked, which
// gives it a `wake_id` and moves its `due_at` on. If the worker dies, it becomes due again.
//
// A claim is renewed in `locks`, not in the row. The handler's transaction deletes the row, and at REPEATABLE READ
// it would fail if the row had changed since it began.

const { text, number, nullable } = column;

const CLAIM = {
  id: text,
  /** How often the row has been claimed since it was queued or parked, this time included. */
  count: number,
  eventId: text,
  /** If it is set, the next three are null: the worker reads a parked message for itself. */
  parkedId: nullable(text),
  type: nullable(text),
  groupId: nullable(text),
  body: nullable(text),
  publishedMs: number,
};

export type Claim = RowOf<typeof CLAIM>;

const CURSOR = { micros: number, position: number, tenant: nullable(text) };

/** Where a claim starts in the order of due times. With a `tenant`, the tenants after that one are served first. */
export type Cursor = RowOf<typeof CURSOR>;

export interface ClaimRequest {
  readonly consumer: string;
  readonly most: number;
  readonly seconds: number;
  readonly cursor: Cursor;
}

const CLAIM_DUE = prepared(`
  select claim as id, count, event as "eventId", parked as "parkedId", of_type as type, in_group as "groupId",
    event_body as body, published_ms::bigint as "publishedMs",
    cursor_micros as micros, cursor_position as position, cursor_tenant as tenant
  from onceward.claim_deliveries($1, $2, $3, $4, $5, $6)`);

/** In one round trip, and in the order of their events. A claim that is lost in a crash of the server is only made again. */
export async function claimDue(
  pool: Pool,
  { consumer, most, seconds, cursor }: ClaimRequest,
): Promise<{ claims: Claim[]; cursor: Cursor }> {
  const numbers = [most, seconds, cursor.micros, cursor.position].map(String);
  const { rows } = await runCall(pool, [WITHOUT_DISK, CLAIM_DUE.with(consumer, ...numbers, cursor.tenant)]);
  return { claims: readRows(rows, CLAIM), cursor: readRows(rows.slice(0, 1), CURSOR)[0] ?? cursor };
}

/** Also forgets the renewals that have run out, whoever made them. */
export async function renewClaims(pool: Pool, ids: readonly string[], seconds: number): Promise<void> {
  await runScript(pool, [
    WITHOUT_DISK,
    ...forIds(
      ids,
      (list) => `insert into onceward.locks (name, expires_at)
        select 'claim ' || id, clock_timestamp() + make_interval(secs => ${seconds}) from unnest(${list}) id
        on conflict (name) do update set expires_at = excluded.expires_at`,
    ),
    `delete from onceward.locks where name = any(array(
      select name from onceward.locks where starts_with(name, 'claim ') and expires_at < now() for update skip locked))`,
  ]);
}

export interface Release extends Pick<Claim, "id" | "eventId"> {
  /** Until it is due again. */
  readonly seconds: number;
}

/** A row that is locked is with a running job, and stays claimed until that ends or the claim runs out. */
export async function releaseClaims(
  pool: Pool,
  consumer: string,
  releases: readonly Release[],
): Promise<void> {
  await runScript(pool, [
    WITHOUT_DISK,
    "set local enable_seqscan = off",
    ...forRows(
      releases.map(({ id, eventId, seconds }) => ({ id, eventId, seconds })),
      'id uuid, "eventId" uuid, seconds float8',
      (given) => `with released as (select * from ${given})
        update onceward.deliveries set wake_id = null,
          due_at = clock_timestamp() + make_interval(secs => (select seconds from released where id = wake_id))
        where ctid = any(array(
          select ctid from onceward.deliveries
          where event_id = any(array(select "eventId" from released)) and consumer = ${literal(consumer)}
            and wake_id = any(array(select id from released))
          for no key update skip locked))`,
    ),
  ]);
}

/** For parked messages that were given a wake message, which no transport will bring. */
export async function makeClaimable(pool: Pool, parkedIds: readonly string[]): Promise<void> {
  await runScript(pool, [
    WITHOUT_DISK,
    ...forIds(
      parkedIds,
      (ids) => `update onceward.deliveries set due_at = now(), wake_id = null where parked_id = any(array(
        select parked_id from onceward.deliveries where parked_id = any(${ids}) and wake_id is not null
        for no key update skip locked))`,
    ),
  ]);
}

/** Takes events out of the outbox, and makes their deliveries due. Returns how many events. */
export async function makeUnsentDue(db: Database, limit: number): Promise<number> {
  const [row] = await selectRows(
    db,
    sql`with taken as (
        delete from ${outbox} where id = any(array(select id from ${outbox} order by id limit ${limit} for update skip locked))
        returning id),
      made_due as (
        update ${deliveries} owed set due_at = owed.created_at,
          tenant = (select tenant from ${events} where event_id = owed.event_id)
        where event_id = any(array(select event_id from ${events} where id = any(array(table taken))))
          and state = 'queued' and due_at is null)
      select count(*) from taken`,
    { count: number },
  );
  return row?.count ?? 0;
}

/** For a stage that has left SQS: all that the transport had, or was to get, is due. Only the app's own events have bodies. */
export async function makeAllClaimable(db: Database): Promise<void> {
  await db.delete(outbox);
  await forgetWakes(db);
  await db.execute(sql`
    update ${deliveries} set due_at = ${deliveries}.created_at, tenant = own.tenant from ${events} own
    where own.event_id = ${deliveries}.event_id and ${IS_WITH_TRANSPORT}`);
}

const DEPTH = { backlog: number, inFlight: number };

/** The deliveries that are due, and those that are claimed. No claim moves a due time further than `claimSeconds`. */
export async function countDue(
  db: Database,
  consumer: string,
  claimSeconds: number,
): Promise<RowOf<typeof DEPTH>> {
  const [row] = await selectRows(
    db,
    sql`select count(*) filter (where is_due) as backlog, count(*) filter (where is_claimed and not is_due) as "inFlight"
      from (
        select wake_id is not null as is_claimed,
          due_at <= now() and (wake_id is null or not onceward.is_renewed(wake_id)) as is_due
        from ${deliveries} where consumer = ${consumer} and due_at <= now() + make_interval(secs => ${claimSeconds}) offset 0) soon`,
    DEPTH,
  );
  return row ?? { backlog: 0, inFlight: 0 };
}

/** Those of the consumers for which a due time has come. */
export async function consumersWithDue(db: Database, consumers: readonly string[]): Promise<Set<string>> {
  const statement = sql`select name from unnest(${textArray(consumers)}) name
    where exists (select from ${deliveries} where consumer = name and due_at <= now() offset 0)`;
  return new Set((await selectRows(db, statement, { name: text })).map(({ name }) => name));
}
