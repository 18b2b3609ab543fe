import { types } from "node:util";

/** A wrong definition or setting. It lists every problem, each with its fix. */
export class DefinitionError extends Error {
  override readonly name = "DefinitionError";
  readonly problems: readonly string[];

  constructor(subject: string, problems: readonly string[]) {
    const count = problems.length === 1 ? "1 problem" : `${problems.length} problems`;
    super(`${subject} has ${count}:\n${problems.map((problem) => `  - ${problem}`).join("\n")}`);
    this.problems = problems;
  }
}

/** `publish` refused the event and wrote nothing. */
export class InvalidEvent extends Error {
  override readonly name = "InvalidEvent";
}

// A handler throws the classes below. From `perform`, each one also promises that the call had
// no effect; any other error from `perform` makes the outcome unknown.

/** Makes `instanceof` hold for that class of any copy of the package, as when a library brings its own. */
function shareAcrossCopies(kind: abstract new (...args: never[]) => Error, name: string): void {
  const brand = Symbol.for(`onceward.${name}`);
  Object.defineProperty(kind.prototype, brand, { value: true });
  Object.defineProperty(kind, Symbol.hasInstance, {
    value(this: unknown, error: unknown): boolean {
      // A user's subclass inherits this, and must keep its usual meaning.
      if (this !== kind) return Function.prototype[Symbol.hasInstance].call(this, error);
      return typeof error === "object" && error !== null && brand in error;
    },
  });
}

/** The call provably had no effect. Spends an attempt and is retried. */
export class NotPerformed extends Error {
  override readonly name = "NotPerformed";
}

/** Trying again cannot help. The message becomes a dead letter now. */
export class NeverRetry extends Error {
  override readonly name = "NeverRetry";
}

/** This job should wait. Spends no attempt. */
export class RetryLater extends Error {
  override readonly name = "RetryLater";
  readonly seconds: number;
  /** Whether the wait is part of the job, as in polling, and so no trouble for on-call. */
  readonly planned: boolean | undefined;

  constructor(message: string, options: ErrorOptions & { seconds: number; planned?: boolean }) {
    super(message, options);
    if (!Number.isFinite(options.seconds) || options.seconds < 0) {
      throw new RangeError(`RetryLater needs "seconds" of 0 or more, not ${options.seconds}.`);
    }
    this.seconds = options.seconds;
    this.planned = options.planned;
  }
}

/** A dependency is down for every job. Spends no attempt, and opens the circuit breaker. */
export class Unavailable extends Error {
  override readonly name = "Unavailable";
}

for (const [name, kind] of Object.entries({ NotPerformed, NeverRetry, RetryLater, Unavailable }))
  shareAcrossCopies(kind, name);
// The command and the app that it loads can each have a copy: one an ES module, the other CommonJS.
for (const [name, kind] of Object.entries({ DefinitionError, InvalidEvent })) shareAcrossCopies(kind, name);

/** Under Jest, Node's own errors come from another realm, and fail `instanceof`. */
export const isError = (value: unknown): value is Error =>
  value instanceof Error || types.isNativeError(value);

/** An error and what caused it, outermost first. Causes can form a loop, and a getter can make them endless. */
export function causeChain(error: unknown): unknown[] {
  const chain = [error];
  for (let link = error; isError(link) && link.cause !== undefined && chain.length < 10; ) {
    link = link.cause;
    if (chain.includes(link)) break;
    chain.push(link);
  }
  return chain;
}

export function codeOf(error: unknown): string | undefined {
  const code = isError(error) && "code" in error ? error.code : undefined;
  return typeof code === "string" ? code : undefined;
}

const NO_CONNECTION = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** True if the connection was never made, which proves that the request was not sent. */
export const neverConnected = (error: unknown): boolean =>
  causeChain(error).some(
    (link) =>
      NO_CONNECTION.includes(codeOf(link) ?? "") ||
      (isError(link) && "syscall" in link && link.syscall === "connect"),
  );
