import { isDeepStrictEqual } from "node:util";
import { amendAuditEntry } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import {
  type LetterQuery,
  type LetterRow,
  noteRedrivenBy,
  readLetter,
  selectLetters,
} from "../../deliveries/dead-letters.ts";
import type { Job } from "../../jobs/job.ts";
import { lockJobs } from "../../jobs/store/store.ts";
import { databaseNow } from "../queries/activity.ts";
import {
  canaryResults,
  countResults,
  dueRedrives,
  type Halt,
  type ListedRedrive,
  lockRedrive,
  type RedriveState,
  type StoredRedrive,
  saveRedrive,
} from "../queries/redrives.ts";
import { type Author, type Context, tellJobs } from "./context.ts";
import { correctionRefused, storeCorrection } from "./correction.ts";

// A redrive is a row, and each step is one transaction under that row's lock. So the terminal that
// started it and any number of supervisors can all drive it, and none of them has to survive.

const LETTERS_A_STEP = 100;
/** Steps come late, so a little lost time is made up. A stall is not, since that would be a burst. */
const CATCH_UP_MS = 100;
const TRIAL_LOOK_MS = 200;
const FOLLOWING = { shortestMs: 200, longestMs: 30_000, shareOfAge: 0.1 };
const IDLE_MS = 500;

type Sending = NonNullable<RedriveState["sending"]>;

/** The state after a step, and when the next one is due. */
interface Stepped {
  readonly state: RedriveState;
  readonly nextAt: number | null;
}

type Wanted = Pick<LetterRow, "id" | "jobId">;
type Outcome = "sent" | "skipped" | "held";

/** Locks the letters' jobs, and says for each letter what a redrive would do with it. */
async function lockForRedrive(
  tx: Database,
  wanted: readonly Wanted[],
): Promise<(letter: Wanted) => { outcome: Outcome; job?: Job }> {
  const jobs = await lockJobs(tx, [...new Set(wanted.map(({ jobId }) => jobId))]);
  const open = await selectLetters(
    tx,
    { ids: wanted.map(({ id }) => id), exceptRedriving: true },
    wanted.length,
  );
  const waiting = new Set(open.map(({ id }) => id));
  return ({ id, jobId }) => {
    const job = jobs.get(jobId);
    if (!job || job.resolvedAt || !waiting.has(id)) return { outcome: "skipped" };
    return job.state === "held" ? { outcome: "held" } : { outcome: "sent", job };
  };
}

export async function redriveLetter(
  tx: Database,
  context: Context,
  wanted: Wanted,
  author: Author,
  correctedBody?: string,
): Promise<Outcome> {
  const { id } = wanted;
  const { outcome, job } = (await lockForRedrive(tx, [wanted]))(wanted);
  const letter = await readLetter(tx, id);
  if (!job || !letter) return outcome;
  const corrected =
    correctedBody === undefined
      ? undefined
      : { id, body: await storeCorrection(tx, context.topology, letter.eventId, correctedBody) };
  // If the corrected body fails too it replaces this one, so the history keeps both.
  const detail = { deadLetter: id, replacedBody: corrected && letter.body, correctedBody: corrected?.body };
  const input = { kind: "redriven", author, detail, corrected } as const;
  if (!(await tellJobs(tx, context, [{ job, input }]))) throw correctionRefused();
  return outcome;
}

/** Those of its selection that it has not come to. */
export const unsentOf = ({ total, sent, skipped, held }: RedriveState): number =>
  Math.max(0, total - sent - skipped - held);

const hasSentAll = (state: RedriveState, sending: Sending): boolean =>
  unsentOf(state) === 0 || sending.isExhausted === true;

function storedQuery({ query }: Sending): LetterQuery {
  const [since, until, exceptFailedSince] = [query.since, query.until, query.exceptFailedSince].map(
    (time) => time && new Date(time),
  );
  return { ...query, since, until, exceptFailedSince };
}

/** The dead letters that it may still send, if any. */
export function lettersAhead(state: RedriveState): LetterQuery | undefined {
  const { sending } = state;
  if (!sending || hasSentAll(state, sending)) return undefined;
  return { ...storedQuery(sending), after: sending.after };
}

