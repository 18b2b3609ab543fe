import { randomUUID } from "node:crypto";
import { changesTo, lockSubject } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { isUuid } from "../../app/identity.ts";
import { type LetterRow, noteRedrivenBy, readLetter, selectLetters } from "../../deliveries/dead-letters.ts";
import { counted, duration, number } from "../../runtime/quantities.ts";
import { pause } from "../../runtime/timing.ts";
import type { Watch } from "../../runtime/watch.ts";
import { databaseNow } from "../queries/activity.ts";
import {
  addRedrive,
  countResults,
  failureOfLetter,
  type ListedRedrive,
  lockRedrive,
  type RedriveState,
  selectHolds,
  selectRedrives,
} from "../queries/redrives.ts";
import { changedSince } from "./changes.ts";
import { refuseClaimedLetters } from "./claimed-letters.ts";
import { type Author, type Context, recordChange, requireSupervisor } from "./context.ts";
import { type Correction, checkCorrection, correctionDetail, refile } from "./correction.ts";
import {
  consumerOf,
  LETTERS_SUBJECT,
  type LetterFilter,
  pinSelection,
  queryOf,
  type Selection,
  totalOf,
} from "./dead-letters.ts";
import { Refusal } from "./errors.ts";
import { REDRIVE_DEFAULTS } from "./input.ts";
import { NONE_WAITS, type RedriveReport, redriveWords } from "./redrive-report.ts";
import { advanceRedrive, haltRedrive, redriveLetter, unsentOf } from "./redrive-steps.ts";

const WATCH_MS = 250;
const HOLDS_NAMED = 5;

export interface RedriveRequest {
  /** A UUID of yours. Starting it a second time starts nothing. */
  readonly id?: string;
  readonly filter: LetterFilter;
  /** The most to send. */
  readonly count?: number;
  /** Letters a second. */
  readonly rate?: number;
  /** How many must succeed before the rest are sent. */
  readonly canaries?: number;
  /** How long to wait for their results. */
  readonly waitSeconds?: number;
  /** Replaces the body of the one dead letter that the filter names. */
  readonly correctedBody?: string;
  /** Lets that body give the job another key, group, tenant or singleton. */
  readonly newKey?: boolean;
}

export interface RedrivePlan extends Selection {
  /** How many would be sent. */
  readonly total: number;
  readonly corrected?: Correction;
}

export interface Redrive extends RedriveReport {
  readonly id: string;
  readonly actor: string;
  readonly reason: string;
  readonly consumer: string | null;
  readonly startedAt: Date;
}

const NOTHING: RedriveReport = {
  id: null,
  state: "ended",
  total: 0,
  sent: 0,
  skipped: 0,
  held: 0,
  unsent: 0,
  halted: null,
  holds: [],
  done: 0,
  failedAgain: 0,
  givenUp: 0,
  heldAgain: 0,
  open: 0,
};

function checkLimits({ count = 1, rate = 1, canaries = 0, waitSeconds = 1 }: RedriveRequest): void {
  const areWhole = Number.isInteger(count) && count > 0 && Number.isInteger(canaries) && canaries >= 0;
  if (!areWhole || !(rate > 0 && Number.isFinite(rate)) || !(waitSeconds > 0 && Number.isFinite(waitSeconds)))
    throw new Refusal("A redrive's count and canaries must be whole numbers, and its rate and wait above 0.");
}

/** Returns the dead letter too, if the request corrects one. */
async function planIn(
  tx: Database,
  context: Context,
  request: RedriveRequest,
  seen: string | undefined,
): Promise<{ plan: RedrivePlan; letter?: LetterRow }> {
  const { filter, correctedBody } = request;
  requireSupervisor(context.topology, "A redrive");
  checkLimits(request);
  // Before the selection is read: a redrive that claims nothing by now has committed all that it sent.
  // A correction is sent at once, and a redrive that comes to its letter later skips it.
  if (correctedBody === undefined) await refuseClaimedLetters(tx, queryOf(context, filter));
  const selection = await pinSelection(tx, context, filter, seen);
  const matching = totalOf(selection.counts);
  const plan = { ...selection, total: Math.min(matching, request.count ?? Number.POSITIVE_INFINITY) };
  if (correctedBody === undefined) return { plan };
  const [letter, second] = await selectLetters(tx, queryOf(context, selection.filter), 2);
  if (!letter) throw new Refusal(NONE_WAITS);
  if (second) throw new Refusal(`A corrected body is for one dead letter, and ${number(matching)} match.`);
  const corrected = await checkCorrection(tx, context, letter, correctedBody, request.newKey === true);
  return { plan: { ...plan, corrected }, letter };
}

