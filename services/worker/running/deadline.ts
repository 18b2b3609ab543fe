export class WorkerStopping extends Error {
  override readonly name = "WorkerStopping";

  constructor() {
    super("The worker stopped before the job ended.");
  }
}

export class JobCancelled extends Error {
  override readonly name = "JobCancelled";

  constructor() {
    super("The job was cancelled while it ran.");
  }
}

/** A timer this late did not fire on a busy event loop, but on one that stood still. */
const STALL_MS = 1000;

export class DeadlinePassed extends Error {
  override readonly name = "DeadlinePassed";
  /** The process was frozen, or some handler blocked it: maybe not this one. */
  readonly stalled: boolean;

  constructor(seconds: number, overdueMs: number) {
    super(`The handler did not finish within ${seconds} s.`);
    this.stalled = overdueMs > STALL_MS;
  }
}

/** By the signal that stops them. One listener for all costs less than one for each. */
const running = new WeakMap<AbortSignal, Set<Deadline>>();

function runningUntil(stop: AbortSignal): Set<Deadline> {
  const known = running.get(stop);
  if (known) return known;
  const deadlines = new Set<Deadline>();
  running.set(stop, deadlines);
  stop.addEventListener("abort", () => {
    for (const deadline of deadlines) deadline.abort(new WorkerStopping());
  });
  return deadlines;
}

const expire = (deadline: Deadline): void => deadline.expire();

export class Deadline {
  readonly #seconds: number;
  readonly #endsAt: number;
  readonly #timer: NodeJS.Timeout;
  readonly #others: Set<Deadline>;
  readonly #reject: (reason: Error) => void;
  #controller: AbortController | undefined;
  #abortedBy: Error | undefined;

  constructor(seconds: number, stop: AbortSignal, reject: (reason: Error) => void) {
    this.#seconds = seconds;
    this.#endsAt = performance.now() + seconds * 1000;
    this.#timer = setTimeout(expire, seconds * 1000, this);
    this.#others = runningUntil(stop).add(this);
    this.#reject = reject;
  }

  /** It is built on first use, since most handlers never look. */
  signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#abortedBy) this.#controller.abort(this.#abortedBy);
    return this.#controller.signal;
  }

  /** Whether the time is up. It reads the clock, because a blocked or frozen process has fired no timer. */
  isDue(): boolean {
    return performance.now() >= this.#endsAt;
  }

  /** Ends the work as its timer would. */
  expire(): void {
    this.abort(new DeadlinePassed(this.#seconds, performance.now() - this.#endsAt));
  }

  /** Throws if the work was aborted or its time is up. */
  check(): void {
    if (!this.#abortedBy && this.isDue()) this.expire();
    if (this.#abortedBy) throw this.#abortedBy;
  }

  /** Ends the work early. */
  abort(reason: Error): void {
    this.#abortedBy ??= reason;
    this.clear();
    this.#reject(reason);
    this.#controller?.abort(reason);
  }

  /** The work has ended. */
  clear(): void {
    clearTimeout(this.#timer);
    this.#others.delete(this);
  }
}

/** Rejects at the deadline, or when `stop` aborts, whether or not `work` heeds its signal. */
export function withDeadline<Value>(
  seconds: number,
  stop: AbortSignal,
  work: (deadline: Deadline) => Value | PromiseLike<Value>,
): Promise<Value> {
  if (stop.aborted) return Promise.reject(new WorkerStopping());
  return new Promise((resolve, reject) => {
    const deadline = new Deadline(seconds, stop, reject);
    void (async () => {
      try {
        resolve(await work(deadline));
      } catch (error) {
        reject(error);
      }
      deadline.clear();
    })();
  });
}
