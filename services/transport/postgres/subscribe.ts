import { inTransaction } from "../../../db/connection.ts";
import { recordSubscribers } from "../../../db/recorded-transport.ts";
import { eventsOf } from "../../app/app.ts";
import { routesOf } from "../../app/outgoing.ts";
import type { Stage } from "../transport.ts";

/**
 * Does what a deploy does to SNS's subscriptions. From then on a consumer also gets the events of a publisher
 * whose definition lacks it, such as an old process in a rollout, or a service that is deployed on its own.
 */
export function subscribe({ pool, topology: { app } }: Stage): Promise<void> {
  const consumersOf = (type: string): object =>
    Object.fromEntries(routesOf(app, type).map(({ consumer, ordered }) => [consumer, { ordered }]));
  const subscribers = Object.fromEntries(eventsOf(app).map(({ type }) => [type, consumersOf(type)]));
  return inTransaction(pool, (db) => recordSubscribers(db, subscribers));
}
