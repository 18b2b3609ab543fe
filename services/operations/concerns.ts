import type { ConsumerStatus, Status } from "./status.ts";
import { counted, duration } from "./words.ts";

/** The relay normally publishes within a second. */
const OUTBOX_STUCK_SECONDS = 60;

export interface Concern {
  readonly kind:
    | "dead_letters"
    | "uncollected"
    | "unknown"
    | "paused_groups"
    | "missing"
    | "newer_version"
    | "paused"
    | "breaker"
    | "outbox"
    | "supervisor";
  readonly consumer?: string;
  readonly text: string;
  /** The command to run next, without "onceward". */
  readonly command?: string;
}

function* consumerConcerns({ name, queue, work }: ConsumerStatus): Iterable<Concern> {
  const concern = (kind: Concern["kind"], text: string, command?: string): Concern => ({
    kind,
    consumer: name,
    text,
    command,
  });
  if (queue?.uncollected) {
    yield concern("uncollected", `${counted(queue.uncollected, "message")} in an SQS DLQ, not yet collected`);
  }
  if (!work) return;
  const only = `--consumer ${name}`;
  if (work.paused) yield concern("paused", `paused by a person: ${work.paused.reason}`, `resume ${name}`);
  if (work.breaker) yield concern("breaker", `circuit breaker open: ${work.breaker.reason}`);
  if (work.deadLetters) {
    yield concern("dead_letters", counted(work.deadLetters, "dead letter"), `dlq summary ${only}`);
  }
  if (work.held) {
    const text = `${counted(work.held, "unknown outcome")} held for a person`;
    yield concern("unknown", text, `unknown list ${only}`);
  }
  if (work.pausedGroups) {
    yield concern("paused_groups", counted(work.pausedGroups, "paused group"), `group list ${only}`);
  }
  if (work.missing) {
    const text = `${counted(work.missing, "published event")} with no result and in no queue`;
    yield concern("missing", text, `replay ${name} --missing`);
  }
  if (work.waitingForNewerWorker) {
    const text = `${counted(work.waitingForNewerWorker, "message")} waiting for a newer worker`;
    yield concern("newer_version", text);
  }
}

/** What in a status needs a person. */
export function concernsOf({ supervisorSeen, outbox, consumers }: Status): Concern[] {
  const concerns: Concern[] = [];
  if (supervisorSeen === false) {
    const text = "no supervisor seen for a minute: nothing is published, woken or collected without one";
    concerns.push({ kind: "supervisor", text });
  }
  if (outbox && (outbox.refusal || outbox.lagSeconds >= OUTBOX_STUCK_SECONDS)) {
    const waiting = `${counted(outbox.waiting, "event")} in the outbox for up to ${duration(outbox.lagSeconds)}`;
    concerns.push({ kind: "outbox", text: outbox.refusal ? `${waiting}: ${outbox.refusal}` : waiting });
  }
  return [...concerns, ...consumers.flatMap((consumer) => [...consumerConcerns(consumer)])];
}
