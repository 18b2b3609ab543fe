import { AsyncLocalStorage } from "node:async_hooks";
import { Lineage } from "./lineage.ts";

// A job's nested transactions share one connection, and savepoints form a stack. So while one is
// open, only its own work may run, and the rest waits in line. Work is a transaction's own if it
// descends from its callback or, for a bare BEGIN, from the answers to its statements.
//
// The owner of a bare BEGIN may still be among those who wait, or may await one of them. So they are let
// in when it does nothing, and the job fails if a rollback may then have undone another's work.

/** The job's transaction, or a nested one. */
interface Scope {
  readonly outer: Scope | undefined;
  /** The one directly inside it that is open. */
  holder?: Scope | undefined;
  readonly waiting: Waiter[];
  state: "asked" | "open" | "over";
  readonly bare?: BareBegin;
  lineage?: Lineage;
}

interface BareBegin {
  /** It has ended when fewer transactions than this are open. */
  depth: number;
  /** How many had come to wait when the BEGIN was answered. They cannot have awaited it. */
  arrivalsBefore: number;
  running: number;
  hasSeenOwner: boolean;
  hasOutsiders: boolean;
  /** Its owner may have gone on where its lineage does not reach. */
  isLost: boolean;
  /** It may hold the work of two that do not know of each other. */
  isMixed: boolean;
  timer?: NodeJS.Timeout;
}

/** What a statement does to the nesting. */
export type Step = "begins" | "ends" | "neither";

interface Waiter {
  readonly step: Step | "takes";
  readonly arrival: number;
  start(within: Scope): void;
}

export interface Nesting {
  readonly depth: number;
  /** How the last one ended. */
  readonly wasRolledBack: boolean;
}

/** Makes a call part of a scope's work, though it comes from elsewhere, such as a queue or an event's listener. */
export type Within = <Value>(call: () => Value) => Value;

const isInside = (scope: Scope | undefined, other: Scope): boolean =>
  scope !== undefined && (scope === other || isInside(scope.outer, other));

const current = new AsyncLocalStorage<Scope>();
/** How long a bare BEGIN may do nothing before those who wait for it are let in. */
const PATIENCE_MS = 200;

export class Scopes {
  readonly #root: Scope = { outer: undefined, waiting: [], state: "open" };
  readonly #nesting: Nesting;
  readonly #onOutsiderUndone: () => void;
  readonly #lineages = new Set<Lineage>();
  #arrivals = 0;

  constructor(nesting: Nesting, onOutsiderUndone: () => void) {
    this.#nesting = nesting;
    this.#onOutsiderUndone = onOutsiderUndone;
  }

