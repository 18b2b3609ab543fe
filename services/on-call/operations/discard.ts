import { lockSubject } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { countLetters, type LetterRow, selectLetters } from "../../deliveries/dead-letters.ts";
import { isDead, isUnknown, type Job } from "../../jobs/job.ts";
import { lockJobs } from "../../jobs/store/store.ts";
import { counted, number } from "../../runtime/quantities.ts";
import type { Watch } from "../../runtime/watch.ts";
import { databaseNow } from "../queries/activity.ts";
import { changedSince } from "./changes.ts";
import { findClaim, refuseClaimedLetters } from "./claimed-letters.ts";
import { type Author, type Context, countingChange, tellJobs } from "./context.ts";
import {
  consumerOf,
  eachLetter,
  LETTERS_SUBJECT,
  type LetterFilter,
  pinSelection,
  queryOf,
  type Selection,
  totalOf,
} from "./dead-letters.ts";

/** Why a dead letter is left alone: discarding it would decide more than the person asked for. */
const OBSTACLES = {
  outcomeUnknown: { why: "whose outcome is unknown. Resolve each.", hint: "Use `unknown resolve`." },
  blocksGroup: {
    why: "at the head of a paused group. Skip it, which lets the group move on.",
    hint: "Use `group skip`.",
  },
  notRecorded: {
    why: 'whose outside call happened but is not recorded. Redrive, or select the meaning "happened, not recorded" to discard them all the same.',
    hint: "That is --meaning not_recorded.",
  },
  inProgress: { why: "whose job is being tried again.", hint: "" },
  claimed: { why: "that a redrive has selected since this began.", hint: "`redrive list` names it." },
};
type Obstacle = keyof typeof OBSTACLES;

const JOBS_A_STEP = 100;

export interface DiscardReport {
  discarded: number;
  /** Those of them in which no worker could read a key, so that none is taken. */
  withoutKey: number;
  /** Resolved by someone or something else before the discard reached them. */
  goneMeanwhile: number;
  left: Partial<Record<Obstacle, number>>;
  stopped: boolean;
  /** It was stopped before it came to them. */
  notReached: number;
}

export interface DiscardPlan extends Selection {
  readonly expected: DiscardReport;
  /** How many of `counts` were not asked for, and belong to the job of one that was. */
  readonly siblings: number;
}

const nothingYet = (): DiscardReport => ({
  discarded: 0,
  withoutKey: 0,
  goneMeanwhile: 0,
  left: {},
  stopped: false,
  notReached: 0,
});

function obstacleOf(filter: LetterFilter, facts: Partial<Record<Obstacle, boolean>>): Obstacle | undefined {
  const standing = { ...facts, notRecorded: facts.notRecorded && filter.meaning !== "not_recorded" };
  return (Object.keys(OBSTACLES) as Obstacle[]).find((obstacle) => standing[obstacle]);
}

function tally(
  report: DiscardReport,
  obstacle: Obstacle | undefined,
  count: number,
  withoutKey: number,
): void {
  if (obstacle) {
    report.left[obstacle] = (report.left[obstacle] ?? 0) + count;
  } else {
    report.discarded += count;
    report.withoutKey += withoutKey;
  }
}

/** The dry run. A job is given up with all of its dead letters, so it counts those that were not asked for too. */
export function planDiscard(context: Context, wanted: LetterFilter, seen?: string): Promise<DiscardPlan> {
  return inTransaction(context.pool, async (db) => {
    const selection = await pinSelection(db, context, wanted, seen);
    const query = { ...queryOf(context, selection.filter), wholeJobs: true };
    await refuseClaimedLetters(db, query);
    const counts = await countLetters(db, query);
    const siblings = totalOf(counts) - totalOf(selection.counts);
    const seenSiblings = seen?.split("-")[4];
    if (seenSiblings !== undefined && Number(seenSiblings) !== siblings)
      throw changedSince(`Their jobs now have ${counted(totalOf(counts), "dead letter")} in all.`);
    const expected = nothingYet();
    for (const { meaning, blocksGroup, count, withoutKey } of counts) {
      const facts = {
        outcomeUnknown: meaning === "outcome_unknown",
        notRecorded: meaning === "not_recorded",
      };
      tally(expected, obstacleOf(selection.filter, { ...facts, blocksGroup }), count, withoutKey);
    }
    return { ...selection, version: `${selection.version}-${siblings}`, counts, expected, siblings };
  });
}

type Found = Pick<LetterRow, "id" | "jobId">;

/** Each job's first letter. The steps start small, so that a person who stops it at once has lost little. */
async function* inSteps(letters: AsyncIterable<Found>): AsyncIterable<Found[]> {
  const visited = new Set<string>();
  let step: Found[] = [];
  let size = 1;
  for await (const letter of letters) {
    if (visited.has(letter.jobId)) continue;
    visited.add(letter.jobId);
    if (step.push(letter) < size) continue;
    yield step;
    step = [];
    size = Math.min(2 * size, JOBS_A_STEP);
  }
  if (step.length > 0) yield step;
}

