import type { Pool } from "pg";
import { runCall, WITHOUT_DISK } from "../../../db/connection.ts";
import { column, readRows } from "../../../db/rows.ts";
import { literal } from "../../../db/values.ts";
import type { QuotaShare } from "../../app/quota.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import type { Delivery } from "../../jobs/inputs.ts";
import { pause } from "../../runtime/timing.ts";
import { DatabaseDown } from "../running/failure.ts";

// All workers of a quota's consumers take evenly spaced slots from one row. The highest priority books ahead, and
// the others only take slots that are about to come, so a flood of theirs is never in front of it.

/** Slots are a little further apart than the quota allows, so that a call which starts late does not crowd the next second. */
const USED_SHARE = 0.97;
/** A call that would start later than this takes another slot. It is less than what `USED_SHARE` leaves of a second. */
const LATEST_START_MS = 20;
const MOST_NEW_SLOTS = 3;
/** A job takes its lease this long before its call's slot. */
const LEAD_MS = 100;
const RETRY_MS = { shortest: 1, longest: 1000 };

const RESERVED = { waits: column.json<number[]>(), retry: column.number };

export class Quota {
  readonly #pool: Pool;
  readonly #plan: ConsumerPlan;
  readonly #share: QuotaShare;
  readonly #draining: AbortSignal;
  readonly #waiting: PromiseWithResolvers<number>[] = [];
  /** By `performance.now()`. */
  readonly #slots = new WeakMap<Delivery, number>();
  #isAsking = false;

  constructor(pool: Pool, plan: ConsumerPlan, share: QuotaShare, draining: AbortSignal) {
    this.#pool = pool;
    this.#plan = plan;
    this.#share = share;
    this.#draining = draining;
  }

  /** Resolves when the job may take its lease, or the worker drains. */
  async awaitSlot(delivery: Delivery): Promise<void> {
    const waiter = Promise.withResolvers<number>();
    this.#waiting.push(waiter);
    if (!this.#isAsking) void this.#serveWaiting();
    const slot = await waiter.promise;
    this.#slots.set(delivery, slot);
    await pauseUntil(slot - (this.#plan.definition.perform ? LEAD_MS : 0), this.#draining);
  }

  /** Call it just before the job's outside call. */
  async keepToSlot(delivery: Delivery): Promise<void> {
    let slot = this.#slots.get(delivery) ?? performance.now();
    for (let taken = 0; ; taken += 1) {
      await pauseUntil(slot);
      if (performance.now() - slot <= LATEST_START_MS || taken === MOST_NEW_SLOTS) return;
      // It has had its turn, and holds a lease, so it waits behind no priority.
      const { slots } = await this.#reserve(1, [], 0).catch((cause) => {
        throw new DatabaseDown("The quota could not be read.", { cause });
      });
      slot = slots[0] ?? slot;
    }
  }

  async #serveWaiting(): Promise<void> {
    this.#isAsking = true;
    const ownGap = 1 / this.#plan.settings.rateLimitPerSecond;
    try {
      while (this.#waiting.length > 0 && !this.#draining.aborted) {
        const wanted = this.#waiting.length;
        const { slots, retryMs } = await this.#reserve(wanted, this.#share.higher, ownGap);
        for (const slot of slots) this.#waiting.shift()?.resolve(slot);
        if (slots.length < wanted)
          await pause(Math.min(RETRY_MS.longest, Math.max(RETRY_MS.shortest, retryMs)), this.#draining);
      }
      for (const waiter of this.#waiting.splice(0)) waiter.resolve(performance.now());
    } catch (error) {
      for (const waiter of this.#waiting.splice(0)) waiter.reject(error);
    }
    this.#isAsking = false;
  }

  async #reserve(
    wanted: number,
    higher: readonly number[],
    ownGap: number,
  ): Promise<{ slots: number[]; retryMs: number }> {
    const { name, perSecond, priority } = this.#share;
    const { rows } = await runCall(this.#pool, [
      // Every worker waits for this one row, so nobody holds it while the disk is written. A crash only frees slots.
      WITHOUT_DISK,
      `select waits_ms as waits, retry_ms as retry from onceward.reserve_quota(${literal(name)}, ${1 / (perSecond * USED_SHARE)},
        ${priority}, '{${higher}}', ${literal(this.#plan.name)}, ${ownGap}, ${wanted})`,
    ]);
    const now = performance.now();
    const { waits = [], retry = 0 } = readRows(rows, RESERVED)[0] ?? {};
    return { slots: waits.map((ms) => now + ms), retryMs: retry };
  }
}

async function pauseUntil(time: number, signal?: AbortSignal): Promise<void> {
  const ms = time - performance.now();
  if (ms > 0) await pause(ms, signal);
}
