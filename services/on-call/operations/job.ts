import { type Database, inTransaction } from "../../../db/connection.ts";
import type { JobRow, JobState } from "../../../db/schema.ts";
import type { Outcome } from "../../app/consumer.ts";
import { isUuid, jobIdOf, tenantIdOf } from "../../app/identity.ts";
import { type LetterRow, selectLetters } from "../../deliveries/dead-letters.ts";
import { isUnknown, type Job, newJob } from "../../jobs/job.ts";
import {
  checkpointsOf,
  type HistoryEntry,
  historiesOf,
  outcomesOf,
  type Parking,
  parkingOf,
  selectJobs,
} from "../../jobs/store/queries.ts";
import { lockJob } from "../../jobs/store/store.ts";
import { type JobQuery, recentJobs } from "../queries/recent-jobs.ts";
import type { OwedDelivery } from "../queries/waits.ts";
import { jobVersion } from "./changes.ts";
import { type Context, consumerNames } from "./context.ts";
import { Refusal } from "./errors.ts";
import { spellingsOf, tenantMeantBy } from "./spellings.ts";
import { type Wait, type Waiter, waitsOf } from "./waits.ts";

export const HISTORY_SHOWN = 200;

/** A job as on-call sees it: no leases, and only whether a result is kept. */
export interface JobView {
  readonly id: string;
  readonly consumer: string;
  readonly key: string | null;
  readonly state: JobState;
  readonly groupId: string | null;
  readonly tenant: string | null;
  readonly eventId: string | null;
  readonly attempts: number;
  readonly neverRetry: boolean;
  readonly cause: string | null;
  readonly reason: string | null;
  readonly unknownAt: Date | null;
  readonly createdAt: Date;
  readonly updatedAt: Date;
  readonly resolvedAt: Date | null;
  readonly outcomeUnknown: boolean;
  readonly resultKept: boolean;
  /** It was cancelled, and a worker has yet to close it or to settle its call. */
  readonly isCancelling: boolean;
  /** The ID of the job that superseded it. */
  readonly supersededBy: string | null;
  /** Give it as `seen` with a change. */
  readonly version: string;
}

export interface JobStory extends JobView {
  /** In its consumer's words, once it is done. */
  readonly outcome: Outcome | null;
  /** What it waits for. Null once it has ended, and while it runs with nothing to remark. */
  readonly waiting: Wait | null;
  /** False while no worker has taken its message. */
  readonly isTaken: boolean;
  readonly parked: Pick<Parking, "waitsFor" | "dueAt" | "parkedAt"> | null;
  /** What `perform` last saved with `progress`. */
  readonly checkpoint: unknown;
  readonly history: readonly HistoryEntry[];
  readonly deadLetters: readonly LetterRow[];
}

export function viewOf(job: JobRow): JobView {
  return {
    id: job.id,
    consumer: job.consumer,
    key: job.key,
    state: job.state,
    groupId: job.groupId,
    tenant: job.tenant,
    eventId: job.eventId,
    attempts: job.attempts,
    neverRetry: job.neverRetry,
    cause: job.cause,
    reason: job.reason,
    unknownAt: job.unknownAt,
    createdAt: job.createdAt,
    updatedAt: job.updatedAt,
    resolvedAt: job.resolvedAt,
    outcomeUnknown: isUnknown(job),
    resultKept: !job.resolvedAt && job.result !== null,
    isCancelling: !job.resolvedAt && job.endedBy === "cancel",
    supersededBy: job.successor,
    version: jobVersion(job),
  };
}

/** A job's ID serves as well as its key, which can be too long to type or unreadable. */
export const jobIdsOf = (consumers: readonly string[], keyOrId: string): string[] =>
  spellingsOf(keyOrId).flatMap((text) => [
    ...consumers.map((consumer) => jobIdOf(consumer, text)),
    ...(isUuid(text) ? [text] : []),
  ]);

export async function lockJobByKey(tx: Database, consumer: string, keyOrId: string): Promise<Job> {
  for (const id of jobIdsOf([consumer], keyOrId)) {
    const job = await lockJob(tx, id);
    if (job?.consumer === consumer) return job;
  }
  throw new Refusal(`${consumer} has no job with the key or ID "${keyOrId}".`);
}

/** A job that has no row yet, and that an owed event will become. */
export interface ExpectedJob {
  readonly job: Job;
  readonly isUnsent: boolean;
}

