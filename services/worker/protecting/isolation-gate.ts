type Waiter = { alone: boolean; enter(): void };

/** Lets jobs run together, up to a limit, or one suspect run alone, in the order in which they asked. */
class IsolationGate {
  #running = 0;
  #alone = false;
  #limit = Number.POSITIVE_INFINITY;
  readonly #waiting: Waiter[] = [];
  /** Suspects that run or wait to, and since when there has been one. */
  #suspects = 0;
  #closedAt = 0;

  async run<Value>(alone: boolean, work: () => Promise<Value>): Promise<Value> {
    if (alone && !this.isClosed) this.#closedAt = performance.now();
    this.#suspects += Number(alone);
    if (this.#waiting.length === 0 && this.#hasRoom(alone)) this.#enter(alone);
    else await new Promise<void>((enter) => this.#waiting.push({ alone, enter }));
    try {
      return await work();
    } finally {
      this.#running -= 1;
      this.#suspects -= Number(alone);
      this.#admitWaiting();
    }
  }

  /** Whether a job would have to wait, because a suspect runs or is about to. */
  get isClosed(): boolean {
    return this.#suspects > 0;
  }

  get closedSeconds(): number {
    return this.isClosed ? (performance.now() - this.#closedAt) / 1000 : 0;
  }

  /** How many jobs may run together. It is finite only while the process is crowded. */
  get limit(): number {
    return this.#limit;
  }

  set limit(jobs: number) {
    this.#limit = jobs;
    this.#admitWaiting();
  }

  #hasRoom(alone: boolean): boolean {
    return this.#running === 0 || (!alone && !this.#alone && this.#running < this.#limit);
  }

  #enter(alone: boolean): void {
    this.#running += 1;
    this.#alone = alone;
  }

  #admitWaiting(): void {
    for (let next = this.#waiting[0]; next && this.#hasRoom(next.alone); next = this.#waiting[0]) {
      this.#waiting.shift();
      this.#enter(next.alone);
      next.enter();
    }
  }
}

/** One for the process, since a crash takes every consumer in it. */
export const isolationGate = new IsolationGate();
