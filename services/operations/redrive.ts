import { inTransaction, withDatabase } from "../../db/connection.ts";
import { lockJob } from "../../db/jobs.ts";
import { type LetterCount, readLetter } from "../../db/operations/dead-letters.ts";
import { canariesFirst, watchCanaries } from "./canary.ts";
import { type Author, type Context, recordChange, requireSupervisor, type Watch } from "./context.ts";
import { checkCorrection, correctionRefused } from "./correction.ts";
import { type Letter, type LetterFilter, listLetters, pinSelection, totalOf } from "./dead-letters.ts";
import { Refusal } from "./errors.ts";
import { REDRIVE_DEFAULTS } from "./input.ts";
import { isUnknown } from "./job.ts";
import { pacer } from "./pace.ts";
import { noteDecision, reopen } from "./reopen.ts";
import { counted, number } from "./words.ts";

export interface RedriveRequest extends Partial<typeof REDRIVE_DEFAULTS> {
  readonly filter: LetterFilter;
  /** The most to send. */
  readonly count?: number;
  /** Replaces the body of the one dead letter that the filter names. */
  readonly correctedBody?: string;
  /** Lets that body give the job another key. */
  readonly newKey?: boolean;
}

export interface RedrivePlan {
  readonly filter: LetterFilter;
  readonly counts: readonly LetterCount[];
  /** How many would be sent. */
  readonly total: number;
  /** For a corrected body: the job's key before and after. */
  readonly corrected?: { readonly from: string | null; readonly to: string };
}

export interface RedriveReport {
  sent: number;
  /** Completed, given up or redriven by someone else since the redrive began. */
  skipped: number;
  /** Held for a person, who must say what happened. */
  held: number;
  halted: string | null;
}

const NONE_WAITS =
  "No open dead letter matches. One that was redriven can be sent again once its new attempts have failed.";

/** The dry run. */
export async function planRedrive(context: Context, request: RedriveRequest): Promise<RedrivePlan> {
  requireSupervisor(context.topology, "A redrive");
  const { filter, counts } = await pinSelection(context, request.filter);
  const plan = {
    filter,
    counts,
    total: Math.min(totalOf(counts), request.count ?? Number.POSITIVE_INFINITY),
  };
  if (request.correctedBody === undefined) return plan;
  const [letter, second] = await listLetters(context, filter, 2);
  if (!letter) throw new Refusal(NONE_WAITS);
  if (second)
    throw new Refusal(`A corrected body is for one dead letter, and ${number(totalOf(counts))} match.`);
  const to = await checkCorrection(context, letter, request.correctedBody, request.newKey === true);
  return { ...plan, corrected: { from: letter.key, to } };
}

/** One transaction, so a crash leaves each dead letter either redriven or untouched. */
function redriveOne(
  { pool }: Context,
  { id, jobId }: Letter,
  author: Author,
  correctedBody?: string,
): Promise<"sent" | "skipped" | "held"> {
  return inTransaction(pool, async (tx) => {
    const job = await lockJob(tx, jobId);
    const letter = await readLetter(tx, id);
    if (!job || job.resolvedAt || !letter || letter.resolvedAt || letter.redrivenAt) return "skipped";
    if (job.state === "held") return "held";
    const corrected = correctedBody === undefined ? undefined : { id, body: correctedBody };
    if (corrected && (isUnknown(job) || job.result !== null || job.state === "running"))
      throw correctionRefused();
    await reopen(tx, job, { corrected });
    // If the corrected body fails too it replaces this one, so the history keeps the original.
    await noteDecision(tx, job, "redriven", author, {
      deadLetter: id,
      replacedBody: corrected && letter.body,
    });
    return "sent";
  });
}

/** Sends a few dead letters, waits for them to complete, and then sends the rest at the given rate. */
export async function redrive(
  context: Context,
  request: RedriveRequest,
  author: Author,
  watch: Watch = {},
): Promise<RedriveReport> {
  const { rate = REDRIVE_DEFAULTS.rate, canaries = REDRIVE_DEFAULTS.canaries, correctedBody } = request;
  const { waitSeconds = REDRIVE_DEFAULTS.waitSeconds } = request;
  const plan = await planRedrive(context, request);
  const report: RedriveReport = { sent: 0, skipped: 0, held: 0, halted: null };
  if (plan.total === 0) return report;
  const detail = {
    filter: request.filter,
    count: plan.total,
    rate,
    correctedKey: plan.corrected?.from,
    runsAs: plan.corrected?.to,
  };
  await withDatabase(context.pool, (db) =>
    recordChange(db, author, { action: "dlq redrive", consumer: request.filter.consumer, detail }),
  );

  const turn = pacer(rate, watch.signal);
  const onTrial: number[] = [];
  const judge = async (): Promise<void> => {
    report.halted = (await watchCanaries(context, onTrial.splice(0), waitSeconds, watch)) ?? null;
  };
  for await (const letter of canariesFirst(context, plan, canaries)) {
    await turn();
    if (watch.signal?.aborted) break;
    const outcome = await redriveOne(context, letter, author, correctedBody);
    report[outcome] += 1;
    watch.onProgress?.(`Redriven ${number(report.sent)} of ${number(plan.total)}.`);
    if (outcome === "sent" && report.sent <= canaries) onTrial.push(letter.id);
    if (onTrial.length > 0 && report.sent === canaries) await judge();
    if (report.halted || report.sent === plan.total) break;
  }
  if (onTrial.length > 0) await judge();
  if (watch.signal?.aborted) report.halted ??= "it was stopped. Run it again to carry on.";
  return report;
}

export const redriveWords = ({ sent, skipped, held, halted }: RedriveReport): string[] => [
  `Redrove ${counted(sent, "dead letter")}.`,
  ...(sent + skipped + held === 0 && !halted ? [NONE_WAITS] : []),
  ...(skipped ? [`Skipped ${number(skipped)} that no longer needed it.`] : []),
  ...(held ? [`Left ${number(held)} whose outcome is unknown and held for a person.`] : []),
  ...(halted ? [`Halted, because ${halted}`] : []),
];
