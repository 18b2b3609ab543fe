import type { Database } from "../../db/connection.ts";
import { addHistory, saveJob } from "../../db/jobs.ts";
import { takeLetters } from "../../db/operations/dead-letters.ts";
import { dropParkedCopies } from "../../db/operations/jobs.ts";
import { park, wakeJob } from "../../db/parked.ts";
import type { HistoryKind, Job } from "../../db/schema.ts";
import { bodyIdOf } from "../app/identity.ts";
import type { Author } from "./context.ts";

export const hasGivenUp = (job: Job): boolean => job.state === "exhausted" || job.state === "invalid";

/** Puts a person's decision into the job's own timeline. */
export function noteDecision(
  tx: Database,
  job: Job,
  kind: HistoryKind,
  { actor, reason }: Author,
  detail: Record<string, unknown> = {},
): Promise<void> {
  return addHistory(tx, [
    { consumer: job.consumer, jobId: job.id, kind, reason, detail: { actor, ...detail } },
  ]);
}

/**
 * Hands a locked job back to the workers: its dead letters are parked, due now, in the caller's
 * transaction. An unknown outcome or a kept result stays on the job unless `change` says otherwise,
 * so the worker reconciles or records before it would call again.
 */
export async function reopen(
  tx: Database,
  job: Job,
  { change, corrected }: { change?: Partial<Job>; corrected?: { id: number; body: string } } = {},
): Promise<void> {
  const fresh: Partial<Job> = hasGivenUp(job) ? { state: "waiting", attempts: 0, until: null } : {};
  await saveJob(tx, { ...job, ...fresh, ...change });
  for (const letter of await takeLetters(tx, job.id, corrected?.id)) {
    const { consumer, jobId, eventId, groupId, messageId, attributes, enqueuedAt } = letter;
    if (corrected) await dropParkedCopies(tx, consumer, eventId);
    const { body } = corrected ?? letter;
    const copy = { consumer, jobId, eventId, groupId, messageId, body, attributes, enqueuedAt };
    await park(tx, { ...copy, id: bodyIdOf(consumer, body), waitsFor: "time" }, 0);
  }
  await wakeJob(tx, job.id);
}
