import { MAX_BODY_BYTES } from "../../app/reference.ts";
import { counted, duration, number } from "../../runtime/quantities.ts";
import type { Context } from "../operations/context.ts";
import { movesOf } from "../operations/correction.ts";
import type { LetterFilter } from "../operations/dead-letters.ts";
import { discard, discardPlanWords, discardWords, planDiscard } from "../operations/discard.ts";
import { Refusal } from "../operations/errors.ts";
import { planRedrive, redrive, watchRedrive, wentWell } from "../operations/redrive.ts";
import { redriveWords } from "../operations/redrive-report.ts";
import { countsTable, type FilterOptions, filterOf } from "./dead-letters.ts";
import {
  authorOf,
  type ChangeOptions,
  NEEDS_A_PERSON,
  oneLine,
  readText,
  report,
  watched,
} from "./terminal.ts";

type RepairOptions = FilterOptions & ChangeOptions & { readonly dryRun?: boolean };

interface RedriveOptions extends RepairOptions {
  readonly count?: number;
  readonly rate: number;
  readonly canaries: number;
  readonly wait: number;
  readonly body?: string;
  readonly newKey?: boolean;
  readonly follow?: boolean;
}

const selectionOf = (options: FilterOptions, ids: number[]): LetterFilter => ({
  ...filterOf(options),
  ids: ids.length > 0 ? ids : undefined,
});

export async function redriveLetters(
  context: Context,
  options: RedriveOptions,
  ids: number[],
): Promise<void> {
  const { count, rate, canaries, wait: waitSeconds, body, newKey } = options;
  const correctedBody = body === undefined ? undefined : await readText(body, MAX_BODY_BYTES / 2 ** 20);
  const request = {
    filter: selectionOf(options, ids),
    count,
    rate,
    canaries,
    waitSeconds,
    correctedBody,
    newKey,
  };
  if (options.dryRun) {
    const { counts, total, corrected, version } = await planRedrive(context, request);
    return report(options, { total, counts, corrected, version }, () => [
      ...countsTable(counts),
      "",
      `Would redrive ${counted(total, "dead letter")}, at ${number(rate)} a second, in about ${duration(total / rate)}.`,
      ...(corrected ? [`It would run with the corrected body, under the key "${corrected.to}".`] : []),
      ...(corrected ? movesOf(corrected).map((move) => oneLine(`That changes ${move}.`)) : []),
    ]);
  }
  const result = await watched(async (watch) => {
    const sent = await redrive(context, request, authorOf(options), watch);
    return options.follow && sent.id ? watchRedrive(context, sent.id, watch) : sent;
  });
  const toFollow = result.state === "ended" ? [] : [`To follow them: onceward redrive watch ${result.id}`];
  report(options, result, () => [...redriveWords(result).map(oneLine), ...toFollow]);
  // Without --follow, results that happen to be in already must not decide the exit code.
  if (options.follow ? !wentWell(result) : result.halted || result.held > 0)
    process.exitCode = NEEDS_A_PERSON;
}

export async function discardLetters(
  context: Context,
  options: RepairOptions & { all?: boolean },
  ids: number[],
): Promise<void> {
  const filter = selectionOf(options, ids);
  if (options.dryRun) {
    const plan = await planDiscard(context, filter);
    const { counts, expected, version } = plan;
    return report(options, { ...expected, counts, version }, () => [
      ...countsTable(counts),
      "",
      ...discardPlanWords(plan, { hints: true }),
    ]);
  }
  if (!options.all && Object.values(filter).every((value) => value === undefined)) {
    throw new Refusal("Say which dead letters to discard: by ID, with a filter, or with --all.");
  }
  const result = await watched((watch) => discard(context, filter, authorOf(options), watch));
  report(options, result, () => discardWords(result, { hints: true }));
  if (result.stopped || Object.keys(result.left).length > 0) process.exitCode = NEEDS_A_PERSON;
}
