import type { Context } from "../operations/context.ts";
import { findJobs, type JobStory } from "../operations/job.ts";
import {
  historyWords,
  meaningWords,
  noJobWords,
  STATE_WORDS,
  timestamp,
  WAIT_WORDS,
} from "../operations/words.ts";
import { columns, indented, oneLine, type ReadOptions, report } from "./terminal.ts";

export const historyRows = (history: JobStory["history"]): string[][] =>
  history.map((entry) => [timestamp(entry.at), historyWords(entry), entry.reason ?? ""]);

function wordsOf(story: JobStory): string {
  const { consumer, key, state, groupId, parked, resolvedAt } = story;
  const facts = [
    `job ${story.id}${groupId === null ? "" : `, group ${groupId}`}`,
    ...(story.outcomeUnknown ? ["Its outside call may or may not have happened."] : []),
    ...(story.resultKept ? ["Its outside call happened, and the result is not yet recorded."] : []),
    ...(parked ? [`Parked, waiting for ${WAIT_WORDS[parked.waitsFor]}.`] : []),
    ...story.deadLetters.map((letter) => `Dead letter ${letter.id}: ${meaningWords(letter)}.`),
  ];
  const timeline = columns([
    [timestamp(story.createdAt), "first taken", ""],
    ...historyRows(story.history),
    ...(resolvedAt && state === "done" ? [[timestamp(resolvedAt), "done", ""]] : []),
  ]);
  const title = oneLine(`${consumer} ${key ?? "(no readable key)"}: ${STATE_WORDS[state]}`);
  return [title, ...[...facts, ...timeline].map(indented)].join("\n");
}

export async function job(context: Context, options: ReadOptions, key: string): Promise<void> {
  const stories = await findJobs(context, key);
  report(options, stories, () => [stories.map(wordsOf).join("\n\n") || noJobWords(key)]);
  if (stories.length === 0) process.exitCode = 1;
}
