import {
  and,
  count,
  eq,
  gt,
  gte,
  inArray,
  isNotNull,
  isNull,
  lt,
  lte,
  max,
  min,
  not,
  type SQL,
  sql,
  sum,
} from "drizzle-orm";
import type { Database } from "../../db/connection.ts";
import { deliveries, events, history, jobs, type ResolvedState } from "../../db/schema.ts";
import { arrayText } from "../../db/values.ts";
import { blocksGroup, outcomeIsUnknown } from "../jobs/store/queries.ts";
import { BODY, IS_OPEN_LETTER } from "./rows.ts";
import type { LetterSource } from "./states.ts";

/** What a dead letter means for the business. */
export type Meaning =
  | "completed"
  | "given_up"
  | "outcome_unknown"
  | "not_recorded"
  | "invalid"
  | "refused"
  | "never_tried"
  | "safe_to_retry";

// A redrive resets `attempts`, so only a letter that was never redriven can be "never tried".
const meaning = sql<Meaning>`case
  when ${jobs.state} = 'done' then 'completed'
  when ${jobs.resolvedAt} is not null then 'given_up'
  when ${outcomeIsUnknown} then 'outcome_unknown'
  when ${jobs.result} is not null then 'not_recorded'
  when ${jobs.state} = 'invalid' then 'invalid'
  when ${jobs.neverRetry} then 'refused'
  when ${jobs.attempts} = 0 and ${deliveries.redrives} = 0 then 'never_tried'
  else 'safe_to_retry' end`;

/** A message that no worker could read has its tenant only in its event. */
const tenant = sql<string | null>`coalesce(${jobs.tenant},
  (select event.tenant from ${events} event where event.event_id = ${deliveries}.event_id))`;

/** What stands for it where no frame of the app's is known, as for an invalid message or a deadline. */
export const THROWN_FROM_NOWHERE = "none";

const thrownFrom = sql<string>`coalesce(${jobs.thrownFrom}, ${sql.raw(`'${THROWN_FROM_NOWHERE}'`)})`;

/** Naming only unresolved jobs lets PostgreSQL pass over the finished ones. */
const ofUnresolvedJob = and(eq(jobs.id, deliveries.jobId), isNull(jobs.resolvedAt));

export interface LetterQuery {
  readonly ids?: readonly number[];
  readonly jobIds?: readonly string[];
  readonly consumers?: readonly string[];
  readonly tenant?: string;
  readonly cause?: string;
  /** A file and line, as the counts give it. */
  readonly thrownFrom?: string;
  readonly meaning?: Meaning;
  readonly since?: Date;
  readonly until?: Date;
  /** Bounds on the ID: above `after`, up to and including `through`. */
  readonly after?: number;
  readonly through?: number;
  readonly includeResolved?: boolean;
  readonly exceptRedriving?: boolean;
  /** Leaves out those whose redrive has failed after this time. */
  readonly exceptFailedSince?: Date;
  /** Also the other open dead letters of each job that has a match. */
  readonly wholeJobs?: boolean;
}

const failedAgainSince = (time: Date): SQL => sql`(${deliveries.redrives} > 0 and exists (
  select from ${history} entry
  where entry.job_id = ${deliveries}.job_id and entry.kind = 'dead_lettered' and entry.at > ${time.toISOString()} offset 0))`;

function matching(query: LetterQuery): SQL | undefined {
  if (query.wholeJobs) {
    return sql`${IS_OPEN_LETTER} and ${deliveries.jobId} in (
      select ${deliveries.jobId} from ${deliveries} left join ${jobs} on ${ofUnresolvedJob}
      where ${matching({ ...query, wholeJobs: false })})`;
  }
  return and(
    query.includeResolved ? isNotNull(deliveries.letterId) : IS_OPEN_LETTER,
    query.exceptRedriving ? isNull(deliveries.redrivenAt) : undefined,
    query.exceptFailedSince && not(failedAgainSince(query.exceptFailedSince)),
    query.ids && inArray(deliveries.letterId, query.ids),
    query.jobIds && inArray(deliveries.jobId, query.jobIds),
    query.consumers && inArray(deliveries.consumer, query.consumers),
    query.cause === undefined ? undefined : eq(deliveries.cause, query.cause),
    query.thrownFrom === undefined ? undefined : eq(thrownFrom, query.thrownFrom),
    query.tenant === undefined ? undefined : eq(tenant, query.tenant),
    query.meaning && eq(meaning, query.meaning),
    query.since && gte(deliveries.deadAt, query.since),
    query.until && lt(deliveries.deadAt, query.until),
    query.after === undefined ? undefined : gt(deliveries.letterId, query.after),
    query.through === undefined ? undefined : lte(deliveries.letterId, query.through),
  );
}

/** A dead letter without its body, which can be a megabyte. */
export interface LetterRow {
  readonly id: number;
  readonly consumer: string;
  readonly key: string | null;
  readonly jobId: string;
  readonly groupId: string | null;
  readonly messageId: string;
  readonly source: LetterSource;
  readonly cause: string;
  readonly receiveCount: number;
  readonly enqueuedAt: Date;
  readonly deadAt: Date;
  readonly redrivenAt: Date | null;
  readonly redrives: number;
  readonly resolvedAt: Date | null;
  readonly resolution: ResolvedState | null;
  readonly meaning: Meaning;
  readonly blocksGroup: boolean;
  readonly tenant: string | null;
  readonly attempts: number;
  readonly reason: string | null;
  readonly thrownFrom: string | null;
}

