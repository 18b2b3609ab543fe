import { STALE_LEASE } from "../../db/claims.ts";
import { storable } from "../../db/values.ts";
import { codeOf, NeverRetry, NotPerformed, RetryLater, Unavailable } from "../app/errors.ts";
import { messageOf, tellingCauses } from "../runtime/outage-log.ts";
import { DeadlinePassed, WorkerStopping } from "./deadline.ts";

/** Onceward's own statement failed, so the job cannot be the cause. */
export class DatabaseDown extends Error {
  override readonly name = "DatabaseDown";
}

/** The connection was lost under a handler. Nearly always, that too is an outage. */
export class ConnectionLost extends Error {
  override readonly name = "ConnectionLost";
}

/**
 * A COMMIT, or the next job's BEGIN that was sent with it, failed, and the error does not say
 * which. The job's row tells whether it committed. If not, its next run commits by itself.
 */
export class CommitInDoubt extends Error {
  override readonly name = "CommitInDoubt";

  constructor(cause: Error) {
    super("The commit may have failed", { cause });
  }
}

/** Whose fault a failure is. Only `own` and `hopeless` spend an attempt. */
export type Blame =
  | "own"
  | "hopeless" // NeverRetry
  | "later" // RetryLater
  | "dependency" // Unavailable, or a failing probe
  | "database"
  | "conflict" // with another transaction or another worker
  | "stall" // the process stood still past the deadline; treated as a crash
  | "stop";

export interface Failure {
  readonly blame: Blame;
  /** An outside call may have taken effect. */
  readonly unknown: boolean;
  /** The database failed while the job's own code used it. */
  readonly interrupted?: boolean;
  readonly waitSeconds?: number;
  /** For the database only: it may quote the message. */
  readonly reason: string;
  /** Class and code, which are safe to log. */
  readonly label: string;
}

/** Deadlock, serialization failure, lock not available, and a lost lease. */
const CONFLICT = new Set(["40P01", "40001", "55P03", STALE_LEASE]);
/** Connection errors, shutdown, no disk or connections left, and a primary that became read-only. */
const SERVER_TROUBLE = /^(08(?!P01)...|57P0.|53[13]00|25006)$/;
const MAX_REASON_LENGTH = 2000;

function blameOf(error: unknown): Blame {
  if (error instanceof NeverRetry) return "hopeless";
  if (error instanceof RetryLater) return "later";
  if (error instanceof Unavailable) return "dependency";
  if (error instanceof WorkerStopping) return "stop";
  if (error instanceof DatabaseDown || error instanceof ConnectionLost) return "database";
  if (error instanceof CommitInDoubt) return "conflict";
  if (error instanceof DeadlinePassed) return error.stalled ? "stall" : "own";
  const codes = tellingCauses(error).map((link) => codeOf(link) ?? "");
  if (codes.some((code) => CONFLICT.has(code))) return "conflict";
  return codes.some((code) => SERVER_TROUBLE.test(code)) ? "database" : "own";
}

export const provesNoEffect = (error: unknown): boolean =>
  [NotPerformed, NeverRetry, RetryLater, Unavailable].some((kind) => error instanceof kind);

export const storableReason = (reason: string): string => storable(reason, MAX_REASON_LENGTH);

export function failureOf(error: unknown, { unknown = false } = {}): Failure {
  const label = tellingCauses(error).map((link) =>
    link instanceof Error ? [link.constructor.name, codeOf(link)].filter(Boolean).join(" ") : typeof link,
  );
  const blame = blameOf(error);
  return {
    blame,
    unknown,
    interrupted: blame === "database" && !(error instanceof DatabaseDown),
    waitSeconds: error instanceof RetryLater ? error.seconds : undefined,
    reason: storableReason(messageOf(error)),
    label: label.join(" < "),
  };
}

const MAX_CAUSE_LENGTH = 160;

/** A reason less its addresses, IDs and long numbers, so that failures of one kind group together. */
export function causeOf(reason: string): string {
  const general = (reason.split("\n")[0] ?? "")
    .replace(/[^\s<>"'(]+@[\w.-]*\w/g, "<address>")
    .replace(/[\w-]{4,}/g, (word) => (/\d/.test(word) ? "<id>" : word));
  return storable(general, MAX_CAUSE_LENGTH);
}
