import type Stripe from "stripe";
import type { Reconciliation } from "../../index.ts";
import type { Payment } from "../events.ts";
import type { Outcome } from "./transitions.ts";

/** A step that the booking's status allows. */
export interface Operation {
  readonly payment: Payment;
  /** The PaymentIntent that `authorize` made. */
  readonly intentId: string;
  readonly firstCallAt: Date;
}

type Finding = Reconciliation<Outcome>;

/** How far Stripe's clock may be behind the database's. */
const CLOCK_SLACK_SECONDS = 60;
const PAGE_SIZE = 100;

const happened = (result: Outcome): Finding => ({ outcome: "happened", result });

function readIntent({ action }: Payment, intent: Stripe.PaymentIntent): Finding {
  const { status, last_payment_error: error } = intent;
  const succeeded = happened({ state: "succeeded", paymentIntentId: intent.id });
  if (action === "authorize") {
    if (error) return happened({ state: "declined", reason: error.decline_code ?? error.code ?? error.type });
    return ["requires_capture", "succeeded", "canceled"].includes(status)
      ? succeeded
      : { outcome: "cannot_tell" };
  }
  if (status === (action === "capture" ? "succeeded" : "canceled")) return succeeded;
  if (status === "requires_capture") return { outcome: "not_happened" };
  if (status !== "succeeded" && status !== "canceled") return { outcome: "cannot_tell" };
  // The authorization lapsed, or someone used Stripe's dashboard.
  return happened({ state: "rejected", reason: `Cannot ${action}: at Stripe the payment has ${status}.` });
}

function readRefund(paymentIntentId: string, refund: Stripe.Refund): Finding {
  if (refund.status === "failed" || refund.status === "canceled") {
    return happened({ state: "declined", reason: refund.failure_reason ?? refund.status });
  }
  return happened({ state: "succeeded", paymentIntentId });
}

/** Makes the one call. Its parameters come from the event alone, so that each attempt's are the same. */
export async function send(
  stripe: Stripe,
  { payment, intentId }: Operation,
  idempotencyKey: string,
): Promise<Finding> {
  const options = { idempotencyKey };
  const metadata = { booking: payment.bookingId, operation: payment.operationId };
  switch (payment.action) {
    case "authorize": {
      const params: Stripe.PaymentIntentCreateParams = {
        amount: payment.amountCents,
        currency: "usd",
        payment_method: payment.paymentMethod,
        allowed_payment_method_types: ["card"],
        capture_method: "manual",
        confirm: true,
        // No customer is present to answer a challenge.
        error_on_requires_action: true,
        metadata,
      };
      return readIntent(payment, await stripe.paymentIntents.create(params, options));
    }
    case "capture":
      return readIntent(payment, await stripe.paymentIntents.capture(intentId, {}, options));
    case "cancel":
      return readIntent(payment, await stripe.paymentIntents.cancel(intentId, {}, options));
    case "refund":
      return readRefund(
        intentId,
        await stripe.refunds.create({ payment_intent: intentId, metadata }, options),
      );
  }
}

/**
 * Reads Stripe's own objects, which outlive the idempotency key. It lists and never searches:
 * search lags behind writes, so an empty answer from it would prove nothing.
 */
export async function lookUp(
  stripe: Stripe,
  { payment, intentId, firstCallAt }: Operation,
): Promise<Finding> {
  if (payment.action === "authorize") {
    const created = { gte: Math.floor(firstCallAt.getTime() / 1000) - CLOCK_SLACK_SECONDS };
    for await (const intent of stripe.paymentIntents.list({ created, limit: PAGE_SIZE })) {
      if (intent.metadata.operation === payment.operationId) return readIntent(payment, intent);
    }
  } else if (payment.action === "refund") {
    for await (const refund of stripe.refunds.list({ payment_intent: intentId, limit: PAGE_SIZE })) {
      if (refund.metadata?.operation === payment.operationId) return readRefund(intentId, refund);
    }
  } else {
    return readIntent(payment, await stripe.paymentIntents.retrieve(intentId));
  }
  return { outcome: "not_happened" };
}
