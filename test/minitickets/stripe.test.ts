import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Stripe from "stripe";
import { afterAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { Unavailable } from "../../services/index.ts";
import { tryPort } from "../../services/local/ports.ts";
import { startStripeStandIn } from "../../services/local/stripe/index.ts";
import { connectStripe } from "../../services/minitickets/payments/gateway.ts";
import { until } from "../support/until.ts";

const stripe = await startStripeStandIn({ slowMs: 1500 });
const gateway = connectStripe("sk_test_local", stripe.endpoint);
afterAll(stripe.close);
beforeEach(() => stripe.faults.set());

const patient = () => AbortSignal.timeout(30_000);
const operation = (action = "authorize", more = {}) => ({
  payment: {
    action,
    operationId: randomUUID(),
    bookingId: randomUUID(),
    paymentMethod: "pm_card_visa",
    amountCents: 2500,
  },
  intentId: "",
  firstCallAt: new Date(),
  ...more,
});
const entriesOf = ({ payment }) =>
  stripe.ledger.filter(({ metadata }) => metadata.operation === payment.operationId);

test("the stand-in replays a key's answer until it expires, and then charges again", async () => {
  const authorize = operation();
  const first = await gateway.apply(authorize, "replayed", patient());
  expect(await gateway.apply(authorize, "replayed", patient())).toEqual(first);
  expect(entriesOf(authorize)).toHaveLength(1);
  await fetch(`${stripe.endpoint}/idempotency-keys`, { method: "DELETE" });
  await gateway.apply(authorize, "replayed", patient());
  expect(entriesOf(authorize)).toHaveLength(2);
});

test("a call made a day after the first looks before it charges", async () => {
  const authorize = operation("authorize", { firstCallAt: new Date(Date.now() - 25 * 3_600_000) });
  const first = await gateway.apply(authorize, "old", patient());
  stripe.expireKeys();
  expect(await gateway.apply(authorize, "old", patient())).toEqual(first);
  expect(entriesOf(authorize)).toHaveLength(1);
});

test("a replayed 500, a key mismatch and a 409 are thrown as they are, and so are unknown", async () => {
  const authorize = operation();
  stripe.faults.set({ mode: "fail-and-replay", times: 1 });
  await expect(gateway.apply(authorize, "failed", patient())).rejects.toBeInstanceOf(
    Stripe.errors.StripeAPIError,
  );
  await expect(gateway.apply(authorize, "failed", patient())).rejects.toMatchObject({
    statusCode: 500,
    headers: { "idempotent-replayed": "true" },
  });
  await expect(gateway.apply(operation(), "failed", patient())).rejects.toBeInstanceOf(
    Stripe.errors.StripeIdempotencyError,
  );

  stripe.faults.set({ mode: "charge-slowly", times: 1 });
  const both = await Promise.allSettled([1, 2].map(() => gateway.apply(authorize, "slow", patient())));
  expect(both.map(({ reason, value }) => reason?.statusCode ?? value.state).sort()).toEqual([
    409,
    "succeeded",
  ]);
  expect(entriesOf(authorize)).toHaveLength(1);
});

test("a capture of a payment that was canceled at Stripe is rejected", async () => {
  const { paymentIntentId: intentId } = await gateway.apply(operation(), randomUUID(), patient());
  await gateway.apply(operation("cancel", { intentId }), randomUUID(), patient());
  expect(await gateway.apply(operation("capture", { intentId }), randomUUID(), patient())).toEqual({
    state: "rejected",
    reason: "Cannot capture: at Stripe the payment has canceled.",
  });
});

test("a wrong key or a refused connection is an outage", async () => {
  const closed = connectStripe("sk_test_local", `http://127.0.0.1:${await tryPort()}`);
  for (const broken of [connectStripe("wrong", stripe.endpoint), closed]) {
    await expect(broken.apply(operation(), "key", patient())).rejects.toBeInstanceOf(Unavailable);
    await expect(broken.probe(patient())).rejects.toThrow();
  }
});

test("the SDK does not repeat a call whose connection is reset, and stops at the job's signal", async () => {
  let calls = 0;
  const port = await tryPort();
  const server = createServer(({ socket }) => {
    calls += 1;
    if (calls === 1) socket.resetAndDestroy();
  }).listen(port, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  const resetting = connectStripe("sk_test_local", `http://127.0.0.1:${port}`);
  const lost = Stripe.errors.StripeConnectionError;
  await expect(resetting.apply(operation(), "key", patient())).rejects.toBeInstanceOf(lost);
  expect(calls).toBe(1);

  const deadline = new AbortController();
  const hanging = resetting.apply(operation(), "key", deadline.signal);
  await until("the call has arrived", () => calls === 2);
  deadline.abort(new Error("The deadline passed."));
  await expect(hanging).rejects.toMatchObject({ detail: deadline.signal.reason });
});

test("with a file, the stand-in knows its payments after a restart", async () => {
  const folder = await mkdtemp(join(tmpdir(), "stripe-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  async function afterStart(step) {
    const standIn = await startStripeStandIn({ file: join(folder, "ledger.jsonl") });
    return connectStripe("sk_test_local", standIn.endpoint)
      .apply(step, "key", patient())
      .finally(standIn.close);
  }
  const { paymentIntentId: intentId } = await afterStart(operation());
  expect(await afterStart(operation("capture", { intentId }))).toMatchObject({ state: "succeeded" });
});
