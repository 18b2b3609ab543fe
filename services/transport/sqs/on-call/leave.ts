import { paginateListSubscriptionsByTopic } from "@aws-sdk/client-sns";
import {
  type ConsumerPlan,
  deadLetterQueuesOf,
  type QueuePlan,
  type Topology,
} from "../../../app/topology.ts";
import { asSentence, explain } from "../../../runtime/explain.ts";
import { counted } from "../../../runtime/quantities.ts";
import { callDeadline } from "../../../runtime/timing.ts";
import type { Watch } from "../../../runtime/watch.ts";
import type { Message } from "../../message.ts";
import type { Aws } from "../aws.ts";
import { queueDepth } from "../calls/queue-depth.ts";
import { storeMessage, storeWaiting } from "../supervisor/collector.ts";
import type { SqsStage } from "../supervisor/context.ts";
import { moveOut } from "../supervisor/move-out.ts";

// What a stage must do before it leaves SQS for the Postgres transport.

/** A sentence for each subscriber of the app's own topics that is not one of its consumers. */
export async function* otherSubscribers(aws: Aws, { topics, consumers }: Topology): AsyncIterable<string> {
  for (const topic of topics.filter(({ published, existingArn }) => published && !existingArn)) {
    try {
      const input = { TopicArn: aws.topicArn(topic) };
      for await (const page of paginateListSubscriptionsByTopic({ client: aws.sns }, input, callDeadline())) {
        for (const { Protocol, Endpoint = "" } of page.Subscriptions ?? []) {
          if (consumers.some(({ queue }) => Endpoint.endsWith(`:${queue.name}`))) continue;
          // A URL may hold a password, and an address is personal.
          const name = Endpoint.startsWith("arn:") ? Endpoint : `a subscriber by ${Protocol}`;
          yield `Nothing is sent to ${name}, which subscribes to ${topic.name}.`;
        }
      }
    } catch (error) {
      yield `Nothing is sent to ${topic.name}, whose subscribers cannot be listed: ${asSentence(explain(error))}`;
    }
  }
}

const WAIT_SECONDS = 1;
/** A producer that is being cut off may never let its queue run empty. After so many of its new messages, no old one is left. */
const MOST_NEW_IN_ROW = 200;

/** Stores all that the queues and DLQs hold, and waits for messages that are hidden. Returns how many it stored. */
export async function storeQueues(stage: SqsStage, { signal, onProgress }: Watch = {}): Promise<number> {
  const began = new Date();
  let stored = 0;

  async function empty(queue: QueuePlan, store: (message: Message) => Promise<void>): Promise<void> {
    for (let newInRow = 0; ; ) {
      signal?.throwIfAborted();
      const moved = await moveOut(stage.aws, queue, WAIT_SECONDS, store);
      stored += moved.length;
      onProgress?.(`Stored ${counted(stored, "message")}. Emptying ${queue.name}.`);
      newInRow = moved.some(({ enqueuedAt }) => enqueuedAt < began) ? 0 : newInRow + moved.length;
      if (moved.length > 0 && newInRow < MOST_NEW_IN_ROW) continue;
      const { backlog, inFlight } = await queueDepth(stage.aws, queue);
      if (inFlight === 0 && (backlog === 0 || newInRow >= MOST_NEW_IN_ROW)) return;
    }
  }

  async function emptyAll(plan: ConsumerPlan): Promise<void> {
    // First, since a receive can send a message on to the DLQ.
    await empty(plan.queue, (message) => storeWaiting(stage, plan, message));
    for (const { queue, source } of deadLetterQueuesOf(plan))
      await empty(queue, (message) => storeMessage(stage, plan, source, message));
  }

  for (const emptied of await Promise.allSettled(stage.topology.consumers.map(emptyAll)))
    if (emptied.status === "rejected") throw emptied.reason;
  return stored;
}
