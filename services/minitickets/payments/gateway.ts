import { AsyncLocalStorage } from "node:async_hooks";
import Stripe from "stripe";
import { NotPerformed, neverConnected, type Reconciliation, RetryLater, Unavailable } from "../../index.ts";
import { lookUp, type Operation, send } from "./operations.ts";
import type { Outcome } from "./transitions.ts";

export interface Gateway {
  apply(operation: Operation, idempotencyKey: string, signal: AbortSignal): Promise<Outcome>;
  find(operation: Operation, signal: AbortSignal): Promise<Reconciliation<Outcome>>;
  probe(signal: AbortSignal): Promise<unknown>;
}

const { errors } = Stripe;

/** Stripe keeps a key for at least 24 hours. Well before that, stop counting on it. */
const KEY_TRUSTED_MS = 12 * 3_600_000;
const ALREADY_SETTLED = ["payment_intent_unexpected_state", "charge_already_refunded"];

/** Errors that prove that Stripe did nothing, and that are no fault of this job. */
function asWait(cause: unknown): Error | undefined {
  if (cause instanceof errors.StripeRateLimitError) {
    return new RetryLater("Stripe is limiting the rate.", { cause, seconds: 1 + Math.random() * 4 });
  }
  if (cause instanceof errors.StripeAuthenticationError || cause instanceof errors.StripePermissionError) {
    return new Unavailable("Stripe refuses STRIPE_KEY.", { cause });
  }
  if (cause instanceof errors.StripeConnectionError && neverConnected(cause.detail)) {
    return new Unavailable("Stripe cannot be reached.", { cause });
  }
  return undefined;
}

async function find(stripe: Stripe, operation: Operation): Promise<Reconciliation<Outcome>> {
  try {
    return await lookUp(stripe, operation);
  } catch (cause) {
    // A read changes nothing, so an outage is a reason to ask again later, not to call a person.
    const down = cause instanceof errors.StripeConnectionError || cause instanceof errors.StripeAPIError;
    throw asWait(cause) ?? (down ? new Unavailable("Stripe does not answer.", { cause }) : cause);
  }
}

/** A 5xx, a 409, a key mismatch and a lost connection are thrown as they are, which means unknown. */
async function explain(stripe: Stripe, operation: Operation, error: unknown): Promise<Outcome> {
  if (error instanceof errors.StripeCardError) {
    return { state: "declined", reason: error.decline_code ?? error.code ?? "card_error" };
  }
  if (!(error instanceof errors.StripeInvalidRequestError)) throw asWait(error) ?? error;
  if (error.param === "payment_method") return { state: "declined", reason: "invalid_payment_method" };
  if (error.code && ALREADY_SETTLED.includes(error.code)) {
    const found = await find(stripe, operation);
    return found.outcome === "happened" ? found.result : { state: "rejected", reason: error.code };
  }
  throw new NotPerformed(`Stripe refused the request: ${error.message}`, { cause: error });
}

async function apply(stripe: Stripe, operation: Operation, idempotencyKey: string): Promise<Outcome> {
  // A redrive can come days later, and Stripe may since have completed a call that it answered with a 500.
  const keyMayBeGone = Date.now() - operation.firstCallAt.getTime() > KEY_TRUSTED_MS;
  let found: Reconciliation<Outcome> = keyMayBeGone
    ? await find(stripe, operation)
    : { outcome: "not_happened" };
  if (found.outcome === "not_happened") {
    try {
      found = await send(stripe, operation, idempotencyKey);
    } catch (error) {
      return explain(stripe, operation, error);
    }
  }
  if (found.outcome === "happened") return found.result;
  throw new Error("Stripe has not finished with this payment.");
}

/** `url` is for the local stand-in. */
export function connectStripe(key: string, url?: string): Gateway {
  // The SDK takes no signal, so the job's reaches `fetch` through the asynchronous context.
  const signals = new AsyncLocalStorage<AbortSignal>();
  const abortable: typeof fetch = (input, init) =>
    fetch(input, {
      ...init,
      signal: AbortSignal.any([init?.signal, signals.getStore()].filter((signal) => !!signal)),
    });
  const standIn = url ? new URL(url) : undefined;
  const stripe = new Stripe(key, {
    maxNetworkRetries: 0,
    // With its default client, the SDK repeats a call after a reset connection even at 0 retries.
    httpClient: Stripe.createFetchHttpClient(abortable),
    telemetry: false,
    ...(standIn && {
      host: standIn.hostname,
      port: standIn.port,
      protocol: standIn.protocol === "http:" ? "http" : "https",
    }),
  });
  return {
    apply: (operation, idempotencyKey, signal) =>
      signals.run(signal, apply, stripe, operation, idempotencyKey),
    find: (operation, signal) => signals.run(signal, find, stripe, operation),
    probe: (signal) => signals.run(signal, async () => await stripe.paymentIntents.list({ limit: 1 })),
  };
}
