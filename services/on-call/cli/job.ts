import type { JobState } from "../../../db/schema.ts";
import type { Context } from "../operations/context.ts";
import { type JobStory, listJobs } from "../operations/job.ts";
import { historyCutWords, standingWords, waitWords } from "../operations/result-words.ts";
import { CUT_WORDS, chaptersOf, eventWords, readStory, type Story } from "../operations/story.ts";
import { historyWords, meaningWords, noJobWords, timestamp, WAIT_WORDS } from "../operations/words.ts";
import { columns, indented, oneLine, printList, type ReadOptions, report, shortened } from "./terminal.ts";

/** A list with no limit would read every job there is. */
const JOBS_AS_JSON = 1000;

export const historyRows = (history: JobStory["history"]): string[][] => {
  const rows = history.map((entry) => [timestamp(entry.at), historyWords(entry), entry.reason ?? ""]);
  const cut = historyCutWords(history);
  return cut ? [["…", cut, ""], ...rows] : rows;
};

export function stackLines(history: JobStory["history"]): string[] {
  const stack = history.findLast((entry) => entry.stack)?.stack;
  return stack ? ["The latest failure's stack", indented(stack)] : [];
}

function jobLines(job: JobStory): string[] {
  const { consumer, key, state, groupId, tenant, parked, resolvedAt } = job;
  const due = job.waiting?.until ?? (parked?.waitsFor === "singleton" ? null : parked?.dueAt);
  const facts = [
    oneLine(
      `job ${job.id}${groupId === null ? "" : `, group ${groupId}`}${tenant === null ? "" : `, tenant ${tenant}`}`,
    ),
    ...(job.waiting?.on?.kind === "job" ? [`That is the job ${job.waiting.on.id}.`] : []),
    ...(job.outcomeUnknown ? ["Its outside call may or may not have happened."] : []),
    ...(job.resultKept ? ["Its outside call happened, and the result is not yet recorded."] : []),
    ...(job.supersededBy ? [`The job ${job.supersededBy} runs in its place.`] : []),
    ...(job.checkpoint === null ? [] : [oneLine(`Checkpoint: ${JSON.stringify(job.checkpoint)}`)]),
    ...(parked
      ? [`Parked, waiting for ${WAIT_WORDS[parked.waitsFor]}.${due ? ` Due at ${timestamp(due)}.` : ""}`]
      : []),
    ...job.deadLetters.map((letter) => `Dead letter ${letter.id}: ${meaningWords(letter)}.`),
  ];
  const timeline = columns([
    ...(job.isTaken ? [[timestamp(job.createdAt), "first taken", ""]] : []),
    ...historyRows(job.history),
    ...(resolvedAt && state === "done" ? [[timestamp(resolvedAt), "done", ""]] : []),
  ]);
  const title = oneLine(`${consumer} ${key ?? "(no readable key)"}: ${standingWords(job)}`);
  return [title, ...[...facts, ...timeline, ...stackLines(job.history)].map(indented)];
}

function storyWords(story: Story, asked: string): string[] {
  const chapters = chaptersOf(story).map(({ event, jobs }) => {
    const lines = jobs.flatMap(jobLines);
    if (!event) return lines.join("\n");
    const title = oneLine(`${timestamp(event.at)} ${event.type} ${event.id}: ${eventWords(event, story)}`);
    const waits = event.waits.map((wait) => oneLine(`${wait.consumer}: ${waitWords(wait)}`));
    return [title, ...[...lines, ...waits].map(indented)].join("\n");
  });
  return [[...chapters, ...(story.isCut ? [CUT_WORDS] : [])].join("\n\n") || noJobWords(asked)];
}

const searching =
  (asJson: (story: Story) => unknown) =>
  async (context: Context, options: ReadOptions, asked: string): Promise<void> => {
    const story = await readStory(context, asked);
    report(options, asJson(story), () => storyWords(story, asked));
    if (story.jobs.length + story.events.length === 0) process.exitCode = 1;
  };

export const search = searching((story) => story);
export const job = searching((story) => story.jobs);

export function jobs(
  context: Context,
  options: ReadOptions & {
    state?: JobState;
    tenant?: string;
    since?: Date;
    until?: Date;
    checkpoints?: boolean;
  },
): Promise<void> {
  const { consumer, state, tenant, since, until, checkpoints: withCheckpoint } = options;
  const filter = { consumer, state, tenant, since, until, withCheckpoint };
  const limited = { ...options, limit: options.limit ?? (options.json ? JOBS_AS_JSON : undefined) };
  return printList(limited, (limit) => listJobs(context, filter, limit), {
    none: "No job matches. One is listed once a worker has started it.",
    head: ["WHEN", "CONSUMER", "KEY", "TENANT", "STATE", withCheckpoint ? "CHECKPOINT" : "LAST ERROR"],
    cells: (one) => [
      timestamp(one.resolvedAt ?? one.updatedAt),
      one.consumer,
      one.key ?? one.id,
      one.tenant,
      standingWords(one),
      shortened(withCheckpoint ? JSON.stringify(one.checkpoint) : one.resolvedAt ? null : one.reason),
    ],
  });
}
