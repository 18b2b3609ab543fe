import { hash, timingSafeEqual } from "node:crypto";
import { drizzle } from "drizzle-orm/node-postgres";
import type { PgTransactionConfig } from "drizzle-orm/pg-core";
import fastify, { type FastifyError, type FastifyInstance, type FastifyRequest } from "fastify";
import type { Pool } from "pg";
import { z } from "zod";
import type { ApiContext, AppPublisher, Transaction } from "../../index.ts";
import { createBooking, noSuchBooking, requestPayment, showBooking, showSales } from "./bookings.ts";
import {
  bookingRequest,
  IDEMPOTENCY_KEY,
  idempotencyKey,
  paymentRequest,
  RequestError,
  read,
} from "./requests.ts";

const MAX_BODY_BYTES = 16 * 1024;
const REQUEST_TIMEOUT_MS = 30_000;

/** Fastify's own words for these name neither the limit nor the fix. */
const EXPLANATIONS: Record<number, string> = {
  413: `The body must be at most ${MAX_BODY_BYTES} bytes.`,
  415: "Content-Type must be application/json.",
};

/** Given the pool, Drizzle would keep a connection forever if BEGIN failed on it. */
async function inTransaction<Result>(
  pool: Pool,
  work: (tx: Transaction) => Promise<Result>,
  config?: PgTransactionConfig,
): Promise<Result> {
  const client = await pool.connect();
  // The running query reports a lost connection; an event with no listener would end the process.
  const ignore = (): void => {};
  client.on("error", ignore);
  try {
    return await drizzle(client).transaction(work, config);
  } finally {
    client.off("error", ignore).release();
  }
}

/** Digests have one length, so the comparison tells nothing of the token's. */
function hasToken({ headers }: FastifyRequest, token: string): boolean {
  const given = /^Bearer +(.+)$/i.exec(headers.authorization ?? "")?.[1];
  return !!given && timingSafeEqual(hash("sha256", given, "buffer"), hash("sha256", token, "buffer"));
}

function bookingIdOf({ params }: FastifyRequest): string {
  const parsed = z.object({ id: z.guid() }).safeParse(params);
  if (!parsed.success) throw noSuchBooking();
  return parsed.data.id;
}

function addRoutes(server: FastifyInstance, publisher: AppPublisher, pool: Pool): void {
  // Liveness only: replacing this process would not bring a database back.
  server.get("/healthz", () => ({ live: true }));

  server.post("/bookings", async (request, reply) => {
    const booking = read(bookingRequest, request.body);
    const key = read(idempotencyKey.optional(), request.headers["idempotency-key"], IDEMPOTENCY_KEY);
    const id = await inTransaction(pool, (tx) => createBooking(publisher, tx, booking, key));
    return reply.code(201).header("location", `/bookings/${id}`).send({ id });
  });

  server.get("/bookings/:id", (request) => {
    const id = bookingIdOf(request);
    return inTransaction(pool, (tx) => showBooking(publisher, tx, id), { isolationLevel: "repeatable read" });
  });

  server.post("/bookings/:id/payments", async (request, reply) => {
    const bookingId = bookingIdOf(request);
    const payment = read(paymentRequest, request.body);
    const key = read(idempotencyKey, request.headers["idempotency-key"], IDEMPOTENCY_KEY);
    const id = await inTransaction(pool, (tx) => requestPayment(publisher, tx, bookingId, payment, key));
    return reply.code(202).send({ id });
  });

  server.get("/sales", () => inTransaction(pool, showSales));
}

export async function startApi(context: ApiContext & AppPublisher): Promise<FastifyInstance> {
  const { pool, log, host, port, stage, secrets } = context;
  const server = fastify({ bodyLimit: MAX_BODY_BYTES, requestTimeout: REQUEST_TIMEOUT_MS });
  // A page on another site can post plain text to a local API without asking. It cannot post JSON.
  server.removeContentTypeParser("text/plain");

  server.addHook("onRequest", async (request, reply) => {
    if (stage === "local" || request.routeOptions.url === "/healthz") return;
    if (hasToken(request, secrets.API_TOKEN ?? "")) return;
    reply.header("www-authenticate", "Bearer");
    throw new RequestError(401, "Authorization must be Bearer and the API token.", "Authorization");
  });

  server.setNotFoundHandler(() => {
    throw new RequestError(
      404,
      "Use POST /bookings, GET /bookings/:id, POST /bookings/:id/payments or GET /sales.",
    );
  });

  server.setErrorHandler<FastifyError & { field?: string }>((error, request, reply) => {
    const { statusCode = 500, field } = error;
    if (statusCode < 500) {
      return reply.code(statusCode).send({ error: EXPLANATIONS[statusCode] ?? error.message, field });
    }
    // Drizzle's message holds the query's values, which are the customer's.
    const { name, code } = (error.cause ?? error) as FastifyError;
    log.error({ route: request.routeOptions.url, error: name, code }, "request failed");
    return reply
      .code(503)
      .send({ error: `The request failed. Send it again with the same ${IDEMPOTENCY_KEY}.` });
  });

  addRoutes(server, context, pool);
  await server.listen({ host, port });
  return server;
}
