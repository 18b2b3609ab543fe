/** On an attempt's signal. A registered symbol, since the worker may be another copy of the package. */
const NO_CALL_YET = Symbol.for("onceward.noCallYet");

/** While it is true, an attempt that is cut off has made no call, and must make none. */
export function markBeforeCall(signal: AbortSignal, isBefore: boolean): void {
  Reflect.set(signal, NO_CALL_YET, isBefore);
}

/**
 * Runs the part of one of Onceward's own `perform`s that comes before its outside call. If the
 * attempt is cut off meanwhile, this throws, so no call is made and the outcome is not unknown.
 */
export async function beforeCall<Value>(signal: AbortSignal, work: () => Promise<Value>): Promise<Value> {
  markBeforeCall(signal, true);
  const value = await work();
  signal.throwIfAborted();
  markBeforeCall(signal, false);
  return value;
}

export const wasCutOffBeforeCall = (signal: AbortSignal | undefined): boolean =>
  signal?.aborted === true && Reflect.get(signal, NO_CALL_YET) === true;
