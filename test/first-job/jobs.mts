import { z } from "zod";
import { defineApp, defineConsumer, defineEvent } from "../../services/index.ts";

export const orderPlaced = defineEvent({
  type: "order.placed",
  topic: "orders",
  schema: z.object({ id: z.string() }),
});

const invoices = defineConsumer({
  name: "invoices",
  events: [orderPlaced],
  key: (order) => order.id,
  handle: (order, { query }) => query("insert into invoices (order_id) values ($1)", [order.id]),
});

export default defineApp({ name: "shop", consumers: [invoices] });