/** Those of the letters' jobs that still wait for a decision, each with its count of dead letters. */
async function lockJobsOf(
  tx: Database,
  letters: readonly Found[],
): Promise<{ letter: Found; job: Job; count: number; isClaimed: boolean }[]> {
  // Redrives start under this lock, so none selects a letter that is about to go.
  await lockSubject(tx, LETTERS_SUBJECT);
  const jobIds = letters.map(({ jobId }) => jobId);
  const jobs = await lockJobs(tx, jobIds);
  const lettersOf = Map.groupBy(
    await selectLetters(tx, { jobIds }, Number.MAX_SAFE_INTEGER),
    ({ jobId }) => jobId,
  );
  const isAnyClaimed = (await findClaim(tx, { jobIds })) !== undefined;
  const waiting = [];
  for (const letter of letters) {
    const job = jobs.get(letter.jobId);
    // Another person has been quicker.
    if (!job || job.resolvedAt || (job.endedBy === "discard" && !isDead(job))) continue;
    const isClaimed = isAnyClaimed && (await findClaim(tx, { jobIds: [job.id] })) !== undefined;
    waiting.push({ letter, job, count: lettersOf.get(job.id)?.length ?? 0, isClaimed });
  }
  return waiting;
}

const obstaclesIn = (job: Job, isClaimed: boolean): Record<Obstacle, boolean> => ({
  outcomeUnknown: isUnknown(job),
  blocksGroup: job.groupId !== null,
  notRecorded: job.result !== null,
  inProgress: !isDead(job),
  claimed: isClaimed,
});

/** Gives these jobs up for good: their keys stay taken, so a replay or a later copy of the key does not run. */
export async function discard(
  context: Context,
  wanted: LetterFilter,
  author: Author,
  { signal, onProgress }: Watch = {},
): Promise<DiscardReport> {
  const plan = await planDiscard(context, wanted, author.seen);
  const { filter, counts, expected } = plan;
  if (expected.discarded === 0) return expected;
  const record = countingChange(author, {
    action: "dlq discard",
    consumer: consumerOf(plan),
    detail: { filter: wanted },
  });
  const report = nothingYet();
  const unaccounted = (): number =>
    Math.max(
      0,
      totalOf(counts) - Object.values(report.left).reduce((sum, count) => sum + count, report.discarded),
    );

  async function discardStep(tx: Database, letters: readonly Found[]): Promise<void> {
    const before = report.discarded;
    const told = [];
    for (const { letter, job, count, isClaimed } of await lockJobsOf(tx, letters)) {
      if (unaccounted() === 0) break;
      const obstacle = obstacleOf(filter, obstaclesIn(job, isClaimed));
      tally(report, obstacle, count, job.key === null ? count : 0);
      const input = { kind: "discarded", author, detail: { deadLetter: letter.id } } as const;
      if (!obstacle) told.push({ job, input });
    }
    await tellJobs(tx, context, told);
    await record(tx, report.discarded - before);
  }

  // A letter that was being redriven is in no count that the person saw, and must stay if it fails again.
  const exceptFailedSince = await inTransaction(context.pool, databaseNow);
  for await (const letters of inSteps(eachLetter(context, { ...filter, exceptFailedSince }))) {
    if (unaccounted() === 0) break;
    if (signal?.aborted) return { ...report, stopped: true, notReached: unaccounted() };
    await inTransaction(context.pool, (tx) => discardStep(tx, letters));
    onProgress?.(`Discarded ${number(report.discarded)} of ${number(totalOf(counts))}.`);
  }
  return { ...report, goneMeanwhile: unaccounted() };
}

/** What becomes of a later event with the same key. */
function keyWords({ discarded, withoutKey }: DiscardReport): string[] {
  const keyless = `No worker could read a key in ${withoutKey === discarded ? (discarded === 1 ? "it" : "them") : number(withoutKey)}, so none is taken: a corrected resend will run.`;
  return [
    ...(discarded > withoutKey
      ? ["A discarded job's key stays taken, so a later event with that key does not run either."]
      : []),
    ...(withoutKey > 0 ? [keyless] : []),
  ];
}

export function discardWords(report: DiscardReport, { dryRun = false, hints = false } = {}): string[] {
  const { discarded, goneMeanwhile, left, stopped, notReached } = report;
  return [
    `${dryRun ? "Would discard" : "Discarded"} ${counted(discarded, "dead letter")}.`,
    ...(dryRun || report.withoutKey > 0 ? keyWords(report) : []),
    ...(goneMeanwhile > 0 ? [`${number(goneMeanwhile)} had been dealt with by someone else.`] : []),
    ...Object.entries(left).map(([obstacle, count]) => {
      const { why, hint } = OBSTACLES[obstacle as Obstacle];
      return `${dryRun ? "Would leave" : "Left"} ${number(count)} ${why} ${hints ? hint : ""}`.trim();
    }),
    ...(stopped
      ? [`It was stopped before it came to ${number(notReached)} more. Run it again to carry on.`]
      : []),
  ];
}

export function discardPlanWords({ expected, siblings }: DiscardPlan, { hints = false } = {}): string[] {
  const lines = discardWords(expected, { dryRun: true, hints });
  const note = `That counts ${number(siblings)} that you did not select: a job is given up with all of its dead letters.`;
  return siblings > 0 ? lines.toSpliced(1, 0, note) : lines;
}
