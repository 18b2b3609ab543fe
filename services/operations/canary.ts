import { withDatabase } from "../../db/connection.ts";
import type { LetterCount } from "../../db/operations/dead-letters.ts";
import { failuresSinceRedrive } from "../../db/operations/jobs.ts";
import { pause } from "../runtime/timing.ts";
import type { Context, Watch } from "./context.ts";
import { eachLetter, type Letter, type LetterFilter, listLetters } from "./dead-letters.ts";
import { counted, duration, number } from "./words.ts";

const CHECK_EVERY_MS = 200;

/** The oldest of each of the largest causes, then the oldest of all: one repair need not mend every cause. */
export async function* canariesFirst(
  context: Context,
  { filter, counts }: { filter: LetterFilter; counts: readonly LetterCount[] },
  canaries: number,
): AsyncIterable<Letter> {
  const ids = counts.slice(0, canaries).map((row) => row.firstId);
  yield* await listLetters(context, { ...filter, ids }, canaries);
  for await (const letter of eachLetter(context, filter)) if (!ids.includes(letter.id)) yield letter;
}

/** Waits for redriven dead letters to be resolved. Returns why the redrive must halt, if it must. */
export async function watchCanaries(
  context: Context,
  ids: readonly number[],
  waitSeconds: number,
  { signal, onProgress }: Watch,
): Promise<string | undefined> {
  const deadline = performance.now() + waitSeconds * 1000;
  while (!signal?.aborted) {
    // By dead letter, not by job: a corrected body can move it to another key.
    const open = await listLetters(context, { ids }, ids.length);
    if (open.length === 0) return;
    const jobIds = open.map((letter) => letter.jobId);
    const [failure] = await withDatabase(context.pool, (db) => failuresSinceRedrive(db, jobIds));
    const failed = open.find((letter) => letter.jobId === failure?.jobId || !letter.redrivenAt);
    if (failed) return `dead letter ${failed.id} failed again: ${failure?.reason ?? failed.reason}`;
    if (performance.now() > deadline) {
      return `${counted(open.length, "job")} had no result after ${duration(waitSeconds)}. Check that the supervisor and the workers run, and that the consumer is not paused.`;
    }
    onProgress?.(`Sent ${number(ids.length)} first. Waiting for ${counted(open.length, "result")}.`);
    await pause(CHECK_EVERY_MS, signal);
  }
}
