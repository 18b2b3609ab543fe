import type { Pool } from "pg";
import type { ConsumerPlan } from "../../app/topology.ts";
import { type Claim, type Cursor, claimDue } from "../../deliveries/claims.ts";
import { OutageLog } from "../../runtime/outage-log.ts";
import { backoff } from "../../runtime/timing.ts";
import type { Taker } from "../transport.ts";
import { lookoutOf, type Waiter } from "./lookout.ts";
import { Ration } from "./ration.ts";

/** Their bodies come in one answer. */
const MOST_A_CLAIM = 100;
/** With less than half of its slots free, wait this long for more: fuller claims cost less. */
const LINGER_MS = 5;
/** Under steady traffic a claim starts no more often than this, so that its statement and its batch serve more jobs. */
const ROUND_MS = 20;
/** After another worker was quicker, or the due rows were locked. */
const EMPTY_HANDED_MS = 10;
const RETRY_MS = { first: 100, longest: 5000 };

/** A head that a replay must not pass has a negative position. */
const FIRST_POSITION = Number.MIN_SAFE_INTEGER;

const START: Cursor = { micros: 0, position: 0, tenant: "" };

/** Claims one consumer's due deliveries whenever its worker has room, and waits on the lookout when there are none. */
export class Claimer implements Waiter {
  readonly consumer: string;
  readonly outage: OutageLog;
  /** The database has answered a claim. */
  hasClaimed = false;
  readonly #pool: Pool;
  readonly #plan: ConsumerPlan;
  readonly #worker: Pick<Taker, "room">;
  readonly #onClaims: (claims: Claim[]) => Promise<void>;
  /** A row can appear behind the cursor: its publisher committed late, or its claim was no longer renewed. */
  readonly #rewinds = new Ration(0.05, 1000);
  readonly #tenantRounds = new Ration(0.25);
  #cursor = START;
  #state: "ready" | "claiming" | "resting" | "waiting" | "stopped" = "ready";
  #wasFull = false;
  #claiming: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;

  /** `onClaims` must not reject. */
  constructor(pool: Pool, plan: ConsumerPlan, worker: Taker, onClaims: (claims: Claim[]) => Promise<void>) {
    this.consumer = plan.name;
    this.outage = new OutageLog(worker.log, "claiming deliveries");
    this.#pool = pool;
    this.#plan = plan;
    this.#worker = worker;
    this.#onClaims = onClaims;
  }

  /** The last claim left room. */
  get keepsUp(): boolean {
    return this.#state !== "ready" && !this.#wasFull;
  }

  fill(takesFew = false): void {
    if (this.#state !== "ready") return;
    const room = Math.min(MOST_A_CLAIM, this.#worker.room());
    if (room <= 0) return;
    if (!takesFew && this.#wasFull && room < Math.min(MOST_A_CLAIM, this.#plan.settings.concurrency / 2)) {
      if (!this.#timer) this.#after(LINGER_MS, () => this.fill(true));
      return;
    }
    this.#clearTimer();
    this.#state = "claiming";
    this.#claiming = this.#claim(room);
  }

  wake(micros: number): void {
    this.#cursor = { ...this.#cursor, micros, position: FIRST_POSITION };
    this.#ready();
  }

  /** Resolves when the claim under way has been handed on. */
  async stop(): Promise<void> {
    this.#state = "stopped";
    this.#clearTimer();
    await Promise.all([lookoutOf(this.#pool).remove(this), this.#claiming]);
  }

  async #claim(most: number): Promise<void> {
    let next: () => void;
    try {
      const nextRound = performance.now() + ROUND_MS;
      const claims = await this.#claimFromCursor(most);
      this.outage.succeeded();
      this.hasClaimed = true;
      this.#wasFull = claims.length === most;
      if (claims.length > 0) await this.#onClaims(claims);
      if (this.#wasFull) next = () => this.#ready();
      else if (claims.length > 1)
        next = () => this.#rest(Math.max(0, nextRound - performance.now()), () => this.#wait());
      else if (claims.length > 0) next = () => this.#wait();
      else next = () => this.#rest(EMPTY_HANDED_MS, () => this.#wait());
    } catch (error) {
      this.outage.failed(error);
      const ms = backoff(this.outage.failures, RETRY_MS.first, RETRY_MS.longest);
      next = () => this.#rest(ms, () => this.#ready());
    }
    if (this.#state !== "stopped") next();
  }

  async #claimFromCursor(most: number): Promise<Claim[]> {
    const { name: consumer, settings, perTenant } = this.#plan;
    const rewinds = this.#rewinds.allows;
    // In a backlog, one tenant's flood must not be in front of everybody else.
    const servesTenants = perTenant !== undefined && this.#wasFull && this.#tenantRounds.allows;
    const { tenant } = this.#cursor;
    const from = { ...(rewinds ? START : this.#cursor), tenant: servesTenants ? tenant : null };
    const began = performance.now();
    const seconds = settings.visibilitySeconds;
    const { claims, cursor } = await claimDue(this.#pool, { consumer, most, seconds, cursor: from });
    const tookMs = performance.now() - began;
    if (rewinds) this.#rewinds.spend(tookMs);
    if (servesTenants) this.#tenantRounds.spend(tookMs);
    // A rewind that took nothing in the order of due times has not moved from the start.
    const { micros, position } = cursor.micros === START.micros ? this.#cursor : cursor;
    this.#cursor = { micros, position, tenant: cursor.tenant ?? tenant };
    return claims;
  }

  #ready(): void {
    this.#state = "ready";
    this.fill();
  }

  #wait(): void {
    this.#state = "waiting";
    lookoutOf(this.#pool).add(this);
  }

  #rest(ms: number, then: () => void): void {
    this.#state = "resting";
    this.#after(ms, then);
  }

  #after(ms: number, then: () => void): void {
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      then();
    }, ms);
  }

  #clearTimer(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
