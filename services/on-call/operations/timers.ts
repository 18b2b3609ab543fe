import { type Database, inTransaction } from "../../../db/connection.ts";
import { subjectOfEvent } from "../../erasure/subject-links.ts";
import {
  findTimer,
  makeTimerDue,
  pendingTimers,
  removeTimer,
  type Timer,
  type TimerFilter,
} from "../../events/timers.ts";
import { setterOfTimer } from "../queries/story.ts";
import { entryWords, refuseChangedSubject } from "./changes.ts";
import { type Author, type Context, recordChange, requireSupervisor } from "./context.ts";
import { Refusal } from "./errors.ts";

/** Earliest first. */
export const listTimers = (
  { pool }: Context,
  { name, type }: TimerFilter,
  limit: number,
): Promise<(Timer & { data: unknown })[]> =>
  inTransaction(pool, (db) => pendingTimers(db, { name: name?.trim(), type: type?.trim() }, limit));

/** The supervisor sends a timer within a second or two. */
const SENDING_MS = 10_000;

export const isOverdue = (dueAt: Date): boolean => dueAt.getTime() + SENDING_MS < Date.now();

export const OVERDUE_WORDS = "it is due, and waits for the supervisor to send it";

const noSuchTimer = (nameOrId: string): Refusal =>
  new Refusal(
    `No pending timer has the name or event ID "${nameOrId}". It may be sent, moved or cancelled already.`,
  );

export async function readTimer({ pool }: Context, nameOrId: string): Promise<Timer> {
  const timer = await inTransaction(pool, (db) => findTimer(db, nameOrId));
  if (!timer) throw noSuchTimer(nameOrId);
  return timer;
}

/** A timer that was run keeps its row until the supervisor sends it, so only the audit list knows. */
async function refuseEndedTimer(
  tx: Database,
  nameOrId: string,
  eventId: string,
  author: Author,
): Promise<void> {
  const subject = { actions: ["timer run", "timer cancel"], named: ["eventId", eventId] } as const;
  const [ending] = await refuseChangedSubject(tx, subject, { ...author, seen: undefined });
  if (ending)
    throw new Refusal(
      `No pending timer has the name or event ID "${nameOrId}" any more. ${entryWords(ending)}`,
    );
}

function changeTimer(
  { pool }: Context,
  nameOrId: string,
  author: Author,
  action: string,
  change: typeof removeTimer,
): Promise<Timer> {
  return inTransaction(pool, async (tx) => {
    const found = await findTimer(tx, nameOrId);
    await refuseEndedTimer(tx, nameOrId, found?.eventId ?? nameOrId, author);
    const job = found && (await setterOfTimer(tx, found.eventId));
    // By the ID that was locked and checked: the name may be another timer's by now.
    const timer = found && (await change(tx, found.eventId));
    if (!timer) throw noSuchTimer(nameOrId);
    // The entry outlasts the event's link to its subject, and an erasure must still find it.
    const subject = await subjectOfEvent(tx, timer.eventId);
    await recordChange(tx, author, { action, detail: { ...timer, subject, job } });
    return timer;
  });
}

export const cancelPendingTimer = (context: Context, nameOrId: string, author: Author): Promise<Timer> =>
  changeTimer(context, nameOrId, author, "timer cancel", removeTimer);

export function runTimerNow(context: Context, nameOrId: string, author: Author): Promise<Timer> {
  requireSupervisor(context.topology, "Running a timer");
  return changeTimer(context, nameOrId, author, "timer run", makeTimerDue);
}
