import { randomUUID } from "node:crypto";
import type { Pool } from "pg";
import { inTransaction } from "../../db/connection.ts";
import { consumersOf } from "../app/app.ts";
import { readEnvelope } from "../app/envelope.ts";
import type { Topology } from "../app/topology.ts";
import { claimDue, consumersWithDue, countDue, type Release, releaseClaims } from "../deliveries/claims.ts";
import { parkUnread } from "../deliveries/parked.ts";
import { unreadIdOf } from "../deliveries/unread-id.ts";
import { finishErasures } from "../erasure/erase.ts";
import { nextDueAt, publishAllDue } from "../events/time-duties.ts";
import type { Disposition } from "../jobs/decision.ts";
import { rulesOf } from "../jobs/rules.ts";
import type { Message } from "../transport/message.ts";
import { serveLines } from "../transport/postgres/duties.ts";
import { giveUpOn, handoverOf, isSpent, messageOfClaim } from "../transport/postgres/messages.ts";
import type { Stage } from "../transport/transport.ts";
import type { StopSignals } from "../worker/protecting/stop-signals.ts";
import type { Processor, Slots } from "../worker/receiving/processor.ts";
import type { Runtime } from "../worker/runtime.ts";
import { nextParkedDue, setClock } from "./clock.ts";

interface Consumer {
  readonly plan: Runtime["plan"];
  readonly processor: Processor;
  /** Other producers' events, which no row holds until they have to wait. */
  readonly arrivals: { eventId: string; message: Message }[];
}

/** Each round is one more link in a chain of events, with no time passing. */
const MOST_ROUNDS = 1000;
/** No time passes, so a tenant's line can be served to its end. */
const NOBODY_WAITS: Slots = { hold: () => () => {}, keepsUp: () => true };
const FROM_THE_START = { micros: 0, position: 0, tenant: null };

/** Runs an app's real workers and its supervisor's steps one after another, on the Postgres transport and a stopped clock. */
export class Simulation {
  #now: Date;
  readonly #stage: Stage;
  readonly #consumers = new Map<string, Consumer>();

  constructor(pool: Pool, topology: Topology, runtimes: Runtime[], stop: StopSignals, now: Date) {
    this.#stage = { pool, topology };
    this.#now = now;
    for (const runtime of runtimes) {
      const processor = runtime.processor(stop, { parksFollowers: true, slots: NOBODY_WAITS });
      this.#consumers.set(runtime.plan.name, { plan: runtime.plan, processor, arrivals: [] });
    }
  }

  get now(): Date {
    return new Date(this.#now);
  }

  /** Brings another producer's event to each consumer of its type. */
  arrive(type: string, eventId: string, body: string): void {
    for (const { name, ordered } of consumersOf(this.#stage.topology.app, type)) {
      const message = {
        id: randomUUID(),
        body,
        attributes: {},
        enqueuedAt: this.#now,
        groupId: ordered ? type : undefined,
        handover: handoverOf(1),
      };
      this.#consumers.get(name)?.arrivals.push({ eventId, message });
    }
  }

  /** Does all that can be done without time passing. */
  async drain(): Promise<void> {
    const { pool, topology } = this.#stage;
    for (let round = 1; ; round += 1) {
      await publishAllDue(pool, topology);
      const busy = await this.#workEach();
      if (busy.length === 0 && (await finishErasures(pool)) === 0) return;
      if (round === MOST_ROUNDS) {
        throw new Error(
          `The app did not come to rest: after ${MOST_ROUNDS} events in a row, ${busy.join(" and ")} still had work. Look for consumers that publish to each other without end.`,
        );
      }
    }
  }

  /** Stops at each moment at which something is due, so that every handler sees the time it would have seen. */
  async advanceTo(target: Date): Promise<void> {
    const { pool, topology } = this.#stage;
    await this.drain();
    while (this.#now < target) {
      const due = [await nextDueAt(pool, topology), await inTransaction(pool, nextParkedDue)];
      this.#now = due.reduce<Date>((first, at) => (at && at > this.#now && at < first ? at : first), target);
      await setClock(pool, this.#now);
      await this.drain();
    }
  }

  /** Gives each consumer one turn, and returns those that had work. The idle ones share a statement. */
  async #workEach(): Promise<string[]> {
    const busy = [];
    let due: Set<string> | undefined;
    for (const [name, consumer] of this.#consumers) {
      due ??= await inTransaction(this.#stage.pool, (db) =>
        consumersWithDue(db, [...this.#consumers.keys()]),
      );
      const mayHaveWork = due.has(name) || consumer.arrivals.length > 0 || consumer.plan.perTenant;
      if (!mayHaveWork || !(await this.#work(consumer))) continue;
      busy.push(name);
      due = undefined;
    }
    return busy;
  }

  /** Runs what the consumer has due now, and nothing that follows from it. False if it had nothing. */
  async #work(consumer: Consumer): Promise<boolean> {
    const { name, perTenant, settings } = consumer.plan;
    const hasArrivals = consumer.arrivals.length > 0;
    while (consumer.arrivals.length > 0) await this.#runArrivals(consumer);
    if (perTenant) await serveLines(this.#stage, name, perTenant);
    const { backlog } = await inTransaction(this.#stage.pool, (db) => countDue(db, name, 0));
    for (let left = backlog; left > 0; left -= settings.concurrency)
      await this.#runClaims(consumer, Math.min(left, settings.concurrency));
    return hasArrivals || backlog > 0;
  }

  async #runArrivals({ plan, processor, arrivals }: Consumer): Promise<void> {
    const released = await run(processor, arrivals.splice(0, plan.settings.concurrency));
    const copies = released.map(({ eventId, message }) => {
      const { id: messageId, body, enqueuedAt, groupId } = message;
      return {
        id: unreadIdOf(plan.name, message, readEnvelope(body)),
        eventId,
        messageId,
        body,
        enqueuedAt,
        groupId,
      };
    });
    if (copies.length > 0) await inTransaction(this.#stage.pool, (tx) => parkUnread(tx, plan.name, copies));
  }

  async #runClaims({ plan, processor }: Consumer, most: number): Promise<void> {
    const { pool, topology } = this.#stage;
    const { name: consumer, visibilitySeconds: seconds } = plan;
    const { claims } = await claimDue(pool, { consumer, most, seconds, cursor: FROM_THE_START });
    const taken = claims.map((claim) => ({ ...claim, message: messageOfClaim(plan, claim) }));
    for (const { message } of taken.filter(isSpent))
      await giveUpOn(pool, rulesOf(plan, topology.app), message);
    const released: Release[] = await run(
      processor,
      taken.filter((claim) => !isSpent(claim)),
    );
    if (released.length > 0) await releaseClaims(pool, consumer, released);
  }
}

/** Returns those that were released, each with its wait. */
async function run<Taken extends { message: Message }>(
  processor: Processor,
  batch: Taken[],
): Promise<(Taken & { seconds: number })[]> {
  const released: (Taken & { seconds: number })[] = [];
  await processor.process(
    batch.map((taken) => ({
      message: taken.message,
      isLost: () => false,
      end(disposition: Disposition) {
        if (disposition.action === "release") released.push({ ...taken, seconds: disposition.seconds });
      },
    })),
  );
  return released;
}
