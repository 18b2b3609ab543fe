import { blankJob, type HistoryEntry } from "../../db/jobs.ts";
import type { HistoryKind, Job, ParkedMessage } from "../../db/schema.ts";
import { storableKey } from "../../db/values.ts";
import type { ConsumerDefinition } from "../app/consumer.ts";
import type { Envelope } from "../app/envelope.ts";
import { bodyIdOf, eventIdOf, groupIdOf, jobIdOf } from "../app/identity.ts";
import type { Message } from "../aws/receive.ts";
import { invalid, readContent, type Unusable, type Work } from "../runtime/content.ts";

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

export async function readDelivery(
  consumer: ConsumerDefinition,
  envelope: Envelope,
  message: Message,
  parked?: ParkedMessage,
): Promise<Delivery> {
  let content = await readContent(consumer, envelope, message.enqueuedAt);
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
