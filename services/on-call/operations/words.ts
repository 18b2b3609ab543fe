import type { HistoryKind, JobRow, JobState } from "../../../db/schema.ts";
import type { Meaning } from "../../deliveries/dead-letters.ts";
import type { LetterSource, WaitsFor } from "../../deliveries/states.ts";
import type { HistoryEntry } from "../../jobs/store/queries.ts";
import { counted, duration, number } from "../../runtime/quantities.ts";
import type { Drain } from "./rates.ts";

// The command and the console say everything in the same words.

/** For the command's tables and timelines. */
export const timestamp = (at: Date): string => `${at.toISOString().slice(0, 19)}Z`;

/** For the console, and for any sentence that it may show. */
export const timeWords = (at: Date): string => `${at.toISOString().slice(0, 19).replace("T", " ")} UTC`;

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

const REFUSED_FOR_GOOD = "refused for good";

export const MEANING_WORDS: Record<Meaning, { label: string; advice: string }> = {
  completed: { label: "already completed", advice: "Its result is committed. Nothing is left to do." },
  given_up: { label: "given up", advice: "A person or its onGiveUp has closed it. It will never run." },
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
  refused: {
    label: REFUSED_FOR_GOOD,
    advice:
      "Its handler said that trying again cannot help. Correct the body or what it refers to, or discard it.",
  },
  never_tried: { label: "never tried", advice: "No attempt has run, so it is safe to redrive." },
  safe_to_retry: {
    label: "safe to retry",
    advice:
      "No attempt had any effect, or its call is safe to repeat. Redrive it once the cause is repaired.",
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
  cancelled: "cancelled",
  expired: "expired",
  superseded: "superseded",
};

export const stateWords = ({ state, neverRetry }: Pick<JobRow, "state" | "neverRetry">): string =>
  state === "exhausted" && neverRetry ? REFUSED_FOR_GOOD : STATE_WORDS[state];

export const WAIT_WORDS: Record<WaitsFor, string> = {
  time: "its next step",
  turn: "its turn in the group",
  tenant: "room among its tenant's jobs",
  singleton: "another job of its singleton",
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
  email_reported: "reported by SES",
  given_up: "given up, and onGiveUp has run",
  cancelled: "cancelled",
  expired: "expired before it started",
  result: "result",
  erased: "given up, because its event was erased",
  discarded: "discarded",
  skipped: "skipped",
};

const RESULT_SHOWN = 1000;

/** It says how much is left out. */
export function abridged(text: string, length: number): string {
  const characters = [...text];
  if (characters.length <= length) return text;
  return `${characters.slice(0, length).join("")}… and ${counted(characters.length - length, "more character")}`;
}

export function historyWords({ kind, attempt, detail }: HistoryEntry): string {
  const { outcome, actor, result, neverRetry, replacedBody } = detail ?? {};
  if (neverRetry) return REFUSED_FOR_GOOD;
  return [
    kind === "failed" && attempt ? `attempt ${attempt} failed` : HISTORY_WORDS[kind],
    replacedBody ? " with a corrected body" : "",
    actor ? ` by ${actor}` : "",
    outcome ? `: ${String(outcome).replace("_", " ")}` : "",
    result === undefined ? "" : ` (${abridged(JSON.stringify(result), RESULT_SHOWN)})`,
  ].join("");
}

export const meaningWords = ({ meaning, blocksGroup }: { meaning: Meaning; blocksGroup: boolean }): string =>
  `${MEANING_WORDS[meaning].label}${blocksGroup ? ", blocking a group" : ""}`;

/** Null for a job that simply failed: where its message was at the time tells a person nothing. */
export const SOURCE_WORDS: Record<LetterSource, string | null> = {
  queue: "the queue's DLQ",
  subscription: "the subscription's DLQ: SNS could not deliver it",
  parked: null,
  claim: null,
};

export const noJobWords = (key: string): string =>
  `No job or event has the key, group, ID or subject "${key}".`;

export const withheldWords = (id: number, bytes: number): string =>
  `The body takes ${number(bytes / 2 ** 20)} MiB, which is too much to show here. \`onceward dlq show ${id} --body\` prints it, and \`dlq redrive ${id} --body <file>\` corrects it.`;

export const PAUSE_EFFECTS = {
  consumer: { paused: "Started jobs finish, and its queue keeps the rest.", resumed: "" },
  tenant: {
    paused: "Its started jobs finish, and the rest wait.",
    resumed: "If it is down, one job is tried now.",
  },
  schedule: {
    paused: "Its ticks are passed over until it is resumed.",
    resumed: "It goes on from its next tick.",
  },
};