  get hasWaiters(): boolean {
    for (let scope: Scope | undefined = this.#root; scope; scope = scope.holder)
      if (scope.waiting.length > 0) return true;
    return false;
  }

  /** Runs `work` while nothing else does, but for what it starts itself. */
  async take<Value>(work: (within: Within) => PromiseLike<Value>): Promise<Value> {
    const scope = await new Promise<Scope>((resolve) => {
      this.#arrive(this.#callersScope(), "takes", (outer) => {
        outer.holder = { outer, waiting: [], state: "open" };
        resolve(outer.holder);
      });
    });
    const within: Within = (call) =>
      isInside(current.getStore(), scope) ? call() : current.run(scope, call);
    try {
      // Awaited inside, since a lazy query starts only when it is awaited.
      return await current.run(scope, async () => await work(within));
    } finally {
      this.#end(scope);
    }
  }

  /** Sends a statement when no other's transaction is open. One that begins a transaction keeps the scope. */
  send<Value>(step: Step, send: () => Promise<Value>): Promise<Value> {
    if (step !== "begins" && !this.#root.holder) return send();
    const callers = this.#callersScope();
    if (step === "begins") return this.#begin(callers, send);
    const answer = new Promise<Value>((resolve) => {
      this.#arrive(callers, step, (within) => resolve(this.#sendWithin(within, send)));
    });
    return callers.bare && callers.lineage ? callers.lineage.follow(answer) : answer;
  }

  /** For a BEGIN that has its scope already. With no callback, its owner is outside that scope's context. */
  beginInScope<Value>(send: () => Promise<Value>): Promise<Value> {
    const scope = this.#scopes().at(-1);
    if (!scope || scope.lineage) return send();
    scope.lineage = this.#newLineage();
    return scope.lineage.follow(send());
  }

  /** For the end of a transaction that has its scope already. One that it began and did not await goes first. */
  afterInner<Value>(send: () => Promise<Value>): Promise<Value> {
    return this.#callersScope() === this.#root ? send() : this.send("ends", send);
  }

  /** Starts all that waits, for when the transaction will refuse it anyway. */
  dismiss(): void {
    for (const scope of [this.#root, ...this.#scopes()]) {
      clearTimeout(scope.bare?.timer);
      for (const waiter of scope.waiting.splice(0)) waiter.start({ ...this.#root, waiting: [] });
      scope.holder = undefined;
      if (scope.outer) scope.state = "over";
    }
  }

  /** Stops following the handler's work. */
  close(): void {
    for (const lineage of this.#lineages) lineage.close();
  }

  /** The nested ones, from the outermost. */
  #scopes(): Scope[] {
    const scopes = [];
    for (let scope = this.#root.holder; scope; scope = scope.holder) scopes.push(scope);
    return scopes;
  }

  #newLineage(): Lineage {
    const lineage = new Lineage();
    this.#lineages.add(lineage);
    return lineage;
  }

  #callersScope(): Scope {
    const context = current.getStore();
    const scope = this.#scopes().findLast(
      (scope) => scope.state === "open" && (scope.lineage?.isCurrent || isInside(context, scope)),
    );
    if (scope?.bare) {
      scope.bare.hasSeenOwner = true;
      scope.bare.isMixed ||= scope.bare.hasOutsiders;
    }
    return scope ?? this.#root;
  }

  #arrive(scope: Scope, step: Waiter["step"], start: Waiter["start"]): void {
    this.#arrivals += 1;
    this.#enter(scope, { step, start, arrival: this.#arrivals });
  }

  #enter(scope: Scope, waiter: Waiter): void {
    const { holder } = scope;
    const bare = holder?.bare;
    // Letting one in wakes it, which is no sign. Those who came before the owner was lost cannot be it.
    if (bare && !bare.hasOutsiders && !bare.isLost && holder.lineage?.hasHandedOver) {
      bare.isLost = true;
      bare.arrivalsBefore = waiter.arrival - 1;
    }
    clearTimeout(scope.bare?.timer);
    if (!holder) {
      waiter.start(scope);
    } else if (bare && (bare.hasOutsiders || bare.isLost) && mayBeOwners(waiter, holder)) {
      this.#letIn(holder, bare, waiter);
    } else {
      scope.waiting.push(waiter);
      this.#watch(holder);
    }
  }

  #letIn(scope: Scope, bare: BareBegin, waiter: Waiter): void {
    // An owner that awaited its BEGIN, and is not lost, is somebody else.
    bare.isMixed ||= !bare.hasOutsiders && !bare.isLost && waiter.arrival > bare.arrivalsBefore;
    bare.hasOutsiders = true;
    // Nothing would tell its statements from those of the transaction around it.
    bare.isMixed ||= waiter.step === "begins";
    this.#enter(scope, waiter);
  }

  #begin<Value>(callers: Scope, send: () => Promise<Value>): Promise<Value> {
    const bare: BareBegin = {
      depth: 0,
      arrivalsBefore: 0,
      running: 0,
      hasSeenOwner: false,
      hasOutsiders: false,
      isLost: false,
      isMixed: false,
    };
    const lineage = this.#newLineage();
    const answer = new Promise<Value>((resolve) => {
      this.#arrive(callers, "begins", (outer) => {
        const scope: Scope = { outer, waiting: [], state: "asked", bare, lineage };
        outer.holder = scope;
        bare.depth = this.#nesting.depth + 1;
        bare.isMixed = outer !== callers;
        const sendAndOpen = (): Promise<Value> =>
          send().finally(() => {
            scope.state = "open";
            bare.arrivalsBefore = this.#arrivals;
          });
        resolve(this.#sendWithin(scope, sendAndOpen));
      });
    });
    return lineage.follow(answer);
  }

  async #sendWithin<Value>(scope: Scope, send: () => Promise<Value>): Promise<Value> {
    const { bare } = scope;
    if (!bare) return send();
    let hasFailed = false;
    bare.running += 1;
    try {
      return await send();
    } catch (error) {
      hasFailed = true;
      throw error;
    } finally {
      bare.running -= 1;
      const hasEnded = scope.state === "open" && this.#nesting.depth < bare.depth;
      if (hasEnded && bare.isMixed && this.#nesting.wasRolledBack) this.#onOutsiderUndone();
      // The ROLLBACK that follows a failed COMMIT must not meet the next transaction. The answer takes one tick.
      if (hasEnded && hasFailed) setImmediate(() => setImmediate(() => this.#end(scope)));
      else this.#answered(scope);
    }
  }

  #answered(scope: Scope): void {
    if (scope.bare && this.#nesting.depth < scope.bare.depth) this.#end(scope);
    else this.#watch(scope);
  }

  /** Lets in those who wait for a bare BEGIN that does nothing, since its owner may be among them. */
  #watch(scope: Scope): void {
    const { bare, outer } = scope;
    if (!bare || !outer) return;
    clearTimeout(bare.timer);
    if (scope.state !== "open" || scope.holder || bare.running > 0 || outer.waiting.length === 0) return;
    const letIn = (): void => {
      for (const waiter of possibleOwners(outer.waiting, scope)) {
        outer.waiting.splice(outer.waiting.indexOf(waiter), 1);
        this.#letIn(scope, bare, waiter);
      }
    };
    bare.timer = setTimeout(letIn, PATIENCE_MS);
  }

  #end(scope: Scope): void {
    scope.state = "over";
    clearTimeout(scope.bare?.timer);
    scope.lineage?.close();
    if (scope.lineage) this.#lineages.delete(scope.lineage);
    const { outer } = scope;
    // What it started and did not await may be a transaction that is still open.
    if (scope.holder || outer?.holder !== scope) return;
    outer.holder = undefined;
    while (!outer.holder && outer.waiting.length > 0) outer.waiting.shift()?.start(outer);
    if (outer.state === "over") this.#end(outer);
    else if (!outer.holder) this.#answered(outer);
  }
}

/** Another's BEGIN would nest in it, so one is let in only if the owner is lost. */
const mayBeOwners = ({ arrival, step }: Waiter, { state, bare }: Scope): boolean =>
  state === "open" &&
  bare !== undefined &&
  arrival > bare.arrivalsBefore &&
  (step !== "begins" || bare.isLost);

function possibleOwners(waiting: readonly Waiter[], scope: Scope): Waiter[] {
  const later = waiting.filter((waiter) => mayBeOwners(waiter, scope));
  if (later.length > 0 || scope.bare?.hasSeenOwner || scope.bare?.hasOutsiders) return later;
  // Nobody went on after the BEGIN, so its owner sent these without awaiting it.
  const next = waiting.findIndex(({ step }) => step === "begins" || step === "takes");
  return waiting.slice(0, next === -1 ? undefined : next);
}
