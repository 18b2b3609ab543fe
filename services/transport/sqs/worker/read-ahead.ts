import { release } from "../../../jobs/decision.ts";
import type { InFlight, Taker } from "../../transport.ts";

/** A worker receives one batch ahead while it finishes that many messages in this time. */
const QUICK_MS = 200;
/** If its jobs have slowed down since, another worker should have these messages. */
const LONGEST_WAIT_MS = 1000;

/**
 * Lets a receive overlap the work: without it, a worker whose slots are one batch would stand still for each
 * round trip to SQS. Messages that came early wait here for a slot, so no more jobs run at once.
 */
export class ReadAhead {
  readonly #worker: Taker;
  readonly #size: number;
  readonly #waiting: { message: InFlight; since: number }[] = [];
  /** When each of the last messages was finished. */
  readonly #finishedAt: number[] = [];
  #timer: NodeJS.Timeout | undefined;

  /** With a `size` of 0 it hands everything on at once. */
  constructor(worker: Taker, size: number) {
    this.#worker = worker;
    this.#size = size;
  }

  /** How many more messages may be received. */
  room(): number {
    const [oldest] = this.#finishedAt;
    const isQuick =
      oldest !== undefined && this.#finishedAt.length === this.#size && performance.now() - oldest < QUICK_MS;
    const ahead = isQuick && this.#worker.isUnhindered() ? this.#size : 0;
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
