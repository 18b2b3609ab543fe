import type { Pool } from "pg";
import { runScript } from "../../db/connection.ts";
import type { Answer } from "../../db/pipeline.ts";
import { column, readRows } from "../../db/rows.ts";
import { jsonLiteral, literal } from "../../db/values.ts";
import { DUE_MESSAGE, type DueMessage, SENDING_SECONDS } from "./wakes.ts";

// A tenant's line is its parked messages that wait for "tenant" and are not due. Calling one
// makes it due, and from there on it is woken like any other. The conditions are spelled as in their
// indexes: see tables/tenants.ts.

const KEY = "consumer || ' ' || tenant";
const WAITING = "state = 'tenant' and due_at is null";
const CALLED = "state = 'tenant' and num_nonnulls(due_at) = 1";
/** A bitmap scan would never learn which of an index's many entries are dead. */
const INDEXES_ONLY = ["set local enable_seqscan = off", "set local enable_bitmapscan = off"];

const due = (consumer: string): string => `
  from onceward.deliveries message
  where consumer = ${literal(consumer)} and due_at <= now() and parked_id is not null`;

/** Its next step is an attempt. Any other, such as `record`, is not held to its tenant's limits. */
const WANTS_ATTEMPT = `state = 'time' and tenant is not null and wake_id is null and coalesce((
  select state = 'waiting' and result is null and ended_by is null from onceward.jobs where id = message.job_id), true)`;

export interface Lines {
  /** Tenants whose lines are to be looked at now, longest unserved first. */
  readonly ready: string[];
  /** Until the next of the others is. */
  readonly nextInMs: number | null;
  /** Called messages of all tenants that no worker has taken yet. */
  readonly calledAndUntaken: number;
  /** The first due messages, with the tenant of each that should go to the end of its line. */
  readonly due: { id: string; tenant: string | null }[];
}

/** In one round trip. Undefined for a consumer that is paused. */
export async function readLines(
  pool: Pool,
  consumer: string,
  most: { tenants: number; due: number },
): Promise<Lines | undefined> {
  const name = literal(consumer);
  const results = await runScript(pool, [
    ...INDEXES_ONLY,
    `select to_json(array(select name from onceward.tenants where consumer = ${name} and turn_at <= now()
        order by turn_at limit ${most.tenants})) as ready,
      (select extract(epoch from min(turn_at) - now()) * 1000 from onceward.tenants
        where consumer = ${name} and turn_at > now()) as "nextInMs",
      (select count(*) from onceward.deliveries message where ${CALLED} and starts_with(${KEY}, ${literal(`${consumer} `)})
        and (select step from onceward.open_jobs where id = message.job_id) is null) as "calledAndUntaken",
      to_json(array(select json_build_object('id', parked_id, 'tenant', case when ${WANTS_ATTEMPT} then tenant end)
        ${due(consumer)} order by due_at limit ${most.due})) as due
    where not exists (select from onceward.consumers where name = ${name} and paused_at is not null)`,
  ]);
  const { json, number, nullable } = column;
  const shape = {
    ready: json<string[]>(),
    nextInMs: nullable(number),
    calledAndUntaken: number,
    due: json<Lines["due"]>(),
  };
  return readRows(results.at(-1)?.rows ?? [], shape)[0];
}

/** Puts due messages at the end of their tenants' lines. Their tenants must be locked. */
export const joinLinesStatement = (ids: readonly string[]): string => `
  update onceward.deliveries set state = 'tenant', due_at = null, in_line_at = clock_timestamp(), wakes = 0
  where parked_id = any(array(
    select parked_id from onceward.deliveries where parked_id = any(${literal(`{${ids}}`)}::uuid[])
      and state = 'time' and wake_id is null and coalesce(due_at <= clock_timestamp(), false)
    for update skip locked))`;

/** The first `count` messages of a tenant's line. */
export interface Front {
  readonly tenant: string;
  readonly count: number;
  /** Only for messages that were parked by then. */
  readonly parkedBy?: Date;
}

export const callFrontsStatements = (consumer: string, fronts: readonly Front[]): string[] => [
  ...INDEXES_ONLY,
  `update onceward.deliveries
  set due_at = clock_timestamp() + make_interval(secs => ${SENDING_SECONDS}), wake_id = gen_random_uuid()
  where parked_id = any(array(
    select parked_id from json_to_recordset(${jsonLiteral(fronts)}) as front(tenant text, count int, "parkedBy" timestamptz),
    lateral (
      select parked_id from onceward.deliveries
      where ${KEY} = ${literal(`${consumer} `)} || front.tenant and ${WAITING} and coalesce(parked_at <= front."parkedBy", true)
      order by in_line_at limit front.count for update skip locked) first))
  returning parked_id as id, wake_id as "wakeId", tenant`,
];

export const readCalled = (results: Answer[]): DueMessage[] =>
  readRows(results.at(-1)?.rows ?? [], DUE_MESSAGE);

/** Makes messages due that wait in the lines of consumers which have no tenants any more. Returns how many. */
export async function dissolveLines(
  pool: Pool,
  consumers: readonly string[],
  limit: number,
): Promise<number> {
  const results = await runScript(pool, [
    ...INDEXES_ONLY,
    `update onceward.deliveries set state = 'time', due_at = now(), in_line_at = null where parked_id = any(array(
      select parked_id from onceward.tenants line, lateral (
        select parked_id from onceward.deliveries where ${KEY} = line.consumer || ' ' || line.name and ${WAITING}
        order by in_line_at limit ${limit} for update skip locked) front
      where line.consumer = any(array[${consumers.map(literal)}]::text[]) limit ${limit}))`,
  ]);
  return results.at(-1)?.rowCount ?? 0;
}