/** The dry run. */
export async function planRedrive(
  context: Context,
  request: RedriveRequest,
  seen?: string,
): Promise<RedrivePlan> {
  return (await inTransaction(context.pool, (tx) => planIn(tx, context, request, seen))).plan;
}

function firstState(context: Context, request: RedriveRequest, plan: RedrivePlan, now: Date): RedriveState {
  const { rate = REDRIVE_DEFAULTS.rate, canaries = REDRIVE_DEFAULTS.canaries } = request;
  const { waitSeconds = REDRIVE_DEFAULTS.waitSeconds } = request;
  const firstIds = plan.counts.slice(0, canaries).map((row) => row.firstId);
  const after = plan.counts.reduce((first, row) => Math.min(first, row.firstId), Number.MAX_SAFE_INTEGER) - 1;
  const sending = {
    // A letter that another run has in flight is not selected, and must not join in if it fails again.
    query: { ...queryOf(context, plan.filter), exceptFailedSince: now },
    firstIds,
    firstsTried: 0,
    after,
    isProven: canaries === 0,
  };
  return { sending, total: plan.total, rate, canaries, waitSeconds, sent: 0, skipped: 0, held: 0 };
}

/**
 * Stores a redrive, which the supervisor then carries out: a few dead letters first and, once those have
 * completed, the rest at the given rate. Returns its ID, or undefined if no dead letter matches.
 */
export async function startRedrive(
  context: Context,
  request: RedriveRequest,
  author: Author,
): Promise<string | undefined> {
  const { id = randomUUID(), correctedBody } = request;
  if (!isUuid(id)) throw new Refusal("A redrive's id must be a UUID in lower case.");
  return inTransaction(context.pool, async (tx) => {
    // Redrives start one at a time, so that each sees which letters the one before has claimed.
    await lockSubject(tx, LETTERS_SUBJECT);
    if ((await selectRedrives(tx, { id }, 1)).length > 0) return id;
    const { plan, letter } = await planIn(tx, context, request, author.seen);
    if (plan.total === 0) return undefined;
    const state = { ...firstState(context, request, plan, await databaseNow(tx)), sent: letter ? 1 : 0 };
    if (letter) {
      const before = await readLetter(tx, letter.id);
      // Here and not in a step, so that the body is never stored with the redrive.
      if ((await redriveLetter(tx, context, letter, author, correctedBody)) !== "sent")
        throw changedSince("That dead letter no longer waits for a redrive.");
      if (plan.corrected && before) await refile(tx, context.topology, before, plan.corrected);
      await noteRedrivenBy(tx, id, [letter.id]);
    }
    const detail = {
      run: id,
      filter: request.filter,
      count: state.sent,
      of: plan.total,
      rate: state.rate,
      ...(plan.corrected && correctionDetail(plan.corrected)),
    };
    const auditId = await recordChange(tx, author, {
      action: "dlq redrive",
      consumer: consumerOf(plan),
      detail,
    });
    await addRedrive(tx, id, auditId, state);
    return id;
  });
}

async function haltWords(
  db: Database,
  id: string,
  { halt, waitSeconds }: RedriveState,
): Promise<string | null> {
  if (!halt) return null;
  if (halt.kind === "stopped") {
    const [stop] = await changesTo(db, { actions: ["redrive stop"], named: ["run", id] }, 1);
    return `it was stopped${stop ? ` by ${stop.actor} (${stop.reason})` : ""}. Run it again to carry on.`;
  }
  if (halt.kind === "failed")
    return `dead letter ${halt.letter} failed again: ${await failureOfLetter(db, halt.letter)}`;
  return `${counted(halt.open, "job")} had no result after ${duration(waitSeconds)}. Check that the supervisor and the workers run, and that no pause or outage holds the consumer or the jobs' tenants.`;
}

