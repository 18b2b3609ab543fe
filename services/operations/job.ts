import { type Database, withDatabase } from "../../db/connection.ts";
import { blankJob, lockJob } from "../../db/jobs.ts";
import { type LetterRow, selectLetters } from "../../db/operations/dead-letters.ts";
import {
  type HistoryEntry,
  historyOf,
  type Parking,
  parkingOf,
  selectJobs,
  unresolvedInGroup,
} from "../../db/operations/jobs.ts";
import type { Job } from "../../db/schema.ts";
import { groupIdOf, isUuid, jobIdOf } from "../app/identity.ts";
import { type Context, consumerNames } from "./context.ts";
import { Refusal } from "./errors.ts";

export const HISTORY_SHOWN = 200;
const RELATED_SHOWN = 50;

/** A job as on-call sees it: no leases, and only whether a result is kept. */
export interface JobView
  extends Pick<
    Job,
    | "id"
    | "consumer"
    | "key"
    | "state"
    | "groupId"
    | "attempts"
    | "cause"
    | "reason"
    | "unknownAt"
    | "createdAt"
    | "updatedAt"
    | "resolvedAt"
  > {
  readonly outcomeUnknown: boolean;
  readonly resultKept: boolean;
}

export interface JobStory extends JobView {
  readonly parked: Pick<Parking, "waitsFor" | "dueAt" | "parkedAt"> | null;
  readonly history: readonly HistoryEntry[];
  readonly deadLetters: readonly LetterRow[];
}

export const isUnknown = (job: Job): boolean =>
  !job.resolvedAt && (job.unknownAt !== null || job.state === "unknown" || job.state === "held");

export function viewOf(job: Job): JobView {
  const { id, consumer, key, state, groupId, attempts, cause, reason } = job;
  const { unknownAt, createdAt, updatedAt, resolvedAt } = job;
  return {
    ...{ id, consumer, key, state, groupId, attempts, cause, reason },
    outcomeUnknown: isUnknown(job),
    resultKept: !resolvedAt && job.result !== null,
    ...{ unknownAt, createdAt, updatedAt, resolvedAt },
  };
}

/** A job's ID serves as well as its key, which can be too long to type or unreadable. */
export const jobIdsOf = (consumers: readonly string[], keyOrId: string): string[] => [
  ...consumers.map((consumer) => jobIdOf(consumer, keyOrId)),
  ...(isUuid(keyOrId) ? [keyOrId] : []),
];

export async function lockJobByKey(tx: Database, consumer: string, keyOrId: string): Promise<Job> {
  for (const id of jobIdsOf([consumer], keyOrId)) {
    const job = await lockJob(tx, id);
    if (job?.consumer === consumer) return job;
  }
  throw new Refusal(`${consumer} has no job with the key or ID "${keyOrId}".`);
}

/** A message that is parked behind its group's head has no row in `jobs` yet. */
const unstartedJob = ({ jobId: id, consumer, groupId, parkedAt }: Parking, key: string): Job =>
  blankJob({ id, consumer, groupId, key: key === id ? null : key, eventId: null, messageId: null }, parkedAt);

async function storiesOf(db: Database, ids: readonly string[], key: string): Promise<JobStory[]> {
  const parking = await parkingOf(db, ids);
  const jobs = await selectJobs(db, ids);
  const unstarted = parking.filter((copy) => !jobs.some((job) => job.id === copy.jobId));
  const stories: JobStory[] = [];
  for (const job of [...jobs, ...unstarted.map((copy) => unstartedJob(copy, key))]) {
    const copy = parking.find((row) => row.jobId === job.id);
    stories.push({
      ...viewOf(job),
      parked: copy ? { waitsFor: copy.waitsFor, dueAt: copy.dueAt, parkedAt: copy.parkedAt } : null,
      history: await historyOf(db, job.id, HISTORY_SHOWN),
      deadLetters: await selectLetters(db, { jobIds: [job.id], includeResolved: true }, RELATED_SHOWN),
    });
  }
  return stories;
}

/** Every consumer's job with this key or ID, and the unresolved jobs of a group of this name. */
export function findJobs({ topology, pool }: Context, key: string): Promise<JobStory[]> {
  const consumers = consumerNames(topology);
  return withDatabase(pool, async (db) => {
    const inGroup = await unresolvedInGroup(db, groupIdOf(key), RELATED_SHOWN);
    return storiesOf(db, [...jobIdsOf(consumers, key), ...inGroup], key);
  });
}
