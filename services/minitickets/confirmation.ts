import { eq } from "drizzle-orm";
import { html } from "hono/html";
import { defineEmailConsumer, type Email } from "../email/index.ts";
import { type Booking, bookingConfirmed } from "./events.ts";
import { bookings } from "./schema.ts";

// Mail clients drop style sheets, so the layout is tables and inline styles. `html` escapes each value.
async function compose({ bookingId, email, name, show, seats }: Booking): Promise<Email> {
  const facts = Object.entries({ Show: show, Seats: String(seats), Booking: bookingId });
  const closing = `Give your booking number at the door to collect your ${seats === 1 ? "ticket" : "tickets"}.`;
  const rows = facts.map(
    ([label, value]) => html`<tr>
      <th scope="row" align="left" valign="top" style="padding:12px 16px 12px 0;border-top:1px solid #e4e4e7;color:#52525b;font-weight:400">${label}</th>
      <td align="right" style="padding:12px 0;border-top:1px solid #e4e4e7;font-weight:600;overflow-wrap:anywhere"><bdi>${value}</bdi></td>
    </tr>`,
  );
  const page = await html`<!doctype html>
<html lang="en">
<head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1"><title>Your booking is confirmed</title></head>
<body style="margin:0;padding:24px 12px;background:#f4f4f5;color:#18181b;font:16px/1.5 -apple-system,'Segoe UI',Helvetica,Arial,sans-serif">
  <table role="presentation" align="center" width="100%" cellpadding="0" cellspacing="0" style="max-width:560px;background:#fff;border-radius:12px">
    <tr><td style="padding:18px 28px;background:#3730a3;color:#fff;font-weight:700;border-radius:12px 12px 0 0">MiniTickets</td></tr>
    <tr><td style="padding:28px;overflow-wrap:anywhere">
      <h1 style="margin:0 0 12px;font-size:24px">Your booking is confirmed</h1>
      <p style="margin:0 0 20px">Thank you, <bdi>${name}</bdi>.</p>
      <table width="100%" cellpadding="0" cellspacing="0" style="overflow-wrap:normal">${rows}</table>
      <p style="margin:20px 0 0;color:#52525b">${closing}</p>
    </td></tr>
  </table>
</body>
</html>`;
  const lines = facts.map(([label, value]) => `${label}: ${value}`).join("\n");
  return {
    to: email,
    subject: `Your booking for ${show}`,
    text: `Thank you, ${name}. Your booking is confirmed.\n\n${lines}\n\n${closing}\n\nMiniTickets\n`,
    html: page.toString(),
  };
}

export const emailConsumer = defineEmailConsumer({
  name: "email",
  events: [bookingConfirmed],
  key: (booking) => booking.bookingId,
  compose,
  record: ({ bookingId }, { state }, { tx }) =>
    tx.update(bookings).set({ emailState: state }).where(eq(bookings.id, bookingId)),
});
