import { release } from "../../../jobs/decision.ts";
import type { InFlight, Taker } from "../../transport.ts";
import { BATCH_LIMIT } from "../calls/receive.ts";

/** A worker receives as many batches ahead as it has finished in this time, so they wait no longer than that. */
const QUICK_MS = 200;
const MOST_AHEAD = 100;
/** If its jobs have slowed down since, another worker should have these messages. */
const LONGEST_WAIT_MS = 1000;

/**
 * Lets a receive overlap the work: without it, each slot would stand still for a round trip to SQS
 * between two jobs. Messages that came early wait here for a slot, so no more jobs run at once.
 */
export class ReadAhead {
  readonly #worker: Taker;
  readonly #size: number;
  readonly #batch: number;
  readonly #waiting: { message: InFlight; since: number }[] = [];
  /** When each of the last messages was finished. */
  readonly #finishedAt: number[] = [];
  #timer: NodeJS.Timeout | undefined;

  /** It holds at most one message for each of `slots`. With 0 it hands everything on at once. */
  constructor(worker: Taker, slots: number) {
    this.#worker = worker;
    this.#size = Math.min(slots, MOST_AHEAD);
    this.#batch = Math.min(slots, BATCH_LIMIT);
  }

  /** How many more messages may be received. */
  room(): number {
    const since = performance.now() - QUICK_MS;
    while ((this.#finishedAt[0] ?? since) < since) this.#finishedAt.shift();
    const finished = this.#finishedAt.length;
    const ahead = finished > 0 && this.#worker.isUnhindered() ? finished - (finished % this.#batch) : 0;
    return this.#worker.room() + ahead - this.#waiting.length;
  }

  noteFinished(): void {
    if (this.#finishedAt.push(performance.now()) > this.#size) this.#finishedAt.shift();
  }

  add(messages: InFlight[]): void {
    if (this.#size === 0) {
      this.#worker.take(messages);
      return;
    }
    // A worker that is held back has its own way with messages that were already coming. It may run them,
    // so it gets only those that have a slot.
    if (!this.#worker.isUnhindered()) {
      const slots = this.#worker.freeSlots();
      for (const message of messages.slice(slots)) message.end(release(0));
      if (slots > 0) this.#worker.take(messages.slice(0, slots));
      return;
    }
    const since = performance.now();
    for (const message of messages) this.#waiting.push({ message, since });
    this.handOn();
    if (this.#waiting.length > 0) this.#timer ??= setTimeout(() => this.#releaseOverdue(), LONGEST_WAIT_MS);
  }

  /** Call it whenever there may be more room. */
  handOn(): void {
    if (this.#waiting.length === 0) return;
    const room = this.#worker.room();
    if (room > 0) this.#worker.take(this.#waiting.splice(0, room).map(({ message }) => message));
  }

  /** Gives back to SQS all that wait. */
  releaseAll(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const { message } of this.#waiting.splice(0)) message.end(release(0));
  }

  #releaseOverdue(): void {
    this.#timer = undefined;
    const [first] = this.#waiting;
    if (!first) return;
    const leftMs = first.since + LONGEST_WAIT_MS - performance.now();
    if (leftMs > 0) this.#timer = setTimeout(() => this.#releaseOverdue(), leftMs);
    else this.releaseAll();
  }
}
