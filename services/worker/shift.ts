import { setMaxListeners } from "node:events";

/** A stretch of work and its two ends: a worker's life, or one Lambda invocation. */
export class Shift {
  readonly #draining = new AbortController();
  readonly #aborted = new AbortController();
  /** Start nothing more. */
  readonly draining: AbortSignal = this.#draining.signal;
  /** Give up what is running. */
  readonly aborted: AbortSignal = this.#aborted.signal;

  constructor() {
    setMaxListeners(0, this.draining, this.aborted);
  }

  drain(): void {
    this.#draining.abort();
  }

  abort(): void {
    this.drain();
    this.#aborted.abort();
  }
}
