import type { Meaning } from "../../db/operations/dead-letters.ts";
import type { HistoryEntry } from "../../db/operations/jobs.ts";
import type { DeadLetter, HistoryKind, JobState, WaitsFor } from "../../db/schema.ts";
import type { Drain } from "./rates.ts";
import type { Settled } from "./status.ts";
import type { Verdict } from "./unknown.ts";

// The command and the console say everything in the same words.

export const number = (value: number): string =>
  value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

export const counted = (count: number, noun: string): string =>
  `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds: number): string {
  if (seconds < 60) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 120) return `${minutes} min`;
  const hours = Math.round(minutes / 60);
  return hours < 48 ? `${hours} h` : `${Math.round(hours / 24)} days`;
}

export const timestamp = (at: Date): string => `${at.toISOString().slice(0, 19)}Z`;

/** Shows control and direction characters, which could otherwise drive a terminal or disguise a key. */
export const visible = (text: string): string =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export function drainWords(drain: Drain): string {
  if (drain.state === "draining") return duration(drain.seconds);
  return { empty: "empty", growing: "growing", steady: "not draining", unknown: "measuring" }[drain.state];
}

export const MEANING_WORDS: Record<Meaning, { label: string; advice: string }> = {
  completed: { label: "already completed", advice: "Its result is committed. Nothing is left to do." },
  given_up: { label: "given up", advice: "A person discarded or skipped it. It will never run." },
  outcome_unknown: {
    label: "outcome unknown",
    advice: "The outside call may have happened. A redrive asks the provider before it sends anything.",
  },
  not_recorded: {
    label: "happened, not recorded",
    advice: "The outside call happened. A redrive records its result and sends nothing.",
  },
  invalid: {
    label: "invalid",
    advice: "It will fail again until the code changes or it is redriven with a corrected body.",
  },
  never_tried: { label: "never tried", advice: "No attempt has run, so it is safe to redrive." },
  safe_to_retry: {
    label: "safe to retry",
    advice: "No attempt had any effect. Redrive it once the cause is repaired.",
  },
};

export const STATE_WORDS: Record<JobState, string> = {
  running: "running",
  waiting: "waiting",
  unknown: "outcome unknown",
  held: "held for a person",
  exhausted: "out of attempts",
  invalid: "invalid",
  done: "done",
  discarded: "discarded",
  skipped: "skipped",
};

export const WAIT_WORDS: Record<WaitsFor, string> = {
  time: "its next step",
  turn: "its turn in the group",
  person: "a person",
  newer_worker: "a newer worker",
};

const HISTORY_WORDS: Record<HistoryKind, string> = {
  failed: "failed",
  crashed: "worker crashed",
  invalid: "found invalid",
  exhausted: "out of attempts",
  deferred: "deferred",
  interrupted: "interrupted by the database",
  unknown: "outcome unknown",
  reconciled: "reconciled",
  held: "held for a person",
  possible_duplicate: "sent again, possible duplicate",
  late_answer: "late answer",
  reopened: "reopened",
  dead_lettered: "dead letter",
  redriven: "redriven",
  resolved_by_person: "resolved",
  discarded: "discarded",
  skipped: "skipped",
};

export function historyWords({ kind, attempt, detail }: HistoryEntry): string {
  const { outcome, actor, result } = detail ?? {};
  return [
    kind === "failed" && attempt ? `attempt ${attempt} failed` : HISTORY_WORDS[kind],
    actor ? ` by ${actor}` : "",
    outcome ? `: ${String(outcome).replace("_", " ")}` : "",
    result === undefined ? "" : ` (${JSON.stringify(result)})`,
  ].join("");
}

export const VERDICT_WORDS: Record<Verdict["outcome"], string> = {
  happened: "A worker will record the result. Nothing is sent again.",
  not_happened: "A worker will make the call again.",
  discarded: "The job is given up, with its outcome still unknown. Nothing is sent or recorded.",
};

/** Empty if no unknown outcome was settled. */
export function settledWords({ happened, notHappened, byPerson, possibleDuplicates }: Settled): string {
  const counts = {
    "reconciled as happened": happened,
    "reconciled as not happened": notHappened,
    "resolved by a person": byPerson,
    "sent again as a possible duplicate": possibleDuplicates,
  };
  return Object.entries(counts)
    .flatMap(([how, count]) => (count > 0 ? `${number(count)} ${how}` : []))
    .join(", ");
}

export const meaningWords = ({ meaning, blocksGroup }: { meaning: Meaning; blocksGroup: boolean }): string =>
  `${MEANING_WORDS[meaning].label}${blocksGroup ? ", blocking a group" : ""}`;

export const SOURCE_WORDS: Record<DeadLetter["source"], string> = {
  queue: "the queue's DLQ",
  subscription: "the subscription's DLQ: SNS could not deliver it",
  parked: "a parked message",
};

export const noJobWords = (key: string): string =>
  `No consumer has a job with the key "${key}". A job appears once a worker has taken its message.`;

/** An audit entry's detail, as `name=value` pairs. */
export function detailWords({ filter, ...rest }: Record<string, unknown>): string {
  return Object.entries({ ...(filter as object), ...rest })
    .filter(([name, value]) => value !== false && value !== null && name !== "consumer")
    .map(([name, value]) => `${name}=${value}`)
    .join(" ");
}
