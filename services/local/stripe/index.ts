import { setTimeout as sleep } from "node:timers/promises";
import { type Context, type Handler, Hono } from "hono";
import { Faults } from "../faults.ts";
import { type Address, type Listening, listen, neverAnswer } from "../stand-in-server.ts";
import { Account, type Form, type LedgerEntry } from "./account.ts";
import { IdempotencyKeys } from "./idempotency.ts";
import { failure, type Reply } from "./replies.ts";

const MODES = [
  "hang",
  "charge-then-hang",
  "charge-slowly",
  "fail-before-charging",
  "fail-and-replay",
  "charge-then-fail",
  "rate-limit",
  "outage",
] as const;

export interface StripeStandIn extends Listening {
  readonly ledger: readonly LedgerEntry[];
  /** `match` looks at a POST's path and body, which for `authorize` holds the booking's ID. */
  readonly faults: Faults<(typeof MODES)[number]>;
  /** The path and body of every POST so far, whatever came of it. */
  readonly requests: readonly string[];
  expireKeys(): void;
}

interface Options extends Address {
  /** Keeps the ledger across restarts. */
  readonly file?: string;
  /** How long "charge-slowly" takes. */
  readonly slowMs?: number;
}

const OUTAGE = failure(503, "api_error", "The API is unavailable.");
const BROKEN = failure(500, "api_error", "An unknown error occurred.");
const RATE_LIMITED = failure(429, "invalid_request_error", "Too many requests.", { code: "rate_limit" });
const BAD_KEY = failure(
  401,
  "invalid_request_error",
  "This stand-in takes only keys that start with sk_test_.",
);
const NO_ROUTE = failure(404, "invalid_request_error", "Unrecognized request URL.");

const respond = ({ status, body, replayed }: Reply & { replayed?: boolean }): Response =>
  Response.json(body, { status, headers: replayed ? { "idempotent-replayed": "true" } : {} });

/** The part of Stripe's API that MiniTickets calls. */
export async function startStripeStandIn({
  file,
  slowMs = 6000,
  ...address
}: Options = {}): Promise<StripeStandIn> {
  const account = new Account(file);
  const keys = new IdempotencyKeys();
  const faults = new Faults(MODES);
  const requests: string[] = [];

  const write =
    (endpoint: (form: Form, id: string) => Reply): Handler =>
    async (c: Context) => {
      const body = await c.req.text();
      const request = `${c.req.path} ${body}`;
      requests.push(request);
      const struck = faults.take(request);
      if (struck.includes("outage")) return respond(OUTAGE);
      if (struck.includes("rate-limit")) return respond(RATE_LIMITED);
      if (struck.includes("fail-before-charging")) return respond(BROKEN);
      if (struck.includes("hang")) return neverAnswer();
      const reply = await keys.once(c.req.header("idempotency-key"), request, async () => {
        if (struck.includes("fail-and-replay")) return BROKEN;
        if (struck.includes("charge-slowly")) await sleep(slowMs, undefined, { ref: false });
        const executed = endpoint(Object.fromEntries(new URLSearchParams(body)), c.req.param("id") ?? "");
        return struck.includes("charge-then-fail") ? BROKEN : executed;
      });
      return struck.includes("charge-then-hang") ? neverAnswer() : respond(reply);
    };

  const read =
    (endpoint: (query: Form, id: string) => Reply): Handler =>
    (c: Context) =>
      respond(faults.isOn("outage") ? OUTAGE : endpoint(c.req.query(), c.req.param("id") ?? ""));

  const authorize = write((form) => account.authorize(form));
  const capture = write((form, id) => account.change("capture", id, form));
  const cancel = write((form, id) => account.change("cancel", id, form));
  const refund = write((form) => account.change("refund", form.payment_intent ?? "", form));
  const retrieve = read((_query, id) => account.retrieve(id));
  const listIntents = read((query) => account.listIntents(query));
  const listRefunds = read((query) => account.listRefunds(query));

  const routes = new Hono()
    .use("/v1/*", async (c, next) =>
      c.req.header("authorization")?.startsWith("Bearer sk_test_") ? next() : respond(BAD_KEY),
    )
    .post("/v1/payment_intents", authorize)
    .post("/v1/payment_intents/:id/capture", capture)
    .post("/v1/payment_intents/:id/cancel", cancel)
    .post("/v1/refunds", refund)
    .get("/v1/payment_intents", listIntents)
    .get("/v1/payment_intents/:id", retrieve)
    .get("/v1/refunds", listRefunds)
    .get("/", (c) => c.json({ ledger: account.ledger }))
    .delete("/idempotency-keys", (c) => {
      keys.expire();
      return c.body(null, 204);
    })
    .route("/faults", faults.routes())
    .notFound(() => respond(NO_ROUTE));
  const server = await listen(routes, address);
  return { ...server, ledger: account.ledger, faults, requests, expireKeys: () => keys.expire() };
}
