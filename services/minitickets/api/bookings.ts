import { isDeepStrictEqual } from "node:util";
import { and, desc, eq } from "drizzle-orm";
import type { z } from "zod";
import type { AppPublisher, Transaction } from "../../index.ts";
import { bookingConfirmed, paymentRequested, SEAT_PRICE_CENTS } from "../events.ts";
import { isReminderCalledOff, setReminder } from "../reminders.ts";
import { bookings, payments, salesSummaries, tickets } from "../schema.ts";
import { type bookingRequest, IDEMPOTENCY_KEY, type paymentRequest, RequestError } from "./requests.ts";

const DAYS_SHOWN = 31;

export const noSuchBooking = (): RequestError =>
  new RequestError(404, "There is no booking with this id.", "id");

/** A repeated request gets the first one's ID, but only if it asks for the same thing. */
function replay(first: (Record<string, unknown> & { id: string }) | undefined, request: object): string {
  if (first && Object.entries(request).every(([field, value]) => isDeepStrictEqual(first[field], value)))
    return first.id;
  throw new RequestError(422, `This ${IDEMPOTENCY_KEY} was used for a different request.`, IDEMPOTENCY_KEY);
}

export async function createBooking(
  publisher: AppPublisher,
  tx: Transaction,
  request: z.infer<typeof bookingRequest>,
  idempotencyKey?: string,
): Promise<string> {
  // If the same key is in flight, this waits for that transaction.
  const [created] = await tx
    .insert(bookings)
    .values({ ...request, idempotencyKey })
    .onConflictDoNothing({ target: bookings.idempotencyKey })
    .returning({ id: bookings.id, at: bookings.createdAt });
  if (!created) {
    const [first] = await tx
      .select()
      .from(bookings)
      .where(eq(bookings.idempotencyKey, idempotencyKey ?? ""));
    return replay(first, { ...request, startsAt: request.startsAt ?? null });
  }
  // Checked only now, so that a request which is repeated after the start still gets its first answer.
  if (request.startsAt && request.startsAt < created.at)
    throw new RequestError(400, "startsAt must not be in the past.", "startsAt");
  const { startsAt, ...details } = request;
  const booking = {
    bookingId: created.id,
    ...details,
    ...(startsAt && { startsAt: startsAt.toISOString() }),
  };
  await publisher.publish(tx, bookingConfirmed, booking);
  await setReminder(publisher, tx, booking, created.at);
  return created.id;
}

export async function requestPayment(
  publisher: AppPublisher,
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
  await publisher.publish(tx, paymentRequested, {
    operationId: created.id,
    bookingId: booking.id,
    email: booking.email,
    ...details,
  });
  return created.id;
}

export async function showBooking(publisher: AppPublisher, tx: Transaction, id: string): Promise<object> {
  const [booking] = await tx.select().from(bookings).where(eq(bookings.id, id));
  if (!booking) throw noSuchBooking();
  const { idempotencyKey: _key, paymentIntentId: _intent, ...shown } = booking;
  const isCalledOff = booking.reminderState === "pending" && (await isReminderCalledOff(publisher, tx, id));
  return {
    ...shown,
    reminderState: isCalledOff ? "canceled" : booking.reminderState,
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

export async function showSales(tx: Transaction): Promise<object> {
  return { days: await tx.select().from(salesSummaries).orderBy(desc(salesSummaries.day)).limit(DAYS_SHOWN) };
}
