import { inTransaction, withDatabase } from "../../db/connection.ts";
import { lockJob } from "../../db/jobs.ts";
import { type LetterCount, readLetter } from "../../db/operations/dead-letters.ts";
import { canariesFirst, watchCanaries } from "./canary.ts";
import { type Author, type Context, recordChange, requireSupervisor, type Watch } from "./context.ts";
import { type Letter, type LetterFilter, pinSelection, totalOf } from "./dead-letters.ts";
import { Refusal } from "./errors.ts";
import { parseJson, REDRIVE_DEFAULTS } from "./input.ts";
import { isUnknown } from "./job.ts";
import { pacer } from "./pace.ts";
import { noteDecision, reopen } from "./reopen.ts";
import { counted, number } from "./words.ts";

/** SQS's own limit, so no worker meets a body that it could not have received. */
export const MAX_BODY_MIB = 1;

export interface RedriveRequest extends Partial<typeof REDRIVE_DEFAULTS> {
  readonly filter: LetterFilter;
  /** The most to send. */
  readonly count?: number;
  /** Replaces the body of the one dead letter that the filter names. */
  readonly correctedBody?: string;
}

export interface RedrivePlan {
  readonly filter: LetterFilter;
  readonly counts: readonly LetterCount[];
  /** How many would be sent. */
  readonly total: number;
}

export interface RedriveReport {
  sent: number;
  /** Completed, given up or redriven by someone else since the redrive began. */
  skipped: number;
  /** Held for a person, who must say what happened. */
  held: number;
  halted: string | null;
}

function checkCorrection(body: string, counts: readonly LetterCount[]): void {
  if (totalOf(counts) !== 1) {
    throw new Refusal(`A corrected body is for one dead letter, and ${number(totalOf(counts))} match.`);
  }
  if (Buffer.byteLength(body) > MAX_BODY_MIB * 2 ** 20)
    throw new Refusal("The corrected body is over SQS's 1 MiB.");
  parseJson(body, "The corrected body");
  if (["outcome_unknown", "not_recorded"].includes(counts[0]?.meaning ?? "")) throw correctionRefused();
}

const correctionRefused = (): Refusal =>
  new Refusal(
    "This job's outside call happened, or may have, with the old body, so the body cannot change. Redrive it as it is, or settle it with `unknown resolve`.",
  );

/** The dry run. */
export async function planRedrive(context: Context, request: RedriveRequest): Promise<RedrivePlan> {
  requireSupervisor(context.topology, "A redrive");
  const { filter, counts } = await pinSelection(context, request.filter);
  if (request.correctedBody !== undefined) checkCorrection(request.correctedBody, counts);
  return { filter, counts, total: Math.min(totalOf(counts), request.count ?? Number.POSITIVE_INFINITY) };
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
  const detail = { filter: request.filter, count: plan.total, rate, corrected: correctedBody !== undefined };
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
  ...(sent + skipped + held === 0 && !halted
    ? ["None matches that is open and not being redriven already."]
    : []),
  ...(skipped ? [`Skipped ${number(skipped)} that no longer needed it.`] : []),
  ...(held ? [`Left ${number(held)} whose outcome is unknown and held for a person.`] : []),
  ...(halted ? [`Halted, because ${halted}`] : []),
];
