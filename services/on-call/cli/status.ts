import { counted, duration, number } from "../../runtime/quantities.ts";
import { concernsOf } from "../operations/concerns.ts";
import type { Context } from "../operations/context.ts";
import { quotaWords, settledWords } from "../operations/result-words.ts";
import { type ConsumerStatus, readStatus, type Status } from "../operations/status.ts";
import { drainWords, timestamp } from "../operations/words.ts";
import { columns, indented, NEEDS_A_PERSON, oneLine, report } from "./terminal.ts";

const HEAD = [
  "CONSUMER",
  "BACKLOG",
  "IN FLIGHT",
  "IN/S",
  "DONE/S",
  "DRAIN",
  "NO RESULT",
  "DEAD",
  "UNKNOWN",
  "PAUSED GROUPS",
];

function rowOf({ name, queue, work, drain }: ConsumerStatus): (string | number | undefined)[] {
  const oldest = work?.oldestWithoutResultSeconds ?? null;
  return [
    name,
    queue?.backlog,
    queue?.inFlight,
    work?.rates?.arrivalsPerSecond,
    work?.rates?.completedPerSecond,
    drain.state === "unknown" ? undefined : drainWords(drain),
    work && oldest !== null ? `${number(work.withoutResult)} (${duration(oldest)})` : work?.withoutResult,
    work?.deadLetters,
    work?.unknownOutcomes,
    work?.pausedGroups,
  ];
}

const section = (title: string, lines: string[]): string[] =>
  lines.length > 0 ? ["", title, ...lines.map(indented)] : [];

function wordsOf(status: Status): string[] {
  const { outbox, consumers, unreadable } = status;
  const concerns = concernsOf(status).flatMap(
    ({ consumer, text, since, lastError, lastErrorAt, advice, command }) => [
      oneLine(consumer ? `${consumer}: ${text}` : text),
      ...(since ? [`  Since ${timestamp(since)}`] : []),
      ...(lastError
        ? [oneLine(`  Last error: ${lastError}${lastErrorAt ? ` (${timestamp(lastErrorAt)})` : ""}`)]
        : []),
      ...(advice ? [`  ${advice}`] : []),
      ...(command ? [`  onceward ${command}`] : []),
    ],
  );
  const settled = consumers.flatMap(({ name, work }) => {
    const words = work && settledWords(work.settled);
    return words ? [`${name}: ${words}`] : [];
  });
  const resent = consumers.flatMap(({ name, work }) =>
    work?.resent ? `${name}: ${number(work.resent)}` : [],
  );
  return [
    `${status.app}, stage ${status.stage}, at ${timestamp(status.at)}`,
    "",
    ...columns([HEAD, ...consumers.map(rowOf)]),
    ...(outbox && (status.transport === "sqs" || outbox.waiting > 0)
      ? ["", `Outbox: ${counted(outbox.waiting, "event")} waiting, lag ${duration(outbox.lagSeconds)}.`]
      : []),
    ...section(
      "Quotas:",
      consumers.flatMap(({ name, quota }) => (quota ? `${name} ${quotaWords(quota)}` : [])),
    ),
    ...section("Unknown outcomes settled in the last 24 hours:", settled),
    ...section("Lost events sent again in the last 24 hours:", resent),
    ...section("Needs a person:", concerns),
    ...section("This picture is incomplete:", unreadable.map(oneLine)),
    ...(concerns.length + unreadable.length === 0 ? ["", "Nothing needs a person."] : []),
  ];
}

export async function status(context: Context, options: { json?: boolean; check?: boolean }): Promise<void> {
  const current = await readStatus(context);
  const concerns = concernsOf(current);
  report(options, { ...current, concerns }, () => wordsOf(current));
  if (current.unreadable.length > 0) process.exitCode = 1;
  else if (options.check && concerns.length > 0) process.exitCode = NEEDS_A_PERSON;
}
