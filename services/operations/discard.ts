import { inTransaction, withDatabase } from "../../db/connection.ts";
import { finishJob, lockJob } from "../../db/jobs.ts";
import type { LetterCount } from "../../db/operations/dead-letters.ts";
import { type Author, type Context, recordChange, type Watch } from "./context.ts";
import { eachLetter, type LetterFilter, pinSelection, totalOf } from "./dead-letters.ts";
import { isUnknown } from "./job.ts";
import { hasGivenUp, noteDecision } from "./reopen.ts";
import { counted, number } from "./words.ts";

/** Why a dead letter is left alone: discarding it would decide more than the person asked for. */
const OBSTACLES = {
  outcomeUnknown: "whose outcome is unknown. Settle each with `unknown resolve`.",
  blocksGroup: "at the head of a paused group. Use `group skip`, which lets the group move on.",
  notRecorded:
    "whose outside call happened but is not recorded. Redrive, or select the meaning not_recorded to discard them all the same.",
  inProgress: "whose job is being tried again.",
};
type Obstacle = keyof typeof OBSTACLES;

export interface DiscardReport {
  discarded: number;
  left: Partial<Record<Obstacle, number>>;
  stopped: boolean;
}

export interface DiscardPlan {
  readonly filter: LetterFilter;
  readonly counts: readonly LetterCount[];
  readonly expected: DiscardReport;
}

function obstacleOf(filter: LetterFilter, facts: Partial<Record<Obstacle, boolean>>): Obstacle | undefined {
  const standing = { ...facts, notRecorded: facts.notRecorded && filter.meaning !== "not_recorded" };
  return (Object.keys(OBSTACLES) as Obstacle[]).find((obstacle) => standing[obstacle]);
}

function tally(report: DiscardReport, obstacle: Obstacle | undefined, count: number): void {
  if (obstacle) report.left[obstacle] = (report.left[obstacle] ?? 0) + count;
  else report.discarded += count;
}

/** The dry run. */
export async function planDiscard(context: Context, wanted: LetterFilter): Promise<DiscardPlan> {
  const { filter, counts } = await pinSelection(context, wanted);
  const expected: DiscardReport = { discarded: 0, left: {}, stopped: false };
  for (const { meaning, blocksGroup, count } of counts) {
    const facts = { outcomeUnknown: meaning === "outcome_unknown", notRecorded: meaning === "not_recorded" };
    tally(expected, obstacleOf(filter, { ...facts, blocksGroup }), count);
  }
  return { filter, counts, expected };
}

/** Gives these jobs up for good: their keys stay taken, so a replay or a later copy of the key does not run. */
export async function discard(
  context: Context,
  wanted: LetterFilter,
  author: Author,
  { signal, onProgress }: Watch = {},
): Promise<DiscardReport> {
  const { filter, counts, expected } = await planDiscard(context, wanted);
  if (expected.discarded === 0) return expected;
  const detail = { filter: wanted, count: expected.discarded };
  await withDatabase(context.pool, (db) =>
    recordChange(db, author, { action: "dlq discard", consumer: wanted.consumer, detail }),
  );
  const report: DiscardReport = { discarded: 0, left: {}, stopped: false };
  for await (const letter of eachLetter(context, filter)) {
    if (signal?.aborted) return { ...report, stopped: true };
    await inTransaction(context.pool, async (tx) => {
      const job = await lockJob(tx, letter.jobId);
      // Discarding a job resolves all of its dead letters, of which this may be the second.
      if (job?.state === "discarded") return tally(report, undefined, 1);
      if (!job || job.resolvedAt) return;
      const obstacle = obstacleOf(filter, {
        outcomeUnknown: isUnknown(job),
        blocksGroup: job.groupId !== null,
        notRecorded: job.result !== null,
        inProgress: !hasGivenUp(job),
      });
      tally(report, obstacle, 1);
      if (obstacle) return;
      await finishJob(tx, job.id, "discarded");
      await noteDecision(tx, job, "discarded", author, { deadLetter: letter.id });
    });
    onProgress?.(`Discarded ${number(report.discarded)} of ${number(totalOf(counts))}.`);
  }
  return report;
}

export const discardWords = ({ discarded, left, stopped }: DiscardReport, dryRun = false): string[] => [
  `${dryRun ? "Would discard" : "Discarded"} ${counted(discarded, "dead letter")}.`,
  ...Object.entries(left).map(
    ([obstacle, count]) =>
      `${dryRun ? "Would leave" : "Left"} ${number(count)} ${OBSTACLES[obstacle as Obstacle]}`,
  ),
  ...(stopped ? ["It was stopped. Run it again to carry on."] : []),
];
