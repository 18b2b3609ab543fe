import { pauseWords } from "../operations/changes.ts";
import type { Context } from "../operations/context.ts";
import {
  futureWords,
  listSchedules,
  planScheduleRun,
  runScheduleNow,
  type ScheduleFilter,
  type ScheduleStatus,
  setSchedulePaused,
} from "../operations/schedules.ts";
import { timestamp } from "../operations/words.ts";
import {
  authorOf,
  type ChangeOptions,
  NEEDS_A_PERSON,
  oneLine,
  printList,
  type ReadOptions,
  report,
  shortened,
} from "./terminal.ts";

type Options = ChangeOptions & ReadOptions;

export async function list(context: Context, options: ReadOptions & ScheduleFilter): Promise<void> {
  const { name, troubled } = options;
  let schedules: ScheduleStatus[] = [];
  async function read(limit: number): Promise<ScheduleStatus[]> {
    schedules = await listSchedules(context, { name, troubled }, limit);
    return schedules;
  }
  await printList(options, read, {
    none: name !== undefined || troubled ? "No schedule matches." : "The app has no schedules.",
    head: ["NAME", "CRON", "ZONE", "TYPE", "LAST", "RUN BY HAND", "NEXT", "STATE"],
    cells: ({
      name,
      cron,
      timeZone,
      type,
      lastTickAt,
      lastManualRun,
      nextTickAt,
      state,
      pausedReason,
      failure,
    }) => [
      name,
      cron,
      timeZone,
      type,
      lastTickAt && timestamp(lastTickAt),
      lastManualRun && `${timestamp(lastManualRun.at)} by ${lastManualRun.actor}`,
      nextTickAt && timestamp(nextTickAt),
      [state, shortened(pausedReason ?? failure)].filter(Boolean).join(": "),
    ],
  });
  if (schedules.some(({ state }) => state === "overdue")) {
    console.error(
      "A tick is overdue. Either no supervisor runs, or this list or its log says why the schedule's data failed.",
    );
    process.exitCode = NEEDS_A_PERSON;
  }
}

const switching =
  (paused: boolean) =>
  async (context: Context, options: Options, name: string): Promise<void> => {
    const result = await setSchedulePaused(context, name, paused, authorOf(options));
    report(options, { name, ...result }, () => [oneLine(pauseWords("schedule", name, paused, result))]);
  };

export const pause = switching(true);
export const resume = switching(false);

export async function runNow(
  context: Context,
  options: Options & { time?: Date; future?: boolean; dryRun?: boolean },
  name: string,
): Promise<void> {
  const { time } = options;
  if (options.dryRun) {
    const plan = await planScheduleRun(context, { name, time });
    return report(options, plan, () => [
      oneLine(`Would publish a tick of ${name} for ${timestamp(plan.time)}, as ${plan.type}:`),
      JSON.stringify(plan.data, null, 2),
      ...(plan.secondsAhead > 0 ? [futureWords(plan)] : []),
    ]);
  }
  // A person can be asked. A script that gives a future time goes on working, and is warned.
  const allowFuture = options.future === true || !process.stdin.isTTY;
  const ran = await runScheduleNow(context, { name, time, allowFuture }, authorOf(options));
  if (ran.secondsAhead > 0 && !options.future) console.error(futureWords(ran));
  report(options, ran, () => [
    oneLine(`Published a tick of ${name} for ${timestamp(ran.time)}, as event ${ran.eventId}.`),
  ]);
}
