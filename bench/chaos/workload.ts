import { drizzle } from "drizzle-orm/node-postgres";
import type { Pool } from "pg";
import type { Transaction } from "../../services/index.ts";
import { createBooking, requestPayment } from "../../services/minitickets/api/bookings.ts";
import app, { doorOpened } from "./app.ts";
import type { Accepted, AcceptedBooking, Visit } from "./checker.ts";
import type { Dice } from "./dice.ts";

/** SES rejects this mailbox, and Stripe answers this card with a 500, every time. */
export const POISON_MAILBOX = "poison-";
export const POISON_CARD = "pm_card_amex";
const DECLINED_CARD = "pm_card_chargeDeclined";

/** Each step is allowed only after the one before it, so a step out of turn shows as rejected. */
const SCRIPTS: AcceptedBooking["steps"][] = [
  ["authorize", "capture", "refund"],
  ["authorize", "cancel", "authorize", "capture"],
  ["decline", "authorize", "capture"],
];

/** With about 3.3 steps a booking, the events are 15% bookings, 25% payments and 60% visits. */
const BOOKING_SHARE = 0.2;
const PAYING_SHARE = 0.5;

export type Order = { visit: Visit } | { booking: Omit<AcceptedBooking, "id" | "operations"> };

export const eventsIn = (order: Order): number => ("visit" in order ? 1 : 1 + order.booking.steps.length);

/** What customers will ask for: exactly `events` events, the same for the same seed. */
export function planOrders(dice: Dice, events: number): Order[] {
  const orders: Order[] = [];
  for (let left = events; left > 0; left -= eventsIn(orders.at(-1) as Order)) {
    const number = orders.length;
    if (dice.roll("kind") < BOOKING_SHARE) {
      const steps = dice.roll("pays") < PAYING_SHARE ? dice.pick("script", SCRIPTS).slice(0, left - 1) : [];
      const poisonEmail = dice.strikes("Poison: an email that SES rejects", 0.001);
      const poisonCard =
        steps[0] === "authorize" && dice.strikes("Poison: the head of a payment group", 0.001);
      const email = `${poisonEmail ? POISON_MAILBOX : ""}customer-${number}@example.com`;
      orders.push({
        booking: { email, seats: dice.pick("seats", [1, 2, 3, 4]), steps, poisonEmail, poisonCard },
      });
    } else {
      const throws = dice.strikes("Poison: a handler that throws", 0.001);
      const exits = !throws && dice.strikes("Poison: a handler that ends its process", 0.00003);
      orders.push({
        visit: { id: `visit-${number}`, poison: throws ? "throws" : exits ? "exits" : undefined },
      });
    }
  }
  return orders;
}

/** Through the API's own functions. Their idempotency keys make it safe to repeat. */
async function place(tx: Transaction, order: Order, accepted: Accepted): Promise<void> {
  if ("visit" in order) {
    await app.publish(tx, doorOpened, order.visit);
    accepted.visits.push(order.visit);
    return;
  }
  const { email, seats, steps, poisonCard } = order.booking;
  const id = await createBooking(app, tx, { email, seats, name: "Zoë", show: "Hamlet" }, email);
  const operations: string[] = [];
  for (const [at, step] of steps.entries()) {
    const paymentMethod = step === "decline" ? DECLINED_CARD : poisonCard ? POISON_CARD : "pm_card_visa";
    const request =
      step === "decline" || step === "authorize"
        ? { action: "authorize" as const, paymentMethod }
        : { action: step };
    operations.push(await requestPayment(app, tx, id, request, String(at)));
  }
  accepted.bookings.push({ ...order.booking, id, operations });
}

/** One transaction. The orders are accepted only if it returns. Before it, one event is rolled back. */
export async function placeOrders(pool: Pool, orders: Order[]): Promise<Accepted> {
  const client = await pool.connect();
  try {
    await client.query("begin");
    await app.publish(client, doorOpened, { id: "rolled-back" });
    await client.query("rollback");
    const accepted: Accepted = { bookings: [], visits: [] };
    await drizzle(client).transaction(async (tx) => {
      for (const order of orders) await place(tx, order, accepted);
    });
    return accepted;
  } finally {
    client.release();
  }
}
