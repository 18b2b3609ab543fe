import { createHmac, randomUUID } from "node:crypto";
import { defineConsumer } from "../index.ts";
import { type Booking, bookingConfirmed } from "./events.ts";
import { tickets } from "./schema.ts";

/** A door scanner that holds the key can check a code without the database. */
function ticketsOf({ bookingId, seats }: Booking, signingKey: string): (typeof tickets.$inferInsert)[] {
  return Array.from({ length: seats }, (_, index) => {
    const seat = index + 1;
    const signed = `${bookingId}.${seat}`;
    const signature = createHmac("sha256", signingKey).update(signed).digest("base64url");
    return { id: randomUUID(), bookingId, seat, code: `${signed}.${signature}` };
  });
}

export const ticketsConsumer = defineConsumer({
  name: "tickets",
  events: [bookingConfirmed],
  key: (booking) => booking.bookingId,
  secrets: ["TICKET_SIGNING_KEY"],
  setup: ({ secrets }) => ({ signingKey: secrets.TICKET_SIGNING_KEY }),
  handleBatch: (batch, { tx, client }) =>
    tx.insert(tickets).values(batch.flatMap((booking) => ticketsOf(booking, client.signingKey))),
});
