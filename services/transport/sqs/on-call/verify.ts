import { randomUUID } from "node:crypto";
import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { inTransaction } from "../../../../db/connection.ts";
import { isPaused } from "../../../../db/fleet.ts";
import { pingBody } from "../../../app/ping.ts";
import type { ConsumerPlan } from "../../../app/topology.ts";
import { expectPings, publishPings, removePings } from "../../../deliveries/pings.ts";
import { explain } from "../../../runtime/explain.ts";
import { callDeadline } from "../../../runtime/timing.ts";
import type { Watch } from "../../../runtime/watch.ts";
import { followPings, type Link, noPingTaken } from "../../links.ts";
import type { SqsStage } from "../supervisor/context.ts";
import { readSubscription } from "./subscriptions.ts";
import { consumerLinks, publishingLink, type QueuePing, type Route, routeLink } from "./verify-links.ts";

async function findRoutes({ topology, aws }: SqsStage): Promise<Route[]> {
  const ids = new Map<string, string>();
  const routes: Route[] = [];
  for (const plan of topology.consumers) {
    for (const { topic } of plan.subscriptions) {
      const subscription = await readSubscription(aws, topic, plan.queue);
      const events = plan.definition.events.filter((event) => event.topic === topic.id);
      for (const [type, [event]] of Map.groupBy(events, (one) => one.type)) {
        // An existing topic has subscribers that nobody here knows, to whom a ping may not be harmless.
        const isPinged = !event?.external && !topic.existingArn && topology.app.supervisor !== false;
        if (isPinged && !ids.has(type)) ids.set(type, randomUUID());
        routes.push({ id: ids.get(type), type, topic, plan, subscription });
      }
    }
  }
  return routes;
}

async function pingQueue({ topology, aws, pool }: SqsStage, plan: ConsumerPlan): Promise<QueuePing> {
  const id = randomUUID();
  const returns = topology.app.supervisor !== false && plan.deadLetterQueue !== undefined;
  await inTransaction(pool, (db) => expectPings(db, [{ id, consumer: plan.name, returns }]));
  const paused = await isPaused(pool, plan.name);
  const command = new SendMessageCommand({
    QueueUrl: aws.queueUrl(plan.queue),
    MessageBody: pingBody(topology.app.name, id),
    ...(plan.queue.fifo && { MessageGroupId: id, MessageDeduplicationId: id }),
  });
  const refusal = await aws.sqs.send(command, callDeadline()).then(() => undefined, explain);
  return { id, plan, returns, isPaused: paused, refusal };
}

export async function verify(context: SqsStage, timeoutSeconds: number, watch: Watch = {}): Promise<Link[]> {
  const { topology, pool } = context;
  const routes = await findRoutes(context);
  const pinged = routes.flatMap(({ id, ...route }) => (id ? { id, ...route } : []));
  const types = [...new Map(pinged.map((route) => [route.id, route])).values()];
  try {
    await inTransaction(pool, async (tx) => {
      await expectPings(
        tx,
        pinged.map(({ id, plan }) => ({ id, consumer: plan.name, returns: false })),
      );
      await publishPings(
        tx,
        types.map(({ id, type, topic }) => ({
          eventId: id,
          type,
          topic: topic.id,
          body: pingBody(topology.app.name, id),
        })),
      );
    });
  } catch (error) {
    return [noPingTaken(error)];
  }
  const direct: QueuePing[] = [];
  const ids = (): string[] => [...types, ...direct].map(({ id }) => id);
  try {
    for (const plan of topology.consumers) direct.push(await pingQueue(context, plan));
    return await followPings({ pool, ids: ids(), timeoutSeconds, watch }, (progress) => [
      ...types.map((route) => publishingLink(route, progress)),
      ...direct.flatMap((ping) => [
        ...routes.filter(({ plan }) => plan === ping.plan).map((route) => routeLink(route, ping, progress)),
        ...consumerLinks(ping, progress),
      ]),
    ]);
  } finally {
    await inTransaction(pool, (tx) => removePings(tx, ids()));
  }
}
