import { type Database, inTransaction } from "../../db/connection.ts";
import { addDeadLetter, deadLetterParked, jobOfMessage } from "../../db/dead-letters.ts";
import { blankJob, finishJob, lockJobNow, saveJob } from "../../db/jobs.ts";
import { findParked, noteWakeLost, park, storedCopyOf } from "../../db/parked.ts";
import type { Job } from "../../db/schema.ts";
import { readEnvelope } from "../app/envelope.ts";
import { eventIdOf, groupIdOf } from "../app/identity.ts";
import type { ConsumerPlan, QueuePlan } from "../app/topology.ts";
import { changeVisibility, deleteMessages } from "../aws/batch-call.ts";
import { BATCH_LIMIT, type Message, receive } from "../aws/receive.ts";
import type { Surroundings } from "./surroundings.ts";

type Source = "queue" | "subscription";

const VISIBILITY_SECONDS = 30;
const RETRY_SECONDS = 5;
/** Each stands for `maxReceiveCount` receives in which no worker got as far as recording anything. */
const LOST_WAKES_LIMIT = 3;

const UNDELIVERED = "SNS could not deliver it to the queue.";
const NEVER_TAKEN = "Workers received it many times, and none recorded a start. Reading it may crash them.";

const givenUp = (job: Job, reason: string): Job => ({ ...job, state: "exhausted", reason, cause: reason });

async function collectWake(tx: Database, consumer: string, parkedId: string): Promise<void> {
  const found = await findParked(tx, consumer, parkedId);
  if (!found) return;
  const { now, job } = await lockJobNow(tx, found.jobId);
  const message = await findParked(tx, consumer, parkedId);
  // A worker has dealt with it since.
  if (!message?.wakeId || message.jobId !== found.jobId) return;
  if (message.lostWakes + 1 < LOST_WAKES_LIMIT || (job && job.state !== "waiting"))
    return noteWakeLost(tx, message);
  const untried = givenUp(job ?? blankJob({ ...message, id: message.jobId, key: null }, now), NEVER_TAKEN);
  await saveJob(tx, untried);
  await deadLetterParked(tx, untried, message);
}

async function collectMessage(
  tx: Database,
  plan: ConsumerPlan,
  source: Source,
  message: Message,
): Promise<void> {
  const envelope = readEnvelope(message.body);
  if (envelope.kind === "wake") return collectWake(tx, plan.name, envelope.parkedId);
  const copy = storedCopyOf(plan.name, message);
  const jobId = (await jobOfMessage(tx, plan.name, message.id)) ?? copy.id;
  let { now, job } = await lockJobNow(tx, jobId);
  const eventId = eventIdOf(envelope);
  const groupId =
    job?.groupId ?? (plan.definition.ordered && message.groupId ? groupIdOf(message.groupId) : null);

  if (source === "subscription" && !job) {
    job = givenUp(
      blankJob({ id: jobId, consumer: plan.name, key: null, groupId, eventId, messageId: message.id }, now),
      UNDELIVERED,
    );
    await saveJob(tx, job);
  }
  if (job?.resolvedAt || job?.state === "exhausted" || job?.state === "invalid") {
    await addDeadLetter(tx, job, { ...copy, eventId, groupId, source, receiveCount: message.receiveCount });
    if (job.resolvedAt) await finishJob(tx, jobId, "done", eventId);
  } else {
    // It ran out of receives, not of attempts.
    await park(tx, { ...copy, jobId, eventId, groupId, waitsFor: "time" }, 0);
  }
}

/** Moves one receive's worth of a DLQ into Postgres: commit, then delete. */
export async function collect(
  { aws, pool }: Surroundings,
  plan: ConsumerPlan,
  { queue, source }: { queue: QueuePlan; source: Source },
): Promise<number> {
  const queueUrl = aws.queueUrl(queue);
  const waitSeconds = plan.settings.pollSeconds;
  const messages = await receive(aws, queueUrl, {
    count: BATCH_LIMIT,
    waitSeconds,
    visibilitySeconds: VISIBILITY_SECONDS,
  });
  const stored = [];
  const errors = [];
  for (const message of messages) {
    try {
      await inTransaction(pool, (tx) => collectMessage(tx, plan, source, message));
      stored.push({ ReceiptHandle: message.receiptHandle });
    } catch (error) {
      errors.push(error);
      await changeVisibility(aws, queueUrl, [
        { ReceiptHandle: message.receiptHandle, VisibilityTimeout: RETRY_SECONDS },
      ]);
    }
  }
  const failure = stored.length > 0 && (await deleteMessages(aws, queueUrl, stored)).find(Boolean);
  if (errors.length > 0) throw errors[0];
  if (failure) throw new Error(failure.reason);
  return 0;
}
