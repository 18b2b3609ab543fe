import { deadLetterQueuesOf } from "../../services/app/topology.ts";
import { queueDepth } from "../../services/aws/queue-depth.ts";
import { chunks } from "../../services/runtime/batched.ts";
import { pause } from "../../services/runtime/timing.ts";
import { until } from "../../test/support/until.ts";
import type { Accepted } from "./checker.ts";
import type { Dice } from "./dice.ts";
import type { Stage } from "./stage.ts";
import { STRIKES } from "./strikes.ts";
import { eventsIn, type Order, placeOrders, planOrders } from "./workload.ts";

/** Each round has every strike once. */
const EVENTS_IN_ROUND = 20_000;
const ORDERS_IN_TRANSACTION = 50;
/** Enough to keep the workers busy, and few enough that the faults are spread over the whole run. */
const MOST_OPEN_EVENTS = 3000;
/** The longest wait for anything. Past it the system counts as stuck. */
const PATIENCE_MS = 180_000;
const QUIET_CHECKS = 4;
const QUIET_CHECK_MS = 250;

const count = async ({ pool }: Stage, from: string): Promise<number> =>
  Number((await pool.query(`select count(*) from ${from}`)).rows[0].count);

/** Nothing is on its way anywhere. That says nothing about results, which are the checker's business. */
async function isQuiet(stage: Stage): Promise<boolean> {
  const queues = stage.topology.consumers.flatMap((plan) => [
    plan.queue,
    ...deadLetterQueuesOf(plan).map(({ queue }) => queue),
  ]);
  for (let checks = 0; checks < QUIET_CHECKS; checks += 1) {
    await pause(QUIET_CHECK_MS);
    if (await count(stage, "onceward.outbox where published_at is null")) return false;
    if (await count(stage, "onceward.parked where due_at is not null")) return false;
    const depths = await Promise.all(queues.map((queue) => queueDepth(stage.aws, queue)));
    if (depths.some(({ backlog, inFlight }) => backlog + inFlight > 0)) return false;
  }
  return true;
}

async function fleetIsReady({ workers, supervisor }: Stage): Promise<boolean> {
  return (await Promise.all([...workers, supervisor].map((member) => member.isReady()))).every(Boolean);
}

async function produce(stage: Stage, orders: Order[], accepted: Accepted): Promise<void> {
  for (const some of chunks(orders, ORDERS_IN_TRANSACTION)) {
    const hasRoom = async (): Promise<boolean> =>
      (await count(stage, "onceward.open_events")) < MOST_OPEN_EVENTS;
    await until("the workers catch up", hasRoom, PATIENCE_MS);
    const placed = await until("the orders are committed", () => placeOrders(stage.pool, some), PATIENCE_MS);
    accepted.bookings.push(...placed.bookings);
    accepted.visits.push(...placed.visits);
  }
}

/** Fills `accepted` as it goes, and returns once the system is quiet. Throws if the system gets stuck. */
export async function runCampaign(
  stage: Stage,
  dice: Dice,
  events: number,
  accepted: Accepted,
): Promise<void> {
  const orders = planOrders(dice, events);
  const rounds = Array.from({ length: Math.ceil(events / EVENTS_IN_ROUND) });
  const strikes = rounds.flatMap(() => dice.shuffle("strikes", Object.entries(STRIKES)));
  const slices = chunks(orders, Math.ceil(orders.length / strikes.length));
  let produced = 0;
  for (const [at, [name, strike]] of strikes.entries()) {
    const slice = slices[at] ?? [];
    const last = slice.splice(-2 * ORDERS_IN_TRANSACTION);
    await produce(stage, slice, accepted);
    // The strike must find every process up, and with work in hand.
    await until("every process is ready", () => fleetIsReady(stage), PATIENCE_MS);
    await produce(stage, last, accepted);
    await strike(stage, dice);
    dice.count(name);
    produced += [...slice, ...last].reduce((sum, order) => sum + eventsIn(order), 0);
    console.error(
      `${performance.now().toFixed(0).padStart(7)} ms ${String(produced).padStart(7)} events  ${name}`,
    );
  }
  // A process that is still frozen must have its chance to do harm.
  await until("every process is ready", () => fleetIsReady(stage), PATIENCE_MS);
  await until("the system is quiet", () => isQuiet(stage), PATIENCE_MS);
}