function placeOf(
  job: JobRow,
  copy?: Parking,
  expected?: ExpectedJob,
): Pick<OwedDelivery, "place" | "placedAt"> {
  if (copy) return { place: copy.waitsFor, placedAt: copy.parkedAt };
  return { place: expected?.isUnsent ? "outbox" : "queued", placedAt: job.createdAt };
}

/** Those of the jobs that have a row or a parked message, or are expected, oldest first. */
export async function storiesOf(
  db: Database,
  context: Context,
  ids: readonly string[],
  expected: ReadonlyMap<string, ExpectedJob> = new Map(),
): Promise<JobStory[]> {
  const parking = new Map((await parkingOf(db, ids)).map((copy) => [copy.jobId, copy]));
  const stored = new Map((await selectJobs(db, ids)).map((job) => [job.id, job]));
  const jobs = ids.flatMap((id): JobRow | [] => {
    const copy = parking.get(id);
    // A message that is parked behind its group's head, or in its tenant's line, has no row in `jobs` yet.
    const unstarted =
      copy && newJob({ ...copy, id, key: expected.get(id)?.job.key ?? null, messageId: null }, copy.parkedAt);
    return stored.get(id) ?? unstarted ?? expected.get(id)?.job ?? [];
  });
  const histories = Map.groupBy(await historiesOf(db, ids, HISTORY_SHOWN), ({ jobId }) => jobId);
  const letters = Map.groupBy(
    await selectLetters(db, { jobIds: ids, includeResolved: true }, Number.MAX_SAFE_INTEGER),
    ({ jobId }) => jobId,
  );
  const [checkpoints, outcomes] = [await checkpointsOf(db, ids), await outcomesOf(db, ids)];
  const open = jobs.filter(({ resolvedAt }) => !resolvedAt);
  const waiters = open.map(
    (job): Waiter => ({
      consumer: job.consumer,
      tenant: job.tenant,
      groupId: job.groupId,
      ...placeOf(job, parking.get(job.id), expected.get(job.id)),
      job: stored.get(job.id),
    }),
  );
  const waits = await waitsOf(db, context, waiters);
  const waitById = new Map(open.map(({ id }, at) => [id, waits[at]]));
  const stories = jobs.map((job): JobStory => {
    const copy = parking.get(job.id);
    const isTaken = stored.has(job.id) || copy !== undefined;
    return {
      ...viewOf(job),
      outcome: (job.state === "done" && outcomes.get(job.id)) || null,
      waiting: waitById.get(job.id) ?? null,
      isTaken,
      parked: copy ? { waitsFor: copy.waitsFor, dueAt: copy.dueAt, parkedAt: copy.parkedAt } : null,
      checkpoint: checkpoints.get(job.id) ?? null,
      history: histories.get(job.id) ?? [],
      deadLetters: letters.get(job.id) ?? [],
    };
  });
  return stories.sort((a, b) => a.createdAt.getTime() - b.createdAt.getTime());
}

export async function readJob(context: Context, id: string): Promise<JobStory> {
  const [story] = isUuid(id) ? await inTransaction(context.pool, (db) => storiesOf(db, context, [id])) : [];
  if (!story) throw new Refusal("There is no such job.");
  return story;
}

export interface JobFilter extends Omit<JobQuery, "consumers" | "after"> {
  readonly consumer?: string;
  /** The `cursor` of the last job of the page before. */
  readonly after?: string;
}

/** Newest first. A job is listed once a worker has started it. */
export async function listJobs(
  context: Context,
  { consumer, after, tenant, ...filter }: JobFilter,
  limit: number,
): Promise<(JobStory & { cursor: string })[]> {
  const { topology, pool } = context;
  const meant = tenant && (await tenantMeantBy(context, tenant));
  const [at = "", id = ""] = after?.split("_") ?? [];
  if (after !== undefined && !(/^\d{1,16}$/.test(at) && isUuid(id)))
    throw new Refusal(`"${after}" is no place in the list of jobs.`);
  const query = {
    ...filter,
    consumers: consumerNames(topology, consumer),
    tenant: meant && tenantIdOf(meant),
    after: after === undefined ? undefined : { id, at: Number(at) },
  };
  return inTransaction(pool, async (db) => {
    const found = await recentJobs(db, query, limit);
    const ids = found.map((job) => job.id);
    const stories = new Map((await storiesOf(db, context, ids)).map((story) => [story.id, story]));
    return found.flatMap((job) => {
      const story = stories.get(job.id);
      return story ? { ...story, cursor: `${job.at}_${job.id}` } : [];
    });
  });
}
