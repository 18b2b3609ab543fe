import { eq } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { defineConsumer, NeverRetry, type Reconciliation, Unavailable } from "../../index.ts";
import { type Payment, paymentRequested } from "../events.ts";
import { bookings, payments } from "../schema.ts";
import type { Operation } from "./operations.ts";
import { type Outcome, outcomeSchema, refusal, TRANSITIONS } from "./transitions.ts";

/** Checks the step against the booking as it is now. The order of arrival is not trusted. */
async function plan(
  payment: Payment,
  { db, firstCallAt }: { db: NodePgDatabase; firstCallAt: Date },
): Promise<Operation | Outcome> {
  const [booking] = await db
    .select({ status: bookings.paymentStatus, intentId: bookings.paymentIntentId })
    .from(bookings)
    .where(eq(bookings.id, payment.bookingId))
    .catch((cause: unknown) => {
      throw new Unavailable("The database cannot be read.", { cause });
    });
  if (!booking) throw new NeverRetry(`There is no booking ${payment.bookingId}.`);
  // Every status but "unpaid" has an intent, and only `authorize`, which reads none, follows that.
  return (
    refusal(payment.action, booking.status) ?? { payment, intentId: booking.intentId ?? "", firstCallAt }
  );
}

export const paymentsConsumer = defineConsumer({
  name: "payments",
  events: [paymentRequested],
  key: (payment) => payment.operationId,
  ordered: true,
  whenUnknown: "hold",
  // Stripe may go on with a request for a while after its caller has given up.
  settleSeconds: 120,
  secrets: ["STRIPE_KEY"],
  setup: async ({ secrets, environment }) =>
    (await import("./gateway.ts")).connectStripe(secrets.STRIPE_KEY, environment.STRIPE_URL),
  probe: ({ client, signal }) => client.probe(signal),

  async perform(payment, context): Promise<Outcome> {
    const step = await plan(payment, context);
    return "state" in step ? step : context.client.apply(step, context.idempotencyKey, context.signal);
  },

  async reconcile(payment, context): Promise<Reconciliation<Outcome>> {
    const step = await plan(payment, context);
    return "state" in step
      ? { outcome: "happened", result: step }
      : context.client.find(step, context.signal);
  },

  resultSchema: outcomeSchema,
  async record({ operationId, bookingId, action }, outcome, { tx }): Promise<void> {
    const reason = outcome.state === "succeeded" ? null : outcome.reason;
    await tx.update(payments).set({ state: outcome.state, reason }).where(eq(payments.id, operationId));
    if (outcome.state !== "succeeded") return;
    await tx
      .update(bookings)
      .set({ paymentStatus: TRANSITIONS[action].to, paymentIntentId: outcome.paymentIntentId })
      .where(eq(bookings.id, bookingId));
  },
});
