import { type AuditEntry, type AuditSubject, changesTo, lockSubject } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import type { JobRow } from "../../../db/schema.ts";
import { isUnknown } from "../../jobs/job.ts";
import { historyOf } from "../../jobs/store/queries.ts";
import { auditWords } from "./audit-words.ts";
import { type Author, type Context, recordChange } from "./context.ts";
import { Refusal } from "./errors.ts";
import { historyWords, PAUSE_EFFECTS, stateWords, timeWords } from "./words.ts";

// A change is made to what the person saw, or not at all. Reads give a `version`, and changes take it as `seen`.

const CHANGES_SHOWN = 5;

export const changedSince = (...what: string[]): Refusal =>
  new Refusal(["This has changed since you looked, so nothing was done.", ...what].join(" "));

export const entryWords = (entry: AuditEntry): string =>
  `${timeWords(entry.at)}, ${entry.actor}: ${auditWords(entry)} (${entry.reason}).`;

/** An unknown outcome stays the same for as long as it is the same call, however often it is reconciled. */
export const jobVersion = (job: Pick<JobRow, "unknownAt" | "resolvedAt" | "updatedAt">): string =>
  String(((isUnknown(job) && job.unknownAt) || (job.resolvedAt ?? job.updatedAt)).getTime());

/** The job must be locked. */
export async function refuseChangedJob(tx: Database, job: JobRow, { seen }: Author): Promise<void> {
  if (seen === undefined || seen === jobVersion(job)) return;
  const since = (await historyOf(tx, job.id, CHANGES_SHOWN)).filter(({ at }) => at.getTime() > Number(seen));
  const story = since.map((entry) => `${timeWords(entry.at)}: ${historyWords(entry)}.`);
  throw changedSince(...story, `It is now ${stateWords(job)}.`);
}

/** The version of what only people change is the ID of its latest audit entry. */
export const subjectVersion = ({ pool }: Context, subject: AuditSubject): Promise<string> =>
  inTransaction(pool, async (db) => String((await changesTo(db, subject, 1))[0]?.id ?? 0));

/** Locks the subject for this transaction, and returns its latest changes, newest first. */
export async function refuseChangedSubject(
  tx: Database,
  subject: AuditSubject,
  { seen }: Author,
): Promise<AuditEntry[]> {
  await lockSubject(tx, subject);
  const latest = await changesTo(tx, subject, 10 * CHANGES_SHOWN);
  if (seen === undefined || seen === String(latest[0]?.id ?? 0)) return latest;
  const since = latest.filter(({ id }) => id > Number(seen)).slice(0, CHANGES_SHOWN);
  throw changedSince(...since.reverse().map(entryWords));
}

/** What a pause or a resume did. */
export interface PauseResult {
  readonly changed: boolean;
  /** For a pause that found one in force: who made that one. */
  readonly earlier?: Pick<AuditEntry, "actor" | "reason" | "at">;
}

/**
 * Pauses or resumes something in `change`, which answers whether it was not so already. A second pause
 * is never stale, and is recorded too: whoever resumes should find both reasons.
 */
export async function switchPause(
  tx: Database,
  subject: AuditSubject,
  { action, paused }: { action: string; paused: boolean },
  author: Author,
  change: () => Promise<boolean>,
): Promise<PauseResult> {
  const latest = await refuseChangedSubject(tx, subject, paused ? { ...author, seen: undefined } : author);
  const changed = await change();
  const { consumer, named } = subject;
  const detail = { ...(named && { [named[0]]: named[1] }), ...(!changed && { alreadyPaused: true }) };
  if (changed || paused) await recordChange(tx, author, { action, consumer, detail });
  const first =
    paused && !changed && latest.find((entry) => entry.action === action && !entry.detail.alreadyPaused);
  return first
    ? { changed, earlier: { actor: first.actor, reason: first.reason, at: first.at } }
    : { changed };
}

export function pauseWords(
  kind: keyof typeof PAUSE_EFFECTS,
  name: string,
  paused: boolean,
  { changed, earlier }: PauseResult,
): string {
  const effects = PAUSE_EFFECTS[kind];
  if (changed)
    return (paused ? `Paused ${name}. ${effects.paused}` : `Resumed ${name}. ${effects.resumed}`).trim();
  if (!paused) return `${name} was not paused.`;
  const who = earlier ? `, by ${earlier.actor} at ${timeWords(earlier.at)} (${earlier.reason})` : "";
  return `${name} was paused already${who}. Both reasons are kept.`;
}
