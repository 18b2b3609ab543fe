import { z } from "zod";
import { defineApp, defineConsumer, defineEvent } from "../../services/index.ts";

const schema = z.object({ id: z.string(), group: z.string().optional(), note: z.string().optional() });

export const placed = defineEvent({ type: "order.placed", topic: "orders", schema });
export const stepped = defineEvent({
  type: "order.stepped",
  topic: "steps",
  schema,
  orderBy: ({ group }) => group ?? "",
});

/** The business effect. Its table has no unique key, so a second effect shows as a second row. */
export const write = ({ id }, { query }) =>
  query("insert into effects (id) values ($1)", [JSON.stringify(id)]);

const QUICK = {
  retryWaitSeconds: [0],
  timeoutSeconds: 20,
  visibilitySeconds: 5,
  drainSeconds: 1,
  settleSeconds: 0,
  pollSeconds: 1,
};

export function ordersApp(consumer, app = {}) {
  const events = [consumer.ordered ? stepped : placed];
  const handler = consumer.perform
    ? { record: (data, _, context) => write(data, context) }
    : consumer.handleBatch
      ? {}
      : { handle: write };
  const orders = defineConsumer({ name: "orders", events, key: ({ id }) => id, ...handler, ...consumer });
  return defineApp({ name: "shop", defaults: QUICK, consumers: [orders], ...app });
}
