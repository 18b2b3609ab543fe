import { NeverRetry, RetryLater } from "../../index.ts";
import type { PendingRefund } from "../events.ts";
import type { Gateway } from "./gateway.ts";
import type { Settled } from "./transitions.ts";

/** Most refunds settle in moments and some take days, so the wait grows with the refund's age. */
const SHORTEST_WAIT_SECONDS = 1;
const LONGEST_WAIT_SECONDS = 3600;

/** Returns how a pending refund ended, and has the job wait until it has. It only reads. */
export async function awaitRefund(
  { operationId, bookingId, paymentIntentId }: PendingRefund,
  pendingSince: Date,
  gateway: Gateway,
  signal: AbortSignal,
): Promise<Settled> {
  const payment = { operationId, bookingId, action: "refund" } as const;
  const found = await gateway.find({ payment, intentId: paymentIntentId, firstCallAt: pendingSince }, signal);
  if (found.outcome !== "happened") throw new NeverRetry(`Stripe has no such refund of ${paymentIntentId}.`);
  if (found.result.state !== "pending") return found.result;
  const ageSeconds = (Date.now() - pendingSince.getTime()) / 1000;
  const seconds = Math.min(LONGEST_WAIT_SECONDS, Math.max(SHORTEST_WAIT_SECONDS, ageSeconds / 2));
  throw new RetryLater(`The refund is pending at Stripe: ${found.result.reason}.`, {
    seconds,
    planned: true,
  });
}