async function reportOf(db: Database, run: ListedRedrive): Promise<Redrive> {
  const { id, actor, reason, consumer, startedAt, nextAt, state } = run;
  const { total, sent, skipped, held } = state;
  const results = (!nextAt && state.results) || (await countResults(db, id));
  return {
    id,
    actor,
    reason,
    consumer,
    startedAt,
    total,
    sent,
    skipped,
    held,
    unsent: unsentOf(state),
    ...results,
    state: state.sending ? "sending" : results.open > 0 ? "following" : "ended",
    halted: await haltWords(db, id, state),
    holds: results.open > 0 ? await selectHolds(db, id, HOLDS_NAMED) : [],
  };
}

function readRedrives(
  { pool }: Context,
  wanted: Parameters<typeof selectRedrives>[1],
  limit: number,
): Promise<Redrive[]> {
  return inTransaction(pool, async (db) => {
    const reports = [];
    for (const run of await selectRedrives(db, wanted, limit)) {
      // Under its lock, so that its counts and its letters are of one moment. One that has ended stays as it is.
      const locked = run.nextAt && (await lockRedrive(db, run.id));
      reports.push(await reportOf(db, locked || run));
    }
    return reports;
  });
}

/** Newest first. */
export const listRedrives = (
  context: Context,
  { underWay }: { underWay?: boolean },
  limit: number,
): Promise<Redrive[]> => readRedrives(context, { underWay }, limit);

export async function findRedrive(context: Context, text: string): Promise<Redrive | undefined> {
  const id = text.trim().toLowerCase();
  return isUuid(id) ? (await readRedrives(context, { id }, 1))[0] : undefined;
}

export async function readRedrive(context: Context, id: string): Promise<Redrive> {
  const found = await findRedrive(context, id);
  if (!found) throw new Refusal(`There is no redrive "${id}".`, "`redrive list` has their IDs.");
  return found;
}

/** It sends no more, and goes on following what it has sent. */
export async function stopRedrive(context: Context, id: string, author: Author): Promise<Redrive> {
  const found = await readRedrive(context, id);
  await inTransaction(context.pool, async (tx) => {
    const run = await lockRedrive(tx, found.id);
    if (!run || !(await haltRedrive(tx, run))) return;
    const detail = { run: run.id, sent: run.state.sent, of: run.state.total };
    await recordChange(tx, author, { action: "redrive stop", consumer: run.consumer ?? undefined, detail });
  });
  return readRedrive(context, id);
}

/** Reports on it until each letter has a result, or the signal aborts. */
export async function watchRedrive(
  context: Context,
  id: string,
  { signal, onProgress }: Watch = {},
): Promise<Redrive> {
  for (;;) {
    const report = await readRedrive(context, id);
    if (report.state === "ended" || signal?.aborted) return report;
    onProgress?.(redriveWords(report).join(" "));
    await pause(WATCH_MS, signal);
  }
}

/** Starts a redrive, and drives it until it sends no more. The signal stops it. */
export async function redrive(
  context: Context,
  request: RedriveRequest,
  author: Author,
  { signal, onProgress }: Watch = {},
): Promise<RedriveReport> {
  const id = await startRedrive(context, request, author);
  if (!id) return NOTHING;
  for (let shownAt = 0; !signal?.aborted; ) {
    const { waitMs, isSending } = await advanceRedrive(context, id);
    if (!isSending) return readRedrive(context, id);
    if (onProgress && performance.now() - shownAt > 4 * WATCH_MS) {
      onProgress(redriveWords(await readRedrive(context, id)).join(" "));
      shownAt = performance.now();
    }
    await pause(Math.min(waitMs, WATCH_MS), signal);
  }
  return stopRedrive(context, id, { actor: author.actor, reason: "Interrupted in the terminal" });
}

/** False if it left something that needs a person. */
export const wentWell = ({ halted, held, failedAgain, givenUp, heldAgain }: RedriveReport): boolean =>
  halted === null && held + failedAgain + givenUp + heldAgain === 0;
