import { causeChain, codeOf, NeverRetry, NotPerformed, RetryLater, Unavailable } from "../../app/errors.ts";
import type { Blame, Failure } from "../../jobs/inputs.ts";
import { storableReason } from "../../jobs/reasons.ts";
import { STALE_LEASE } from "../../jobs/store/fast-paths.ts";
import { isBug, messageOf, tellingCauses } from "../../runtime/outage-log.ts";
import { stackOf } from "../../runtime/stack.ts";
import { KeptWaiting } from "../waiting/waits.ts";
import { DeadlinePassed, JobCancelled, WorkerStopping } from "./deadline.ts";

// Whose fault an error is. Only Onceward's own code makes the two errors that mean an outage, and
// only from what it saw on its own connection, so nothing that a handler throws can pass for one.

/** The database failed, and the job cannot be the cause. */
export class DatabaseDown extends Error {
  override readonly name = "DatabaseDown";
}

/** The connection was lost or stuck under a handler. Nearly always, that too is an outage. */
export class ConnectionLost extends Error {
  override readonly name = "ConnectionLost";
}

/**
 * A COMMIT, or the next job's BEGIN that was sent with it, failed, and the error does not say
 * which. The job's row tells whether it committed. If not, its next run commits by itself.
 */
export class CommitInDoubt extends Error {
  override readonly name = "CommitInDoubt";

  constructor(cause: unknown) {
    super("The commit may have failed", { cause });
  }
}

/** The SQLSTATE of an error that the server sent, whichever copy of `pg` made it. */
export const sqlStateOf = (error: unknown): string | undefined =>
  error instanceof Error && "severity" in error ? codeOf(error) : undefined;

export const SERIALIZATION_FAILURE = "40001";
/** With it: deadlock, lock not available, and a lost lease. */
const CONFLICTS = new Set([SERIALIZATION_FAILURE, "40P01", "55P03", STALE_LEASE]);

export const hasCode = (error: unknown, matches: (code: string) => boolean): boolean =>
  tellingCauses(error).some((link) => matches(codeOf(link) ?? ""));

/** No disk, memory or connections left, a shutdown, or an I/O error. */
export const isServerTrouble = (code: string): boolean =>
  /^(08(?!P01)...|53[0-3]00|57P0.|580[03]0)$/.test(code);

/** For an error of Onceward's own statements. Bad data, a conflict and a bug are no outage. */
export function isOutage(error: unknown): boolean {
  const links = tellingCauses(error);
  const state = links.map(sqlStateOf).find(Boolean);
  return state
    ? !/^(2[123]|40|54|P0)/.test(state)
    : !links.some((link) => isBug(link) || link instanceof RangeError);
}

/** Anything longer is a mistake, such as a time given in place of a duration. */
const LONGEST_RETRY_LATER_SECONDS = 10 * 366 * 86_400;

const waitsTooLong = (error: unknown): error is RetryLater =>
  error instanceof RetryLater && !(error.seconds <= LONGEST_RETRY_LATER_SECONDS);

/** A shorter wait that is asked for again and again is more likely a provider's throttling. */
const PLANNED_SECONDS = 60;

const isPlanned = ({ planned, seconds, cause }: RetryLater): boolean =>
  planned ?? (seconds >= PLANNED_SECONDS && cause === undefined);

function blameOf(error: unknown): Blame {
  if (error instanceof NeverRetry) return "hopeless";
  if (error instanceof RetryLater) return waitsTooLong(error) ? "own" : "later";
  if (error instanceof Unavailable) return "dependency";
  if (error instanceof WorkerStopping || error instanceof JobCancelled) return "stop";
  if (error instanceof DatabaseDown || error instanceof ConnectionLost) return "database";
  if (error instanceof CommitInDoubt) return "conflict";
  if (error instanceof KeptWaiting) return error.wasHelpless ? "blocked" : "crowded";
  if (error instanceof DeadlinePassed) return error.stalled ? "stall" : "own";
  return hasCode(error, (code) => CONFLICTS.has(code)) ? "conflict" : "own";
}

export const passedDeadline = (error: unknown): boolean =>
  causeChain(error).some((link) => link instanceof DeadlinePassed);

export const TIMED_OUT = "57014";

/** By its deadline or by a `statement_timeout`, unless the handler has said what to make of that. */
export const ranOutOfTime = (error: unknown): boolean =>
  ![NeverRetry, RetryLater, Unavailable].some((kind) => error instanceof kind) &&
  (passedDeadline(error) || hasCode(error, (code) => code === TIMED_OUT));

export const provesNoEffect = (error: unknown): boolean =>
  error instanceof KeptWaiting
    ? provesNoEffect(error.cause)
    : [NotPerformed, NeverRetry, RetryLater, Unavailable].some((kind) => error instanceof kind);

/** Classes and codes, which are safe to log. */
export const labelOf = (error: unknown): string =>
  tellingCauses(error)
    .map((link) =>
      link instanceof Error ? [link.constructor?.name, codeOf(link)].filter(Boolean).join(" ") : typeof link,
    )
    .join(" < ");

/** Never throws, whatever was thrown. */
export function failureOf(error: unknown, { unknown = false } = {}): Failure {
  try {
    // A call that may have had its effect is no mere conflict, whatever code its error has.
    const blame = unknown && blameOf(error) === "conflict" ? "own" : blameOf(error);
    const mistake = waitsTooLong(error)
      ? `RetryLater was given ${error.seconds} seconds, which is over 10 years. Give it how long to wait, not a time. `
      : "";
    return {
      blame,
      unknown,
      interrupted: error instanceof ConnectionLost,
      waitSeconds: blame === "later" ? (error as RetryLater).seconds : undefined,
      isPlanned: blame === "later" && isPlanned(error as RetryLater),
      reason: storableReason(mistake + messageOf(error)),
      label: labelOf(error),
      // A wait is no failure, and may come thousands of times a second.
      stack: blame === "later" || blame === "stop" ? undefined : stackOf(error),
      error,
    };
  } catch {
    return {
      blame: "own",
      unknown,
      reason: "The handler threw a value that cannot be read.",
      label: typeof error,
      error,
    };
  }
}