/** The oldest of each of the largest causes, then the oldest of all: one repair need not mend every cause. */
async function nextLetters(tx: Database, sending: Sending, count: number): Promise<[LetterRow[], Sending]> {
  const { firstIds, firstsTried, after } = sending;
  const query = storedQuery(sending);
  const ids = firstIds.slice(firstsTried, firstsTried + count);
  if (ids.length > 0)
    return [
      await selectLetters(tx, { ...query, ids }, count),
      { ...sending, firstsTried: firstsTried + ids.length },
    ];
  const page = await selectLetters(tx, { ...query, after }, count);
  const rest = { ...sending, after: page.at(-1)?.id ?? after, isExhausted: page.length < count };
  return [page.filter(({ id }) => !firstIds.includes(id)), rest];
}

/** A job is redriven with all of its dead letters, so those that the run selected count together. */
async function withSiblings(tx: Database, sending: Sending, letters: LetterRow[]): Promise<LetterRow[][]> {
  const jobIds = [...new Set(letters.map(({ jobId }) => jobId))];
  const selected = await selectLetters(tx, { ...storedQuery(sending), jobIds }, Number.MAX_SAFE_INTEGER);
  const siblings = selected.filter(({ id }) => !letters.some((letter) => letter.id === id));
  return [...Map.groupBy([...letters, ...siblings], ({ jobId }) => jobId).values()];
}

async function send(
  tx: Database,
  context: Context,
  run: ListedRedrive,
  sending: Sending,
  now: number,
): Promise<Stepped> {
  const { total, rate, canaries, sent, skipped, held } = run.state;
  const from = Math.max(Number(run.nextAt), now - CATCH_UP_MS);
  const due = 1 + Math.floor(((now - from) / 1000) * rate);
  const room = Math.min(due, LETTERS_A_STEP, unsentOf(run.state), sending.isProven ? total : canaries - sent);
  const [letters, rest] = await nextLetters(tx, sending, room);
  const counts = { sent, skipped, held };
  const sentIds: number[] = [];
  const byJob = await withSiblings(tx, sending, letters);
  const verdictOn = await lockForRedrive(tx, letters);
  const author = { actor: run.actor, reason: run.reason };
  const told = [];
  for (const ofJob of byJob) {
    const ours = ofJob.slice(0, unsentOf({ ...run.state, ...counts }));
    const [first] = ours;
    if (!first) break;
    const { outcome, job } = verdictOn(first);
    const input = { kind: "redriven", author, detail: { deadLetter: first.id } } as const;
    if (job) told.push({ job, input });
    // The siblings of one that was not sent are still there, and get their own turn.
    const settled = outcome === "sent" ? ours : ours.filter((letter) => letters.includes(letter));
    counts[outcome] += settled.length;
    if (outcome === "sent") sentIds.push(...settled.map(({ id }) => id));
  }
  if (!(await tellJobs(tx, context, told))) throw correctionRefused();
  await noteRedrivenBy(tx, run.id, sentIds);
  // Letters that were resolved before the run reached them are in no page, and must be accounted for too.
  if (rest.isExhausted) counts.skipped += unsentOf({ ...run.state, ...counts });
  const state = { ...run.state, ...counts, sending: rest };
  // The rate spaces the letters, and has no say in how soon the last of them is looked at.
  return { state, nextAt: hasSentAll(state, rest) ? now : from + (sentIds.length * 1000) / rate };
}

const halted = (state: RedriveState, halt: Halt, now: number): Stepped => ({
  state: { ...state, sending: undefined, halt },
  nextAt: now,
});

/** Waits for the first few to complete. */
async function judge(
  tx: Database,
  { id, state }: StoredRedrive,
  sending: Sending,
  now: number,
): Promise<Stepped> {
  const { firstToFail, open, done } = await canaryResults(tx, id);
  if (firstToFail !== null) return halted(state, { kind: "failed", letter: firstToFail }, now);
  if (open + done === 0 && !hasSentAll(state, sending)) {
    // They were given up without running, as by an erasure, so another letter goes first.
    const another = { ...state, canaries: state.sent + 1, sending: { ...sending, provenBy: undefined } };
    return { state: another, nextAt: now };
  }
  const { provenBy = now + state.waitSeconds * 1000 } = sending;
  if (open > 0 && now > provenBy) return halted(state, { kind: "no_result", open }, now);
  return {
    state: { ...state, sending: { ...sending, provenBy, isProven: open === 0 } },
    nextAt: now + TRIAL_LOOK_MS,
  };
}

