import { NotPerformed } from "../../app/errors.ts";
import type { Hooks, JobStep } from "../../app/hooks.ts";
import { provesNoEffect } from "./failure.ts";

/** A wrapper that outlasted the deadline would turn a result or a refusal into an unknown outcome. */
const AFTER_STEP_MS = 1000;

class AroundOverstayed extends Error {
  override readonly name = "AroundOverstayed";
}

/**
 * Runs a step inside the app's `around`. A wrapper that forgets to wait, swallows an error, or fails or hangs afterwards
 * must not make a failed job done, or a made call lost. So the step runs once, and its own outcome stands.
 */
export async function runAround(
  around: NonNullable<Hooks["around"]>,
  job: JobStep,
  step: () => unknown,
  onLateError: (error: unknown) => void,
): Promise<unknown> {
  let running: Promise<unknown> | undefined;
  let isOver = false;
  let timer: NodeJS.Timeout | undefined;
  const overstayed = Promise.withResolvers<never>();
  function startTimer(): void {
    if (!isOver) timer = setTimeout(() => overstayed.reject(new AroundOverstayed()), AFTER_STEP_MS);
  }
  function next(): Promise<unknown> {
    if (running) return running;
    running = (async () => (isOver ? undefined : step()))();
    // This also handles a rejection, as the wrapper may wait for something else first.
    running.then(startTimer, startTimer);
    return running;
  }
  try {
    await Promise.race([(async () => around(job, next))(), overstayed.promise]);
  } catch (cause) {
    if (!running)
      throw provesNoEffect(cause)
        ? cause
        : new NotPerformed("The app's around failed before it called next.", { cause });
    await running;
    onLateError(cause);
  } finally {
    isOver = true;
    clearTimeout(timer);
  }
  if (!running) throw new NotPerformed("The app's around returned without calling next.");
  return running;
}
