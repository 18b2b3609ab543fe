/**
 * A part calls it once all that can fail in its start is behind it, and writes to the database only after it
 * has resolved. It rejects if the start is called off.
 */
export type Ready = () => Promise<void>;

/** For a part that starts on its own. */
export const ALONE: Ready = async () => {};

/**
 * Holds the parts of one process back until each is ready. The first part to run records its stage and transport
 * for good, which must not happen if another part is about to fail the start.
 */
export class StartLine {
  readonly #missing: Set<string>;
  readonly #complete = Promise.withResolvers<void>();

  constructor(parts: Iterable<string>) {
    this.#missing = new Set(parts);
    // Nobody may be waiting when it is called off.
    this.#complete.promise.catch(() => {});
  }

  /** The others need not wait for this part any longer. */
  excuse(part: string): void {
    this.#missing.delete(part);
    if (this.#missing.size === 0) this.#complete.resolve();
  }

  arrive(part: string): Promise<void> {
    this.excuse(part);
    return this.#complete.promise;
  }

  callOff(error: unknown): void {
    this.#complete.reject(error);
  }
}
