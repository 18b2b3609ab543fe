import { z } from "zod";
import { defineEvent, type EventData } from "../index.ts";

export const MAX_SEATS = 20;

export const bookingConfirmed = defineEvent({
  type: "booking.confirmed",
  topic: "booking-events",
  schema: z.object({
    bookingId: z.uuid(),
    email: z.string(),
    name: z.string(),
    show: z.string(),
    seats: z.int().min(1).max(MAX_SEATS),
  }),
});

const operation = { operationId: z.uuid(), bookingId: z.uuid() };

export const paymentRequested = defineEvent({
  type: "payment.requested",
  topic: "payment-events",
  orderBy: (payment) => payment.bookingId,
  schema: z.discriminatedUnion("action", [
    z.object({
      ...operation,
      action: z.literal("authorize"),
      paymentMethod: z.string(),
      amountCents: z.int().positive(),
    }),
    z.object({ ...operation, action: z.enum(["capture", "cancel", "refund"]) }),
  ]),
});

export type Booking = EventData<typeof bookingConfirmed>;
export type Payment = EventData<typeof paymentRequested>;
export type PaymentAction = Payment["action"];