/** Oldest first. One whose corrected body gave it a new key has no job for a moment. */
export async function selectLetters(db: Database, query: LetterQuery, limit: number): Promise<LetterRow[]> {
  const { letterId: id, consumer, key, jobId, groupId, messageId, source, cause, receiveCount } = deliveries;
  const { enqueuedAt, deadAt, redrivenAt, redrives, resolvedAt, resolution } = deliveries;
  const rows = await db
    .select({
      id,
      consumer,
      key,
      jobId,
      groupId,
      messageId,
      source,
      cause,
      meaning,
      blocksGroup,
      tenant,
      attempts: sql<number>`coalesce(${jobs.attempts}, 0)`,
      reason: jobs.reason,
      thrownFrom: jobs.thrownFrom,
      receiveCount,
      enqueuedAt,
      deadAt,
      redrivenAt,
      redrives,
      resolvedAt,
      resolution,
    })
    .from(deliveries)
    .leftJoin(jobs, eq(jobs.id, deliveries.jobId))
    .where(matching(query))
    .orderBy(deliveries.letterId)
    .limit(limit);
  // A dead letter has each of a dead letter's columns.
  return rows as LetterRow[];
}

/** By ID. */
export async function letterBodies(
  db: Database,
  ids: readonly number[],
): Promise<Map<number | null, string>> {
  const rows = await db
    .select({ id: deliveries.letterId, body: BODY })
    .from(deliveries)
    .where(sql`${deliveries.letterId} = any(${arrayText(ids.map(String))}::bigint[])`);
  return new Map(rows.map(({ id, body }) => [id, body]));
}

export interface LetterCount {
  readonly consumer: string;
  readonly cause: string;
  readonly meaning: Meaning;
  readonly blocksGroup: boolean;
  readonly thrownFrom: string;
  readonly count: number;
  readonly redriving: number;
  /** How often they have been redriven, in all. */
  readonly redrives: number;
  /** Those in which no worker could read a key. */
  readonly withoutKey: number;
  readonly firstId: number;
  readonly lastId: number;
  readonly firstDeadAt: Date;
  readonly lastDeadAt: Date;
}

/** Open dead letters by consumer, cause, meaning and where they were thrown, most first. */
export async function countLetters(db: Database, query: LetterQuery): Promise<LetterCount[]> {
  const rows = await db
    .select({
      consumer: deliveries.consumer,
      cause: deliveries.cause,
      meaning,
      blocksGroup,
      thrownFrom,
      count: count(),
      redriving: count(deliveries.redrivenAt),
      redrives: sum(deliveries.redrives).mapWith(Number),
      withoutKey: sql`count(*) - count(${deliveries.key})`.mapWith(Number),
      firstId: min(deliveries.letterId),
      lastId: max(deliveries.letterId),
      firstDeadAt: min(deliveries.deadAt),
      lastDeadAt: max(deliveries.deadAt),
    })
    .from(deliveries)
    .leftJoin(jobs, ofUnresolvedJob)
    .where(matching(query))
    .groupBy(sql`1, 2, 3, 4, 5`)
    .orderBy(sql`6 desc, 7`);
  // No group is empty, so no minimum or maximum is null.
  return rows as LetterCount[];
}

/** How many open dead letters match both queries. */
export async function countCommonLetters(
  db: Database,
  one: LetterQuery,
  other: LetterQuery,
): Promise<number> {
  const [row] = await db
    .select({ count: count() })
    .from(deliveries)
    .leftJoin(jobs, ofUnresolvedJob)
    .where(and(matching(one), matching(other)));
  return row?.count ?? 0;
}

export interface DeadLetter
  extends Pick<
    LetterRow,
    "id" | "consumer" | "jobId" | "groupId" | "enqueuedAt" | "redrivenAt" | "resolvedAt"
  > {
  readonly eventId: string;
  readonly body: string;
  readonly attributes: Record<string, unknown>;
}

export async function readLetter(db: Database, id: number): Promise<DeadLetter | undefined> {
  const { letterId, consumer, jobId, eventId, groupId, attributes, enqueuedAt, redrivenAt, resolvedAt } =
    deliveries;
  const [letter] = await db
    .select({
      id: letterId,
      consumer,
      jobId,
      eventId,
      groupId,
      body: BODY,
      attributes,
      enqueuedAt,
      redrivenAt,
      resolvedAt,
    })
    .from(deliveries)
    .where(eq(letterId, id));
  return letter as DeadLetter | undefined;
}

/** Notes that the run made the letters' latest redrive. */
export async function noteRedrivenBy(
  tx: Database,
  runId: string,
  letterIds: readonly number[],
): Promise<void> {
  if (letterIds.length === 0) return;
  await tx.execute(sql`
    update ${deliveries} set redriven_by = jsonb_build_object(${runId}::text, redrives) || coalesce(redriven_by, '{}')
    where letter_id = any(${sql.param(letterIds)}::bigint[])`);
}

/** An open dead letter's ID for each of the jobs that has one. */
export async function openLettersOf(db: Database, jobIds: readonly string[]): Promise<Map<string, number>> {
  const isWanted = sql`${deliveries.jobId} = any(${sql.param(jobIds)}::uuid[]) and ${IS_OPEN_LETTER}`;
  const letters = await db
    .select({ id: deliveries.letterId, jobId: deliveries.jobId })
    .from(deliveries)
    .where(isWanted);
  return new Map(letters.map(({ id, jobId }) => [jobId as string, id as number]));
}
