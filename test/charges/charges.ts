import { z } from "zod";
import {
  defineConsumer,
  defineEvent,
  NotPerformed,
  neverConnected,
  RetryLater,
  Unavailable,
} from "../../services/index.ts";

export const chargeDue = defineEvent({
  type: "charge.due",
  topic: "payments",
  schema: z.object({ orderId: z.string(), cents: z.int() }),
});

const charge = z.object({ id: z.string() });

function paymentsClient(token: string) {
  const headers = { authorization: `Bearer ${token}` };
  return async function request(path: string, init: RequestInit) {
    try {
      return await fetch(`https://payments.example${path}`, { ...init, headers });
    } catch (cause) {
      throw neverConnected(cause) ? new Unavailable("The provider is down.", { cause }) : cause;
    }
  };
}

export const charges = defineConsumer({
  name: "charges",
  events: [chargeDue],
  key: (order) => order.orderId,
  secrets: ["PAYMENTS_TOKEN"],
  // Runs once in each worker. Handlers get the result as `client`.
  setup: ({ secrets }) => paymentsClient(secrets.PAYMENTS_TOKEN),
  async perform(order, { client, idempotencyKey, signal }) {
    const body = JSON.stringify(order);
    const response = await client(`/charges/${idempotencyKey}`, { method: "PUT", body, signal });
    if (response.status === 429) throw new RetryLater("Throttled.", { seconds: 5, cause: response.status });
    if (response.status === 400) throw new NotPerformed("The provider refused the request.");
    if (!response.ok) throw new Error(`The provider answered ${response.status}.`);
    return charge.parse(await response.json());
  },
  async reconcile(_order, { client, idempotencyKey, signal }) {
    const response = await client(`/charges/${idempotencyKey}`, { signal });
    if (response.ok) return { outcome: "happened", result: charge.parse(await response.json()) };
    return { outcome: response.status === 404 ? "not_happened" : "cannot_tell" };
  },
  record: (order, { id }, { query }) => query("insert into payments values ($1, $2)", [order.orderId, id]),
  resultSchema: charge, // checks a result that a person types in
});
