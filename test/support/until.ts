import { setTimeout as sleep } from "node:timers/promises";

type Truthy<T> = Exclude<T, false | 0 | "" | null | undefined>;

/** Asks until the answer is truthy, and returns it. A throw counts as "not yet". */
export async function until<T>(description: string, check: () => T | Promise<T>, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (let wait = 10; ; wait = Math.min(wait * 1.3, 250)) {
    let cause: unknown;
    try {
      const value = await check();
      if (value) return value as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`Waited ${timeoutMs} ms until: ${description}`, { cause });
    await sleep(wait);
  }
}
