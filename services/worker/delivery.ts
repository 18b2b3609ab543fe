import { blankJob, type HistoryEntry } from "../../db/jobs.ts";
import type { HistoryKind, Job, ParkedMessage } from "../../db/schema.ts";
import { storableKey } from "../../db/values.ts";
import type { ConsumerDefinition } from "../app/consumer.ts";
import type { Envelope } from "../app/envelope.ts";
import { checkData, type EventDefinition, type ReceivedEvent } from "../app/event.ts";
import { bodyIdOf, eventIdOf, groupIdOf, jobIdOf } from "../app/identity.ts";
import type { Message } from "../aws/receive.ts";
import { messageOf } from "../runtime/outage-log.ts";

export interface Work {
  readonly kind: "work";
  readonly key: string;
  readonly event: ReceivedEvent;
  readonly group?: string;
  readonly trace?: Readonly<Record<string, unknown>>;
}

/** `unknown_type` is either of the others: it depends on whether the publisher expects this consumer to take it. */
type Unusable = { readonly kind: "invalid" | "newer" | "unknown_type"; readonly reason: string };

/** A message, read as far as it can be, and the job that it belongs to. */
export interface Delivery<Content = Work | Unusable> {
  readonly message: Message;
  /** Set if the message came out of the parked table. */
  readonly parked?: ParkedMessage;
  readonly jobId: string;
  readonly eventId: string;
  /** Null unless the consumer is ordered. */
  readonly groupId: string | null;
  readonly content: Content;
}

/** What is to become of the SQS message. */
export type Disposition =
  { readonly action: "delete" } | { readonly action: "release"; readonly seconds: number };

export const DELETE: Disposition = { action: "delete" };
export const release = (seconds: number): Disposition => ({ action: "release", seconds: Math.ceil(seconds) });

export const hasWork = (delivery: Delivery): delivery is Delivery<Work> => delivery.content.kind === "work";

type EventEnvelope = Extract<Envelope, { kind: "event" }>;

const invalid = (reason: string): Unusable => ({ kind: "invalid", reason });

/** The definitions that the body could be an instance of. */
function candidatesFor(
  consumer: ConsumerDefinition,
  { type, version }: EventEnvelope,
): EventDefinition[] | Unusable {
  if (type === undefined) {
    const external = consumer.events.filter((event) => event.external);
    return external.length > 0
      ? external
      : invalid("The body is JSON but no CloudEvent: it lacks specversion or type.");
  }
  const versions = consumer.events.filter((event) => event.type === type);
  if (versions.length === 0)
    return { kind: "unknown_type", reason: `This consumer takes no event of type ${type}.` };
  if (version === undefined) return versions;
  // CloudEvents lets an integer attribute travel as a string.
  const number = typeof version === "string" ? Number(version) : version;
  const exact = versions.filter((event) => event.version === number);
  if (exact.length > 0) return exact;
  const isNewer = Number.isInteger(number) && versions.every((event) => event.version < (number as number));
  const known = versions.map((event) => event.version).join(", ");
  return {
    kind: isNewer ? "newer" : "invalid",
    reason: `This worker knows ${type} in version ${known}, not ${JSON.stringify(version)}.`,
  };
}

function workOf(
  consumer: ConsumerDefinition,
  definition: EventDefinition,
  event: ReceivedEvent,
): Work | Unusable {
  const key = consumer.key(event.data, event);
  if (typeof key !== "string" || key === "")
    return invalid("The consumer's key() gave no string, or an empty one.");
  const group = consumer.ordered ? definition.orderBy?.(event.data) : undefined;
  return { kind: "work", key, event, group: typeof group === "string" && group !== "" ? group : undefined };
}

async function readContent(
  consumer: ConsumerDefinition,
  envelope: Envelope,
  message: Message,
): Promise<Work | Unusable> {
  if (envelope.kind !== "event") return invalid("The body is not JSON.");
  const candidates = candidatesFor(consumer, envelope);
  if (!Array.isArray(candidates)) return candidates;
  const problems = [];
  for (const definition of candidates) {
    const checked = await checkData(definition, envelope.data);
    if ("problem" in checked) {
      problems.push(checked.problem);
      continue;
    }
    const id = envelope.type === undefined ? eventIdOf(envelope) : envelope.id;
    const { type, version } = definition;
    const event = { id, type, version, time: envelope.time ?? message.enqueuedAt, data: checked.data };
    const content = workOf(consumer, definition, event);
    return content.kind === "work" && envelope.trace ? { ...content, trace: envelope.trace } : content;
  }
  return invalid(problems.join(" "));
}

/** Runs the app's schema, `key` and `orderBy`. Whatever they throw makes the message invalid. */
export async function readDelivery(
  consumer: ConsumerDefinition,
  envelope: Envelope,
  message: Message,
  parked?: ParkedMessage,
): Promise<Delivery> {
  let content = await readContent(consumer, envelope, message).catch((error) =>
    invalid(`The schema, key() or orderBy() threw: ${messageOf(error)}`),
  );
  const group = (content.kind === "work" ? content.group : undefined) ?? message.groupId;
  const groupId = consumer.ordered && group ? groupIdOf(group) : null;
  if (consumer.ordered && groupId === null && content.kind === "work") {
    content = invalid("The event has no group: orderBy() gave none, and neither did the message.");
  }
  const jobId =
    content.kind === "work"
      ? jobIdOf(consumer.name, content.key)
      : (parked?.jobId ?? bodyIdOf(consumer.name, message.body));
  // A corrected body keeps the event ID, and so the place in its group, of the one that it replaces.
  return { message, parked, jobId, eventId: parked?.eventId ?? eventIdOf(envelope), groupId, content };
}

/** The job's row as it would be before its first run. */
export function blankJobOf(consumer: string, delivery: Delivery, now: Date): Job {
  const { jobId: id, groupId, eventId, message } = delivery;
  const key = hasWork(delivery) ? storableKey(delivery.content.key) : null;
  return blankJob({ id, consumer, key, groupId, eventId, messageId: message.id }, now);
}

export function historyOf(
  job: Job,
  { message }: Delivery,
  kind: HistoryKind,
  more?: Partial<Pick<HistoryEntry, "attempt" | "reason" | "detail">>,
): HistoryEntry & { messageId: string } {
  return {
    consumer: job.consumer,
    jobId: job.id,
    messageId: message.id,
    kind,
    attempt: job.attempts + 1,
    ...more,
  };
}
