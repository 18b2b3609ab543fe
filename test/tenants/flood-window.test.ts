import { expect, onTestFinished, test, vi } from "vitest";
import { planApp } from "../../services/app/topology.ts";
import { Floods } from "../../services/transport/sqs/supervisor/relay/floods.ts";
import { ids, ordersApp } from "../worker/fixture.ts";
import { due } from "./fixture.ts";

// The relay's rounds on a simulated clock, with a queue that takes `tripMs` to reach the workers.

const ROUND_MS = 20;
const topology = planApp(ordersApp({ events: [due], perform() {} }), "local");

function sendFlood({ tripMs, msAJob = 0, isTakenAtOnce = (_at: number) => false }) {
  let now = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const floods = new Floods(topology, due.topic);
  const takenAt = new Map();
  let unsent = ids(3000).map((eventId) => ({ eventId, type: due.type, tenant: "acme", ageSeconds: 0 }));
  let [workersFreeAt, longestWaitMs] = [0, 0];
  for (; unsent.length > 100; now += ROUND_MS) {
    const rows = [...takenAt].filter(([, at]) => at > now).map(([eventId]) => ({ eventId }));
    const look = floods.look();
    look.read(look.statements.map(() => ({ rows })));
    const round = unsent.slice(0, 200);
    const held = floods.holdBack(round);
    for (const { eventId } of round.filter((event) => !held.has(event))) {
      workersFreeAt = Math.max(workersFreeAt + msAJob, now + tripMs);
      takenAt.set(eventId, isTakenAtOnce(takenAt.size) ? now : workersFreeAt);
      longestWaitMs = Math.max(longestWaitMs, workersFreeAt - now - tripMs);
    }
    unsent = unsent.filter(({ eventId }) => !takenAt.has(eventId));
  }
  return { tookMs: now, longestWaitMs };
}

test.for([30, 100, 250])(
  "a flood's window grows over trips of %i ms, though some events look taken at once",
  (tripMs) => {
    // At the least window it would take 145 trips.
    for (const isTakenAtOnce of [() => false, (at) => at === 0, (at) => at % 5 === 0])
      expect(sendFlood({ tripMs, isTakenAtOnce }).tookMs).toBeLessThan(30 * tripMs);
  },
);

test("slow workers are kept busy, with little in the queue", () => {
  const { tookMs, longestWaitMs } = sendFlood({ tripMs: 30, msAJob: 3 });
  expect(tookMs).toBeLessThan(1.1 * 3 * 2900);
  expect(longestWaitMs).toBeLessThan(150);
});
