/** One that waits for a lane. `start` gives it the lane and, if there is one, a head start. */
export interface Waiter<Wish, HeadStart> {
  readonly wish: Wish;
  start(headStart?: HeadStart): void;
}

/** A semaphore whose holder can see who is next, and prepare its start. */
export class Lanes<Wish, HeadStart> {
  #free: number;
  readonly #waiting: Waiter<Wish, HeadStart>[] = [];

  constructor(count: number) {
    this.#free = count;
  }

  async enter(wish: Wish): Promise<HeadStart | undefined> {
    if (this.#free === 0) return new Promise((start) => this.#waiting.push({ wish, start }));
    this.#free -= 1;
    return undefined;
  }

  /** Whoever takes a waiter must pass it to `leave`. */
  takeNext(): Waiter<Wish, HeadStart> | undefined {
    return this.#waiting.shift();
  }

  leave(next: Waiter<Wish, HeadStart> | undefined = this.takeNext(), headStart?: HeadStart): void {
    if (next) next.start(headStart);
    else this.#free += 1;
  }
}
