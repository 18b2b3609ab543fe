import type { Logger } from "pino";
import { PoolExhausted } from "../../../db/connection.ts";
import { NotMigrated } from "../../../db/format.ts";
import { isAccessRefused } from "../../../db/sessions.ts";
import { causeChain } from "../../app/errors.ts";
import { backoff, pause } from "../../runtime/timing.ts";

const TROUBLE = {
  database: "the database is down",
  access: "the database refuses access",
  tables: "the database is not migrated",
  pool: "the pool is too small",
  provider: "the provider is down",
};

export type Dependency = keyof typeof TROUBLE;

/** Failures in a row, with no answer between them, that count as an outage. */
const FAILURES_TO_OPEN = 5;
const FIRST_PROBE_MS = 500;
const LONGEST_PROBE_MS = 30_000;

interface BreakerOptions {
  /** False on Lambda, whose poller cannot be told to wait. */
  readonly canOpen: boolean;
  readonly concurrency: number;
  readonly log: Logger;
  readonly stopping: AbortSignal;
  /** Throws while the dependency is down. */
  probe(dependency: Dependency): Promise<unknown>;
  onChange(): void;
}

/** Stops the intake while a dependency is down, then lets one job in, and twice as many after each. */
export class Breaker {
  /** How many messages the worker may hold. */
  allowance: number;
  /** Set while it is open. */
  reason: string | undefined;
  readonly #options: BreakerOptions;
  #failuresInRow = 0;
  readonly #silentTenants = new Set<string>();
  #waits = 0;

  constructor(options: BreakerOptions) {
    this.#options = options;
    this.allowance = options.concurrency;
  }

  get isOpen(): boolean {
    return this.reason !== undefined;
  }

  /** The provider has been failing, and has not answered since. */
  get doubtsProvider(): boolean {
    return this.#failuresInRow >= FAILURES_TO_OPEN;
  }

  /** A refusal is an answer too, which is why a run of poison messages cannot keep it open. */
  providerAnswered(): void {
    this.#failuresInRow = 0;
    this.#silentTenants.clear();
    if (!this.isOpen) this.#waits = 0;
  }

  providerFailed(reason: string): void {
    this.#failuresInRow += 1;
    if (this.doubtsProvider) this.open("provider", reason);
  }

  /** For a tenant that was well until now. Only many of them in a row are an outage of the whole provider. */
  tenantFailed(tenant: string, reason: string): void {
    if (this.#silentTenants.size < FAILURES_TO_OPEN) this.#silentTenants.add(tenant);
    if (this.#silentTenants.size === FAILURES_TO_OPEN) this.open("provider", reason);
  }

  databaseFailed(error: unknown, reason: string): void {
    const exhausted = causeChain(error).find((link) => link instanceof PoolExhausted);
    if (exhausted) this.open("pool", exhausted.message);
    else if (isAccessRefused(error)) this.open("access", reason);
    else if (error instanceof NotMigrated) this.open("tables", reason);
    else this.open("database", reason);
  }

  messageEnded(): void {
    if (!this.isOpen) this.allowance = Math.min(this.#options.concurrency, this.allowance * 2);
  }

  /** `reason` is logged, so it must not come from a handler's error text. */
  open(dependency: Dependency, reason: string): void {
    if (!this.#options.canOpen) this.#options.log.warn({ reason }, TROUBLE[dependency]);
    if (this.isOpen || !this.#options.canOpen) return;
    this.reason = `${TROUBLE[dependency]}: ${reason}`;
    this.allowance = 0;
    this.#options.log.warn({ reason: this.reason }, "breaker open");
    void this.#recover(dependency);
  }

  async #recover(dependency: Dependency): Promise<void> {
    const { probe, stopping, log, onChange } = this.#options;
    for (let isUp = false; !isUp; ) {
      this.#waits += 1;
      // Asking the database costs little, and everything waits for it.
      const longest = dependency === "provider" ? LONGEST_PROBE_MS : 4 * FIRST_PROBE_MS;
      await pause(backoff(this.#waits, FIRST_PROBE_MS, longest), stopping);
      if (stopping.aborted) return;
      isUp = await probe(dependency).then(
        () => true,
        () => false,
      );
    }
    this.reason = undefined;
    this.allowance = 1;
    log.info("breaker closed");
    onChange();
  }
}
