import { eq } from "drizzle-orm";
import type { AppPublisher, Publisher, Transaction } from "../index.ts";
import { type Booking, reminderDue } from "./events.ts";
import { bookings } from "./schema.ts";

const NOTICE_MS = 24 * 3600 * 1000;

const timerName = (bookingId: string): string => `reminder:${bookingId}`;

export const reminderKey = (bookingId: string): string => `${bookingId}:reminder`;

/** A show that is less than a day away gets none: it would arrive with the confirmation. */
export async function setReminder(
  publisher: AppPublisher,
  tx: Transaction,
  booking: Booking,
  bookedAt: Date,
): Promise<void> {
  if (!booking.startsAt) return;
  const at = new Date(Date.parse(booking.startsAt) - NOTICE_MS);
  if (at <= bookedAt) return;
  await publisher.publish(tx, reminderDue, booking, { at, name: timerName(booking.bookingId) });
  await tx.update(bookings).set({ reminderState: "pending" }).where(eq(bookings.id, booking.bookingId));
}

const GIVEN_UP = ["cancelled", "discarded", "skipped", "expired"];

/**
 * On-call can cancel the timer or its job, and neither runs any of our code. A timer becomes a job in one
 * transaction, so `tx` must be at REPEATABLE READ to see one or the other.
 */
export async function isReminderCalledOff(
  publisher: AppPublisher,
  tx: Transaction,
  bookingId: string,
): Promise<boolean> {
  if (await publisher.timer(tx, timerName(bookingId))) return false;
  const job = await publisher.job(tx, "email", reminderKey(bookingId));
  return job === undefined || GIVEN_UP.includes(job.state);
}

export async function cancelReminder(
  bookingId: string,
  { tx, cancel, cancelJob }: Pick<Publisher, "cancel" | "cancelJob"> & { tx: Transaction },
): Promise<void> {
  // Once it is due, the reminder is no timer any more, but a job that may still be waiting.
  if ((await cancel(timerName(bookingId))) || (await cancelJob("email", reminderKey(bookingId))))
    await tx.update(bookings).set({ reminderState: "canceled" }).where(eq(bookings.id, bookingId));
}
