import { counted, number } from "../../runtime/quantities.ts";
import type { RedriveHold, RedriveResults } from "../queries/redrives.ts";
import { timeWords } from "./words.ts";

export interface RedriveReport extends RedriveResults {
  /** Null if no dead letter matched, and so nothing was started. */
  readonly id: string | null;
  /** "following": it sends no more, and some of what it sent has no result yet. */
  readonly state: "sending" | "following" | "ended";
  /** What it selected: `sent`, `skipped`, `held` and `unsent` add up to this. */
  readonly total: number;
  readonly sent: number;
  /** Completed, given up or redriven by someone else since the redrive began. */
  readonly skipped: number;
  /** Not sent, because a person must say what happened. */
  readonly held: number;
  /** It has yet to come to them, or was halted before it did. */
  readonly unsent: number;
  readonly halted: string | null;
  /** Why some that it has sent cannot run. */
  readonly holds: readonly RedriveHold[];
}

export const NONE_WAITS =
  "No open dead letter matches. One that was redriven can be sent again once its new attempts have failed.";

function holdWords({ kind, consumer, tenant, count, reason, since }: RedriveHold): string {
  const because = {
    consumer_paused: `${consumer} is paused`,
    tenant_paused: `the tenant ${tenant} is paused in ${consumer}`,
    tenant_down: `the tenant ${tenant} is down in ${consumer}`,
    breaker_open: `the circuit breaker of ${consumer} is open`,
    group: `an earlier job of the same group in ${consumer} has yet to end`,
  }[kind];
  const when = since ? `, since ${timeWords(since)}` : "";
  return `${number(count)} ${count === 1 ? "waits" : "wait"} because ${because}${when}${reason ? ` (${reason})` : ""}.`;
}

export function redriveWords(report: RedriveReport): string[] {
  const { state, total, sent, skipped, held, unsent, halted } = report;
  const results = {
    done: report.done,
    "failed again": report.failedAgain,
    "given up": report.givenUp,
    "held for a person": report.heldAgain,
    "with no result yet": report.open,
  };
  const counts = Object.entries(results).flatMap(([how, count]) =>
    count > 0 ? `${number(count)} ${how}` : [],
  );
  const isSending = state === "sending";
  return [
    isSending
      ? `Sent ${number(sent)} of ${number(total)} so far.`
      : `Redrove ${counted(sent, "dead letter")}.`,
    ...(report.id === null ? [NONE_WAITS] : []),
    ...(counts.length > 0 ? [`Of those: ${counts.join(", ")}.`] : []),
    ...report.holds.map(holdWords),
    ...(skipped
      ? [`Skipped ${number(skipped)} that had been completed, given up or redriven some other way meanwhile.`]
      : []),
    ...(held ? [`Left ${number(held)} whose outcome is unknown and held for a person.`] : []),
    ...(halted ? [`Halted, because ${halted}`] : []),
    ...(unsent && !isSending
      ? [`Did not send ${number(unsent)} of the ${number(total)} that it selected.`]
      : []),
  ];
}
