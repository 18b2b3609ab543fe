import { eventsOf } from "../../../../app/app.ts";
import type { Topology } from "../../../../app/topology.ts";
import { selectUntaken, UNTAKEN } from "../../../../deliveries/sent.ts";
import { type Look, lookFor, noLook, together } from "./looks.ts";
import type { UnpublishedEvent } from "./outbox.ts";

// The relay can fill a queue faster than workers take what is in it, and every other tenant's message
// then waits behind that. So a tenant's flood is sent only as fast as it is taken, which costs it nothing.

/** More than so many in one round are a flood. */
const FEW = 50;
/** So many of a flood's events may always be on their way. */
const LEAST_WINDOW = 20;
/**
 * Or as many as workers took in twice the time of a quick trip to them, which is at most this. So the window grows
 * until events wait in the queue, and another tenant's then waits for one more trip.
 */
const LONGEST_WINDOW_MS = 600;
/** A quick trip is the lowest median of so many in a row. One may look taken at once, as when its job was cancelled. */
const TRIPS_A_SAMPLE = 20;
/** If workers take none for this long, they are stopped or busy, and holding the flood back helps nobody. */
const PATIENCE_MS = 1000;
/** Well short of the age at which the outbox counts as stuck. */
const LONGEST_HOLD_SECONDS = 20;
/** Of those on their way, the newest are followed. */
const MOST_FOLLOWED = 1000;

/** One tenant's many events of one type. */
class Flood {
  readonly #consumers: number;
  /** When each was sent. */
  #onTheirWay = new Map<string, number>();
  #windowMs = LONGEST_WINDOW_MS;
  #sample = { eventIds: new Set<string>(), tripsMs: [] as number[] };
  #taken: { at: number; count: number }[] = [];
  #movedAt = performance.now();

  constructor(consumers: number) {
    this.#consumers = consumers;
  }

  /** Finds out which of the sent events the workers have taken. */
  look(): Look<void> {
    const sent = [...this.#onTheirWay.keys()];
    if (sent.length === 0) return noLook(undefined);
    return together([lookFor(selectUntaken(sent, this.#consumers), UNTAKEN)], (rows) => {
      const at = performance.now();
      const untaken = new Set(rows.map(({ eventId }) => eventId));
      for (const [eventId, sentAt] of this.#onTheirWay) {
        if (untaken.has(eventId)) continue;
        this.#onTheirWay.delete(eventId);
        if (this.#sample.eventIds.has(eventId)) this.#noteTrip(at - sentAt);
        this.#movedAt = at;
      }
      const recent = this.#taken.filter((earlier) => at - earlier.at < this.#windowMs);
      this.#taken = [...recent, { at, count: sent.length - untaken.size }];
    });
  }

  #noteTrip(ms: number): void {
    const { tripsMs } = this.#sample;
    if (tripsMs.push(ms) <= TRIPS_A_SAMPLE / 2) return;
    this.#windowMs = Math.min(this.#windowMs, 2 * Math.max(...tripsMs));
    this.#sample = { eventIds: new Set(), tripsMs: [] };
  }

  /** Returns those that must wait, and takes the others as sent. */
  holdBack(events: UnpublishedEvent[]): UnpublishedEvent[] {
    const window = Math.max(
      LEAST_WINDOW,
      this.#taken.reduce((sum, { count }) => sum + count, 0),
    );
    const isStill = performance.now() - this.#movedAt > PATIENCE_MS;
    const room = isStill ? events.length : Math.max(0, window - this.#onTheirWay.size);
    const sent = events.slice(0, room).map(({ eventId }) => [eventId, performance.now()] as const);
    this.#onTheirWay = new Map([...this.#onTheirWay, ...sent].slice(-MOST_FOLLOWED));
    const { eventIds } = this.#sample;
    for (const [eventId] of sent.slice(0, TRIPS_A_SAMPLE - eventIds.size)) eventIds.add(eventId);
    return events.slice(room);
  }
}

/** One topic's floods. */
export class Floods {
  /** How many consumers take each type, for the types whose consumers all put a tenant's jobs in line. */
  readonly #consumersOf = new Map<string, number>();
  #floods = new Map<string, Flood>();

  constructor({ app, consumers }: Topology, topic: string) {
    const events = eventsOf(app).filter((event) => event.topic === topic);
    // An event with no tenant has no share of its own, so it would wait behind those that are held.
    if (!events.every(({ tenant }) => tenant)) return;
    for (const { type } of events) {
      const takers = consumers.filter(({ definition }) => definition.events.some((one) => one.type === type));
      if (takers.length > 0 && takers.every(({ perTenant }) => perTenant))
        this.#consumersOf.set(type, takers.length);
    }
  }

  look(): Look<unknown> {
    return together(
      [...this.#floods.values()].map((flood) => flood.look()),
      () => {},
    );
  }

  /** Picks those of a round's events that wait for a later one. The caller must send the rest. */
  holdBack(events: readonly UnpublishedEvent[]): Set<UnpublishedEvent> {
    const young = events.filter(
      ({ ageSeconds, tenant }) => ageSeconds < LONGEST_HOLD_SECONDS && tenant !== null,
    );
    const before = this.#floods;
    this.#floods = new Map();
    const held = [];
    for (const [name, alike] of Map.groupBy(young, ({ type, tenant }) => `${type} ${tenant}`)) {
      const consumers = this.#consumersOf.get((alike[0] as UnpublishedEvent).type);
      if (!consumers || alike.length <= FEW) continue;
      const flood = before.get(name) ?? new Flood(consumers);
      this.#floods.set(name, flood);
      held.push(...flood.holdBack(alike));
    }
    return new Set(held);
  }
}
