import type { TimerFilter } from "../../events/timers.ts";
import type { Context } from "../operations/context.ts";
import { cancelPendingTimer, isOverdue, listTimers, runTimerNow } from "../operations/timers.ts";
import { timestamp } from "../operations/words.ts";
import { authorOf, type ChangeOptions, oneLine, printList, type ReadOptions, report } from "./terminal.ts";

export function list(context: Context, options: ReadOptions & TimerFilter): Promise<void> {
  const isFiltered = options.name !== undefined || options.type !== undefined;
  return printList(options, (limit) => listTimers(context, options, limit), {
    none: isFiltered ? "No pending timer matches." : "No pending timers.",
    head: ["DUE", "TYPE", "NAME", "EVENT"],
    cells: ({ dueAt, type, name, eventId }) => [
      `${timestamp(dueAt)}${isOverdue(dueAt) ? " (overdue)" : ""}`,
      type,
      name,
      eventId,
    ],
  });
}

export async function cancel(
  context: Context,
  options: ChangeOptions & ReadOptions,
  which: string,
): Promise<void> {
  const timer = await cancelPendingTimer(context, which, authorOf(options));
  report(options, timer, () => [oneLine(`Cancelled ${which}. Its ${timer.type} will never be sent.`)]);
}

export async function runNow(
  context: Context,
  options: ChangeOptions & ReadOptions,
  which: string,
): Promise<void> {
  const timer = await runTimerNow(context, which, authorOf(options));
  report(options, timer, () => [oneLine(`${which} is due now. The supervisor will send its ${timer.type}.`)]);
}
