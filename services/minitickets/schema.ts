import { bigint, date, index, integer, pgTable, text, timestamp, unique, uuid } from "drizzle-orm/pg-core";
import type { EmailResult } from "../email/index.ts";
import type { PaymentAction } from "./events.ts";
import type { Outcome, PaymentStatus } from "./payments/transitions.ts";

export const bookings = pgTable(
  "bookings",
  {
    id: uuid("id").primaryKey().defaultRandom(),
    idempotencyKey: text("idempotency_key").unique(),
    email: text("email").notNull(),
    name: text("name").notNull(),
    show: text("show").notNull(),
    seats: integer("seats").notNull(),
    emailState: text("email_state").$type<"pending" | EmailResult["state"]>().notNull().default("pending"),
    paymentStatus: text("payment_status").$type<PaymentStatus>().notNull().default("unpaid"),
    paymentIntentId: text("payment_intent_id"),
    createdAt: timestamp("created_at", { withTimezone: true }).notNull().defaultNow(),
    startsAt: timestamp("starts_at", { withTimezone: true }),
    /** Null if the booking gets no reminder. It stays "pending" if on-call cancels one: see `isReminderCalledOff`. */
    reminderState: text("reminder_state").$type<"pending" | "canceled" | EmailResult["state"]>(),
  },
  (booking) => [index("bookings_created").on(booking.createdAt).concurrently()],
);

/** Nothing here refuses a second set for a booking. The job's key does, and the tests would see it fail. */
export const tickets = pgTable(
  "tickets",
  {
    id: uuid("id").primaryKey(),
    bookingId: uuid("booking_id")
      .notNull()
      .references(() => bookings.id),
    seat: integer("seat").notNull(),
    code: text("code").notNull(),
  },
  (ticket) => [index("tickets_booking").on(ticket.bookingId)],
);

/** One row for each operation that was asked for. */
export const payments = pgTable(
  "payments",
  {
    id: uuid("id").primaryKey().defaultRandom(),
    position: bigint("position", { mode: "number" }).notNull().generatedAlwaysAsIdentity(),
    bookingId: uuid("booking_id")
      .notNull()
      .references(() => bookings.id),
    idempotencyKey: text("idempotency_key").notNull(),
    action: text("action").$type<PaymentAction>().notNull(),
    paymentMethod: text("payment_method"),
    state: text("state").$type<Outcome["state"] | "skipped">().notNull().default("pending"),
    reason: text("reason"),
  },
  (payment) => [unique("payments_request").on(payment.bookingId, payment.idempotencyKey)],
);

/** The bookings that were made on one day of UTC, as they stood when it was last summed up. */
export const salesSummaries = pgTable("sales_summaries", {
  day: date("day").primaryKey(),
  bookings: integer("bookings").notNull(),
  seats: integer("seats").notNull(),
  capturedCents: bigint("captured_cents", { mode: "number" }).notNull(),
});