async function follow(tx: Database, { id, state, startedAt }: StoredRedrive, now: number): Promise<Stepped> {
  const results = await countResults(tx, id);
  const { shortestMs, longestMs, shareOfAge } = FOLLOWING;
  const waitMs = Math.min(longestMs, Math.max(shortestMs, (now - startedAt.getTime()) * shareOfAge));
  return { state: { ...state, results }, nextAt: results.open > 0 ? now + waitMs : null };
}

function haltNote(halt: Halt): string {
  if (halt.kind === "failed") return `dead letter #${halt.letter} failed again`;
  return halt.kind === "stopped" ? "it was stopped" : "the first few had no result in time";
}

/** Writes the step, and what the audit list says of the redrive so far. */
async function save(tx: Database, run: StoredRedrive, { state, nextAt }: Stepped): Promise<void> {
  await saveRedrive(tx, run.id, state, nextAt === null ? null : new Date(nextAt));
  const outcomeOf = ({ sent, skipped, held: left, halt, results }: RedriveState): object => {
    const { done, failedAgain, givenUp, heldAgain: held } = results ?? {};
    const notSent = { skipped: skipped || undefined, left: left || undefined };
    return { count: sent, ...notSent, halted: halt && haltNote(halt), done, failedAgain, givenUp, held };
  };
  if (!isDeepStrictEqual(outcomeOf(state), outcomeOf(run.state)))
    await amendAuditEntry(tx, run.auditId, outcomeOf(state));
}

function step(tx: Database, context: Context, run: ListedRedrive, now: number): Promise<Stepped> {
  const { state } = run;
  const { sending, sent, canaries } = state;
  if (!sending) return follow(tx, run, now);
  const isAllSent = hasSentAll(state, sending);
  if (!sending.isProven && sent > 0 && (isAllSent || sent >= canaries)) return judge(tx, run, sending, now);
  return isAllSent
    ? follow(tx, { ...run, state: { ...state, sending: undefined } }, now)
    : send(tx, context, run, sending, now);
}

/** Takes the redrive's next step if it is due. Returns the milliseconds until one is, and whether it still sends. */
export function advanceRedrive(
  context: Context,
  id: string,
): Promise<{ waitMs: number; isSending: boolean }> {
  return inTransaction(context.pool, async (tx) => {
    const run = await lockRedrive(tx, id);
    if (!run?.nextAt) return { waitMs: IDLE_MS, isSending: false };
    const now = (await databaseNow(tx)).getTime();
    const waitMs = run.nextAt.getTime() - now;
    if (waitMs > 0) return { waitMs, isSending: Boolean(run.state.sending) };
    const stepped = await step(tx, context, run, now);
    await save(tx, run, stepped);
    return { waitMs: Math.max(0, (stepped.nextAt ?? now) - now), isSending: Boolean(stepped.state.sending) };
  });
}

/** Sends no more. What it has sent is still followed. False if it had nothing left to send. */
export async function haltRedrive(tx: Database, run: StoredRedrive): Promise<boolean> {
  if (!run.state.sending) return false;
  await save(tx, run, halted(run.state, { kind: "stopped" }, (await databaseNow(tx)).getTime()));
  return true;
}

/** A supervisor's round. Returns the milliseconds until its next. */
export async function advanceRedrives(context: Context): Promise<number> {
  const ids = await inTransaction(context.pool, (db) => dueRedrives(db, IDLE_MS));
  const steps = [];
  for (const id of ids) steps.push(await advanceRedrive(context, id).catch((error: unknown) => ({ error })));
  for (const one of steps) if ("error" in one) throw one.error;
  return Math.min(IDLE_MS, ...steps.flatMap((one) => ("waitMs" in one ? one.waitMs : [])));
}
