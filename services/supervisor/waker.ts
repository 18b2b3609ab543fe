import { SendMessageBatchCommand } from "@aws-sdk/client-sqs";
import { withDatabase } from "../../db/connection.ts";
import { noteWakesSent, takeDue } from "../../db/parked.ts";
import { wakeBody } from "../app/envelope.ts";
import { consumerNamed } from "../app/topology.ts";
import { callDeadline } from "../aws/aws.ts";
import { batchCall, type EntryResults } from "../aws/batch-call.ts";
import { BATCH_LIMIT } from "../aws/receive.ts";
import { chunks } from "../runtime/batched.ts";
import type { Surroundings } from "./surroundings.ts";

const WAKES_A_ROUND = 200;
const IDLE_MS = 250;

type Due = Awaited<ReturnType<typeof takeDue>>;

function sendWakes({ topology, aws }: Surroundings, consumer: string, due: Due): Promise<EntryResults> {
  const { queue } = consumerNamed(topology, consumer);
  const entries = due.map(({ id, wakeId }) => ({
    MessageBody: wakeBody(id),
    // A group of its own: Postgres decides the order, and the real group may be locked in SQS.
    ...(queue.fifo && { MessageGroupId: id, MessageDeduplicationId: wakeId ?? id }),
  }));
  return batchCall(entries, (Entries) =>
    aws.sqs.send(new SendMessageBatchCommand({ QueueUrl: aws.queueUrl(queue), Entries }), callDeadline()),
  );
}

/** Sends a wake message for each parked message that is due. That also starts a service at zero tasks. */
export async function wakeDue(around: Surroundings): Promise<number> {
  const names = around.topology.consumers.map(({ name }) => name);
  const due = await withDatabase(around.pool, (db) => takeDue(db, names, WAKES_A_ROUND));
  if (due.length === 0) return IDLE_MS;
  const calls = [...Map.groupBy(due, ({ consumer }) => consumer)].flatMap(([consumer, messages]) =>
    chunks(messages, BATCH_LIMIT).map(async (some) => {
      const failures = await sendWakes(around, consumer, some);
      return some.map((message, at) => ({ ...message, failure: failures[at] }));
    }),
  );
  const outcomes = (await Promise.all(calls)).flat();
  const sent = outcomes.filter(({ failure }) => !failure);
  await withDatabase(around.pool, (db) => noteWakesSent(db, sent));
  const failure = outcomes[0]?.failure;
  if (sent.length === 0 && failure) throw new Error(failure.reason);
  return due.length === WAKES_A_ROUND ? 0 : IDLE_MS;
}
