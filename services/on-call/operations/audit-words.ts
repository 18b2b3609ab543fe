import type { AuditEntry } from "../../../db/audit.ts";
import { counted, number } from "../../runtime/quantities.ts";
import { timeWords } from "./words.ts";

/** IDs that only a program would want or that `idWords` gives, and what the sentence has said already. */
const UNSHOWN = ["consumer", "job", "run", "batch", "eventId", "subject", "through", "exceptRedriving"];
const RESULTS = {
  done: "done",
  failedAgain: "failed again",
  givenUp: "given up",
  held: "held for a person",
  skipped: "skipped",
  left: "left for a person",
};
const ID_END = 8;
/** They are stored as ISO text. A key may look the same, and must stay as it is. */
const TIMES = ["since", "until", "time", "dueAt"];

const textOf = (value: unknown): string =>
  Array.isArray(value) ? value.map((id) => `#${id}`).join(", ") : String(value).replaceAll("_", " ");

/** `name value` pairs. */
function pairs({ filter, ...rest }: Record<string, unknown>): string[] {
  return Object.entries({ ...(filter as object), ...rest })
    .filter(([name, value]) => value !== false && value !== null && !UNSHOWN.includes(name))
    .map(([name, value]) => {
      const label = name === "ids" ? "" : name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
      const at = TIMES.includes(name) ? new Date(value as string) : undefined;
      if (at && !Number.isNaN(at.getTime())) return `${label} ${timeWords(at)}`;
      const isOwnWord = Array.isArray(value) || name === "outcome" || name === "meaning";
      // A cause is often a sentence, and more may follow it.
      const text = name === "cause" ? String(value).replace(/\.$/, "") : value;
      return value === true ? label : `${label} ${isOwnWord ? textOf(value) : text}`.trim();
    });
}

function redriveWords({
  count,
  of,
  halted,
  correctedKey,
  runsAs,
  ...rest
}: Record<string, unknown>): string[] {
  const results = Object.entries(RESULTS).flatMap(([result, words]) =>
    rest[result] ? `${number(Number(rest[result]))} ${words}` : [],
  );
  const sent = `sent ${number(Number(count))} of ${number(Number(of))}`;
  const others = Object.fromEntries(Object.entries(rest).filter(([name]) => !(name in RESULTS)));
  const isRekeyed = correctedKey && correctedKey !== runsAs;
  const key = isRekeyed ? { changedKey: `from ${correctedKey} to ${runsAs}` } : { key: runsAs ?? null };
  return [sent, ...results, ...(halted ? [`halted: ${halted}`] : []), ...pairs({ ...others, ...key })];
}

/** A batch and a run have no name but their ID. Its end tells them apart, and a command needs all of it. */
const idWords = (detail: Record<string, unknown>, wholeIds: boolean): string[] =>
  ["batch", "run"].flatMap((name) => {
    const id = detail[name];
    return typeof id === "string" ? `${name} ${wholeIds ? id : `…${id.slice(-ID_END)}`}` : [];
  });

const COUNTED: Record<string, string> = {
  "dlq discard": "dead letter",
  cancel: "job",
  replay: "event",
  abandon: "open item",
  "unknown reconcile": "job",
};

type Change = Pick<AuditEntry, "action" | "detail">;

function effectWords({ action, detail }: Change): string[] {
  if (action === "dlq redrive" && "of" in detail) return redriveWords(detail);
  if (action === "redrive stop" && "of" in detail)
    return [`after ${number(Number(detail.sent))} of ${number(Number(detail.of))}`];
  const { count, ...rest } = detail;
  const noun = COUNTED[action];
  return noun && count !== undefined ? [counted(Number(count), noun), ...pairs(rest)] : pairs(detail);
}

/** What the change did, and to what. */
export const detailWords = (change: Change, { wholeIds = false } = {}): string =>
  [...effectWords(change), ...idWords(change.detail, wholeIds)].join(", ");

export const auditWords = (entry: AuditEntry): string =>
  [entry.action, detailWords(entry)].filter(Boolean).join(", ");
