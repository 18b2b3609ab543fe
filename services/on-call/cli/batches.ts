import { counted, number } from "../../runtime/quantities.ts";
import {
  type BatchStatus,
  type BatchWait,
  batchStatus,
  endBatchNow,
  listBatches,
  MORE_WAITS_WORDS,
} from "../operations/batches.ts";
import type { Context } from "../operations/context.ts";
import { waitWords } from "../operations/result-words.ts";
import { timestamp } from "../operations/words.ts";
import type { Batch } from "../queries/batches.ts";
import { ROWS_SHOWN } from "./options.ts";
import {
  authorOf,
  type ChangeOptions,
  columns,
  NEEDS_A_PERSON,
  oneLine,
  printList,
  type ReadOptions,
  report,
  shortened,
} from "./terminal.ts";

export function list(context: Context, options: ReadOptions & { all?: boolean }): Promise<void> {
  return printList(options, (limit) => listBatches(context, options.all === true, limit), {
    none: options.all ? "No batches." : "No open batches.",
    head: ["ID", "STARTED", "TYPE", "STATE", "TOTAL", "DONE", "GIVEN UP", "OPEN"],
    cells: ({ id, createdAt, type, state, total, done, givenUp, open }) => [
      id,
      timestamp(createdAt),
      type,
      state,
      total,
      done,
      givenUp,
      open,
    ],
  });
}

function stateWords({ state, whenFinished }: Batch): string {
  switch (state) {
    case "open":
      return `It is open, and will publish ${whenFinished} when none is left.`;
    case "finished":
      return `It is finished, and has published ${whenFinished}.`;
    case "cancelled":
      return `It is cancelled, and will never publish ${whenFinished}.`;
  }
}

const summary = (batch: Batch): string[] => [
  `Batch ${batch.id}, of ${counted(batch.total, `${batch.type} event`)}: ${number(batch.done)} done, ${number(batch.givenUp)} given up, ${number(batch.open)} open.`,
  stateWords(batch),
];

function waitLine(wait: BatchWait): string {
  const tenant = wait.on?.kind === "tenant" ? ` of tenant ${wait.on.tenant}` : "";
  const longest = `${wait.events > 1 ? "Longest" : "See"}: search ${wait.longestEventId}`;
  return oneLine(`  ${counted(wait.events, "event")}${tenant}: ${waitWords(wait)}. ${longest}`);
}

function owedWords({ owed, waits, hasMoreWaits, deadLetters }: BatchStatus): string[] {
  const lines = owed.flatMap(({ consumer, events }) => [
    `${consumer} has no result for ${counted(events, "event")}.`,
    ...waits.filter((wait) => wait.consumer === consumer).map(waitLine),
  ]);
  if (hasMoreWaits) lines.push(MORE_WAITS_WORDS);
  if (deadLetters.length === 0) return lines;
  const rows = deadLetters.map(({ id, consumer, key, cause }) => [
    String(id),
    consumer,
    key,
    shortened(cause),
  ]);
  return [
    ...lines,
    "",
    "These dead letters hold it. Redrive or discard them:",
    ...columns([["ID", "CONSUMER", "KEY", "CAUSE"], ...rows]),
  ];
}

export async function status(context: Context, options: ReadOptions, id: string): Promise<void> {
  const limit = options.limit ?? (options.json ? Number.MAX_SAFE_INTEGER - 1 : ROWS_SHOWN);
  const batch = await batchStatus(context, id, limit);
  const isOpen = batch.state === "open";
  report(options, batch, () => [...summary(batch), ...(isOpen ? owedWords(batch) : [])]);
  if (isOpen && batch.deadLetterCount > limit)
    console.error(`There are more than these ${number(limit)}. Raise --limit to see them.`);
  if (isOpen && batch.deadLetters.length > 0) process.exitCode = NEEDS_A_PERSON;
}

const ending =
  (how: "publish" | "cancel") =>
  async (context: Context, options: ChangeOptions & ReadOptions, id: string): Promise<void> => {
    const batch = await endBatchNow(context, id, how, authorOf(options));
    report(options, batch, () => summary(batch));
  };

export const runNow = ending("publish");
export const cancel = ending("cancel");
