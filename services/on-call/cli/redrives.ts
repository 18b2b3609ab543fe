import type { Context } from "../operations/context.ts";
import { listRedrives, stopRedrive, watchRedrive, wentWell } from "../operations/redrive.ts";
import { redriveWords } from "../operations/redrive-report.ts";
import { timestamp } from "../operations/words.ts";
import { ROWS_SHOWN } from "./options.ts";
import {
  authorOf,
  type ChangeOptions,
  NEEDS_A_PERSON,
  oneLine,
  printList,
  type ReadOptions,
  report,
  watched,
} from "./terminal.ts";

export function list(context: Context, options: ReadOptions): Promise<void> {
  return printList(options, (limit) => listRedrives(context, {}, limit), {
    none: "No redrives.",
    head: ["ID", "STARTED", "WHO", "CONSUMER", "STATE", "WHAT HAPPENED"],
    cells: (run) => [
      run.id,
      timestamp(run.startedAt),
      run.actor,
      run.consumer,
      run.state,
      redriveWords(run).join(" "),
    ],
  });
}

/** On standard error, so that a script which reads the list meets nothing new. */
export async function noteRedrivesUnderWay(context: Context): Promise<void> {
  for (const run of await listRedrives(context, { underWay: true }, ROWS_SHOWN)) {
    if (run.state === "ended") continue;
    const words = redriveWords(run).join(" ");
    console.error(oneLine(`${run.actor}'s redrive ${run.id} is under way (${run.reason}). ${words}`));
  }
}

export async function watch(context: Context, options: ReadOptions, id: string): Promise<void> {
  const result = await watched((watching) => watchRedrive(context, id, watching));
  report(options, result, () => redriveWords(result).map(oneLine));
  if (!wentWell(result)) process.exitCode = NEEDS_A_PERSON;
}

export async function stop(
  context: Context,
  options: ReadOptions & ChangeOptions,
  id: string,
): Promise<void> {
  const result = await stopRedrive(context, id, authorOf(options));
  report(options, result, () => redriveWords(result).map(oneLine));
}
