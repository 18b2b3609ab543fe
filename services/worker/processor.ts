import pLimit from "p-limit";
import { withDatabase } from "../../db/connection.ts";
import { joinGroups } from "../../db/groups.ts";
import { findParked } from "../../db/parked.ts";
import { readEnvelope } from "../app/envelope.ts";
import type { Message } from "../aws/receive.ts";
import { DELETE, type Delivery, type Disposition, readDelivery, release } from "./delivery.ts";
import { JobRunner } from "./job-runner.ts";
import type { Runtime } from "./runtime.ts";
import type { Shift } from "./shift.ts";
import { passingWait } from "./waiting.ts";

/** A message in hand, and the way to give it back. */
export interface Held {
  readonly message: Message;
  /** True once SQS may have given the message to another worker. */
  isLost(): boolean;
  /** Called once for each message. */
  end(disposition: Disposition): void;
}

/** After this long on one group's parked messages, the supervisor's wake message takes over. */
const CATCH_UP_MS = 10_000;

/** Processes messages. It knows nothing of polling, so the poller, Lambda and the test kit all drive it. */
export class Processor {
  readonly #runtime: Runtime;
  readonly #shift: Shift;
  readonly #jobs: JobRunner;
  readonly #parksFollowers: boolean;

  /** Unless `parksFollowers`, the rest of a group is released along with a message that is. */
  constructor(runtime: Runtime, shift: Shift, { parksFollowers }: { parksFollowers: boolean }) {
    this.#runtime = runtime;
    this.#shift = shift;
    this.#jobs = new JobRunner(runtime, shift);
    this.#parksFollowers = parksFollowers && runtime.app.supervisor !== false;
  }

  /** Each message ends as soon as it can, whatever the others do. Never rejects. */
  async process(batch: Held[], lanesAtOnce: number = Number.POSITIVE_INFINITY): Promise<void> {
    const lanes = this.#runtime.plan.definition.ordered
      ? [...Map.groupBy(batch, ({ message }) => message.groupId).values()]
      : batch.map((held) => [held]);
    const processLane = (lane: Held[]): Promise<void> => this.#processInOrder(lane);
    await (lanes.length > lanesAtOnce
      ? pLimit(lanesAtOnce).map(lanes, processLane)
      : Promise.all(lanes.map(processLane)));
  }

  async #processInOrder(lane: Held[]): Promise<void> {
    const { tally, breaker } = this.#runtime;
    const deliveries = await this.#readAll(lane);
    let released: Disposition | undefined;
    for (const [at, held] of lane.entries()) {
      const { message } = held;
      if (message.receiveCount === 1) tally.receivedFirstTime(message.enqueuedAt);
      if (!deliveries || held.isLost())
        released ??= release(deliveries ? 0 : passingWait(this.#runtime, message));
      const disposition = released ?? (await this.#runAndCatchUp(deliveries?.[at]));
      if (disposition.action === "delete") tally.count("deleted");
      else if (!this.#parksFollowers) released = disposition;
      breaker.messageEnded();
      held.end(disposition);
    }
  }

  /** Undefined if the database failed. A wake message whose parked message is gone reads as undefined. */
  async #readAll(lane: Held[]): Promise<(Delivery | undefined)[] | undefined> {
    const { plan, pool } = this.#runtime;
    try {
      const deliveries = await Promise.all(lane.map(({ message }) => this.#read(message)));
      // Before any of them runs: if the first kills the process, the others still hold their places.
      const grouped = deliveries.filter((delivery) => delivery?.groupId && !delivery.parked) as Delivery[];
      if (grouped.length > 0) await withDatabase(pool, (db) => joinGroups(db, plan.name, grouped));
      return deliveries;
    } catch (error) {
      this.#runtime.databaseFailed(error);
      return undefined;
    }
  }

  #read(message: Message): Promise<Delivery | undefined> {
    const envelope = readEnvelope(message.body);
    if (envelope.kind === "wake") return this.#readParked(envelope.parkedId, message.receiveCount);
    return readDelivery(this.#runtime.plan.definition, envelope, message);
  }

  async #readParked(id: string, receiveCount: number): Promise<Delivery | undefined> {
    const { plan, pool } = this.#runtime;
    const parked = await withDatabase(pool, (db) => findParked(db, plan.name, id));
    if (!parked) return undefined;
    const { messageId, body, attributes, enqueuedAt } = parked;
    const groupId = parked.groupId ?? undefined;
    const message = { id: messageId, body, attributes, enqueuedAt, receiveCount, groupId };
    return readDelivery(plan.definition, readEnvelope(body), message, parked);
  }

  /** Goes straight on to the group's parked messages: a wake message for each would never catch up. */
  async #runAndCatchUp(delivery: Delivery | undefined): Promise<Disposition> {
    if (!delivery) return DELETE;
    let { disposition, next } = await this.#jobs.run(delivery);
    const until = performance.now() + CATCH_UP_MS;
    while (next && performance.now() < until && !this.#shift.draining.aborted) {
      // The row is due, so the supervisor wakes it if anything here falls short.
      const follower = await this.#readParked(next, 1).catch((error) => this.#runtime.databaseFailed(error));
      next = follower ? (await this.#jobs.run(follower)).next : undefined;
    }
    return disposition;
  }
}
