import { DefinitionError } from "../../app/errors.ts";
import { deadLetterQueuesOf } from "../../app/topology.ts";
import { messageOf } from "../../runtime/outage-log.ts";
import type { Transport } from "../transport.ts";
import type { Aws } from "./aws.ts";
import { queueDepth } from "./calls/queue-depth.ts";
import { checkQueues } from "./on-call/doctor-queues.ts";
import { verify } from "./on-call/verify.ts";
import { sqsDuties } from "./supervisor/duties.ts";
import { sqsReceiver } from "./worker/receiver.ts";

const OR_POSTGRES =
  'The transport is "sqs" by default. For Postgres alone, pass transport: "postgres", or set ONCEWARD_TRANSPORT=postgres.';

/** Events go from the outbox to an SNS topic, and from there to each consumer's SQS queue. */
export const sqsTransport = (aws: Aws): Transport => ({
  assertConfigured({ consumers, topics }) {
    try {
      for (const { queue } of consumers) aws.queueUrl(queue);
      // An app on existing queues may name a topic that it never publishes to, and then needs no account.
      if (consumers.length === 0) for (const topic of topics) aws.topicArn(topic);
    } catch (error) {
      throw new DefinitionError("The transport", [`${messageOf(error)} ${OR_POSTGRES}`]);
    }
  },
  receiver: (plan, worker) => sqsReceiver(aws, plan, worker),
  duties: (context) => sqsDuties({ ...context, aws }),
  depth: (plan) => queueDepth(aws, plan.queue),
  async uncollected(plan) {
    const depths = await Promise.all(deadLetterQueuesOf(plan).map(({ queue }) => queueDepth(aws, queue)));
    return depths.reduce((sum, { backlog, inFlight }) => sum + backlog + inFlight, 0);
  },
  check: (topology) => checkQueues(aws, topology),
  verify: ({ topology, pool }, timeoutSeconds, watch) =>
    verify({ topology, pool, aws }, timeoutSeconds, watch),
  close: () => aws.close(),
});
