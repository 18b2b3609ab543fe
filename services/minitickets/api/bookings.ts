import { and, eq } from "drizzle-orm";
import type { z } from "zod";
import type { App, Transaction } from "../../index.ts";
import { bookingConfirmed, paymentRequested } from "../events.ts";
import { bookings, payments, tickets } from "../schema.ts";
import { type bookingRequest, IDEMPOTENCY_KEY, type paymentRequest, RequestError } from "./requests.ts";

const SEAT_PRICE_CENTS = 2500;

export const noSuchBooking = (): RequestError =>
  new RequestError(404, "There is no booking with this id.", "id");

/** A repeated request gets the first one's ID, but only if it asks for the same thing. */
function replay(first: (Record<string, unknown> & { id: string }) | undefined, request: object): string {
  if (first && Object.entries(request).every(([field, value]) => first[field] === value)) return first.id;
  throw new RequestError(422, `This ${IDEMPOTENCY_KEY} was used for a different request.`, IDEMPOTENCY_KEY);
}

export async function createBooking(
  app: App,
  tx: Transaction,
  request: z.infer<typeof bookingRequest>,
  idempotencyKey?: string,
): Promise<string> {
  // If the same key is in flight, this waits for that transaction.
  const [created] = await tx
    .insert(bookings)
    .values({ ...request, idempotencyKey })
    .onConflictDoNothing({ target: bookings.idempotencyKey })
    .returning({ id: bookings.id });
  if (!created) {
    const [first] = await tx
      .select()
      .from(bookings)
      .where(eq(bookings.idempotencyKey, idempotencyKey ?? ""));
    return replay(first, request);
  }
  await app.publish(tx, bookingConfirmed, { bookingId: created.id, ...request });
  return created.id;
}

export async function requestPayment(
  app: App,
  tx: Transaction,
  bookingId: string,
  request: z.infer<typeof paymentRequest>,
  idempotencyKey: string,
): Promise<string> {
  // The lock makes the order of a booking's rows the order of its events.
  const [booking] = await tx.select().from(bookings).where(eq(bookings.id, bookingId)).for("no key update");
  if (!booking) throw noSuchBooking();
  const [created] = await tx
    .insert(payments)
    .values({ ...request, bookingId, idempotencyKey })
    .onConflictDoNothing({ target: [payments.bookingId, payments.idempotencyKey] })
    .returning({ id: payments.id });
  if (!created) {
    const sameKey = and(eq(payments.bookingId, bookingId), eq(payments.idempotencyKey, idempotencyKey));
    const [first] = await tx.select().from(payments).where(sameKey);
    return replay(first, request);
  }
  const details =
    request.action === "authorize" ? { ...request, amountCents: booking.seats * SEAT_PRICE_CENTS } : request;
  await app.publish(tx, paymentRequested, { operationId: created.id, bookingId: booking.id, ...details });
  return created.id;
}

export async function showBooking(tx: Transaction, id: string): Promise<object> {
  const [booking] = await tx.select().from(bookings).where(eq(bookings.id, id));
  if (!booking) throw noSuchBooking();
  const { idempotencyKey: _key, paymentIntentId: _intent, ...shown } = booking;
  return {
    ...shown,
    tickets: await tx
      .select({ seat: tickets.seat, code: tickets.code })
      .from(tickets)
      .where(eq(tickets.bookingId, id))
      .orderBy(tickets.seat),
    payments: await tx
      .select({ id: payments.id, action: payments.action, state: payments.state, reason: payments.reason })
      .from(payments)
      .where(eq(payments.bookingId, id))
      .orderBy(payments.position),
  };
}
