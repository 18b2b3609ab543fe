import type { LetterCount, Meaning } from "../../deliveries/dead-letters.ts";
import { duration } from "../../runtime/quantities.ts";
import type { Context } from "../operations/context.ts";
import { MAX_INLINE_BYTES } from "../operations/correction.ts";
import { type LetterFilter, listLetters, showLetter, summarizeLetters } from "../operations/dead-letters.ts";
import { MEANING_WORDS, meaningWords, SOURCE_WORDS, timestamp, withheldWords } from "../operations/words.ts";
import { historyRows, stackLines } from "./job.ts";
import { noteRedrivesUnderWay } from "./redrives.ts";
import { columns, indented, print, printList, type ReadOptions, report } from "./terminal.ts";

export interface FilterOptions extends ReadOptions {
  readonly tenant?: string;
  readonly cause?: string;
  readonly thrownFrom?: string;
  readonly meaning?: Meaning;
  readonly key?: string;
  readonly since?: Date;
  readonly until?: Date;
}

export function filterOf({
  consumer,
  tenant,
  cause,
  thrownFrom,
  meaning,
  key,
  since,
  until,
}: FilterOptions): LetterFilter {
  return { consumer, tenant, cause, thrownFrom, meaning, key, since, until };
}

export function countsTable(counts: readonly LetterCount[]): string[] {
  if (counts.length === 0) return ["No open dead letters match."];
  const rows = counts.map((row) => [
    row.consumer,
    row.count,
    row.redriving,
    meaningWords(row),
    timestamp(row.firstDeadAt),
    timestamp(row.lastDeadAt),
    row.thrownFrom,
    row.cause,
  ]);
  return [
    columns([
      ["CONSUMER", "COUNT", "REDRIVING", "MEANING", "FIRST", "LAST", "THROWN FROM", "CAUSE"],
      ...rows,
    ]).join("\n"),
  ];
}

export async function summary(context: Context, options: FilterOptions): Promise<void> {
  const counts = await summarizeLetters(context, filterOf(options));
  const meanings = [...new Set(counts.map((row) => MEANING_WORDS[row.meaning]))];
  const advice = meanings.map(({ label, advice }) => `${label}: ${advice}`);
  report(options, counts, () => [...countsTable(counts), ...(advice.length > 0 ? ["", ...advice] : [])]);
  await noteRedrivesUnderWay(context);
}

export async function list(context: Context, options: FilterOptions & { resolved?: boolean }): Promise<void> {
  const filter = { ...filterOf(options), includeResolved: options.resolved };
  await printList(options, (limit) => listLetters(context, filter, limit), {
    none: "No dead letters match.",
    head: ["ID", "CONSUMER", "KEY", "AGE", "DEAD FOR", "ATTEMPTS", "MEANING", "CAUSE"],
    cells: (letter) => [
      String(letter.id),
      letter.consumer,
      letter.key,
      duration(letter.ageSeconds),
      duration(letter.deadSeconds),
      letter.attempts,
      `${meaningWords(letter)}${letter.redrivenAt && !letter.resolvedAt ? ", redriving" : ""}`,
      letter.cause,
    ],
  });
  await noteRedrivesUnderWay(context);
}

export async function show(
  context: Context,
  options: ReadOptions & { body?: boolean },
  id: number,
): Promise<void> {
  const letter = await showLetter(context, id, options.body || options.json ? undefined : MAX_INLINE_BYTES);
  if (options.body) {
    // A file or a pipe gets the exact text.
    if (process.stdout.isTTY) print(letter.body);
    else process.stdout.write(letter.body);
    return;
  }
  report(options, letter, () => [
    `Dead letter ${letter.id}: ${meaningWords(letter)}`,
    MEANING_WORDS[letter.meaning].advice,
    "",
    ...columns([
      ["Consumer", letter.consumer],
      ["Key", letter.key],
      ["Job", letter.jobId],
      ["Group", letter.groupId],
      ...(letter.tenant === null ? [] : [["Tenant", letter.tenant]]),
      ["Cause", letter.cause],
      ["Last error", letter.reason],
      ...(letter.thrownFrom === null ? [] : [["Thrown from", letter.thrownFrom]]),
      ["Attempts", letter.attempts],
      ...(letter.receiveCount > 0 ? [["Receives", letter.receiveCount]] : []),
      ["Redrives", letter.redrives],
      ["Total age", `${duration(letter.ageSeconds)}, enqueued ${timestamp(letter.enqueuedAt)}`],
      ["Dead for", `${duration(letter.deadSeconds)}, since ${timestamp(letter.deadAt)}`],
      ...(SOURCE_WORDS[letter.source] === null ? [] : [["Came from", SOURCE_WORDS[letter.source]]]),
      ["Message", letter.messageId],
      ["Attributes", JSON.stringify(letter.attributes)],
    ]),
    "",
    "History",
    ...columns(historyRows(letter.history)).map(indented),
    ...stackLines(letter.history),
    "",
    "Body",
    indented(letter.withheldBytes ? withheldWords(id, letter.withheldBytes) : letter.body),
    ...Object.entries({
      "Body before its correction": letter.correction?.before,
      "Corrected body": letter.correction?.after,
    }).flatMap(([title, body]) => (body && body !== letter.body ? ["", title, indented(body)] : [])),
  ]);
}
