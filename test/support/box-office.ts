import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { until } from "./until.ts";

const PATIENCE_MS = 120_000;

/** A customer of a running MiniTickets, who knows only its API and the inbox. */
export function boxOffice(api: string, inbox: string) {
  async function post(path: string, body: object) {
    const headers = { "content-type": "application/json", "idempotency-key": randomUUID() };
    const response = await fetch(api + path, { method: "POST", headers, body: JSON.stringify(body) });
    expect(response.ok, await response.clone().text()).toBe(true);
    return (await response.json()).id;
  }
  const show = async (id: string) => (await fetch(`${api}/bookings/${id}`)).json();
  return {
    post,
    show,
    async book(seats: number) {
      const email = `${randomUUID()}@example.com`;
      return { email, seats, id: await post("/bookings", { email, name: "Zoë", show: "Hamlet", seats }) };
    },
    /** Waits for each booking's results, then checks for one ticket a seat and one email. */
    async expectComplete(bookings: { id: string; email: string; seats: number }[]) {
      for (const { id, email, seats } of bookings) {
        const finished = async () => {
          const booking = await show(id);
          return booking.tickets.length > 0 && booking.emailState === "sent" && booking;
        };
        expect((await until(`booking ${id} is complete`, finished, PATIENCE_MS)).tickets).toHaveLength(seats);
        const { emails } = await (await fetch(`${inbox}/store`)).json();
        expect(emails.filter((sent) => sent.destination.to.includes(email))).toHaveLength(1);
      }
    },
  };
}
