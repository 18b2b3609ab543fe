import type { Logger } from "pino";
import type { Counts } from "../../db/fleet.ts";
import { storableKey } from "../../db/values.ts";
import type { MetricValues, WORKER_METRICS } from "../app/metrics.ts";
import { type Delivery, hasWork } from "./delivery.ts";

const COUNTED_AS = {
  done: "completed",
  duplicate: "duplicates",
  failed: "failed",
  invalid: "failed",
  deferred: "deferred",
  unknown: "deferred",
  held: undefined,
  exhausted: undefined,
} as const;

export interface Report {
  readonly outcome: keyof typeof COUNTED_AS;
  readonly attempt?: number;
  readonly label?: string;
  readonly reason?: string;
  /** An unknown outcome that spent an attempt counts as a failure. */
  readonly spent?: boolean;
}

const zeros = (): Counts & { deferred: number } => ({
  completed: 0,
  duplicates: 0,
  failed: 0,
  deleted: 0,
  deferred: 0,
});

/** Logs each job's outcome, and keeps the numbers for the activity table and for CloudWatch. */
export class Tally {
  rateLimited = false;
  breakerWasOpen = false;
  readonly #log: Logger;
  readonly #logsReasons: boolean;
  #forActivity = zeros();
  #forMetrics = zeros();
  #firstReceiveWaitMs = 0;
  #running = 0;
  #busyMs = 0;
  #countedUntil = performance.now();
  #since = performance.now();

  /** A reason may quote the message, so only a developer's own terminal gets it. */
  constructor(log: Logger, logsReasons: boolean) {
    this.#log = log;
    this.#logsReasons = logsReasons;
  }

  report(delivery: Delivery, { outcome, attempt, label, reason, spent }: Report): void {
    const counter = spent ? "failed" : COUNTED_AS[outcome];
    if (counter) this.count(counter);
    const level =
      counter === "completed" || counter === "duplicates" || outcome === "deferred" ? "info" : "warn";
    const key = hasWork(delivery) ? storableKey(delivery.content.key) : undefined;
    const shown = this.#logsReasons ? reason : undefined;
    this.#log[level](
      { key, attempt, outcome, messageId: delivery.message.id, error: label, reason: shown },
      "job",
    );
  }

  count(counter: keyof ReturnType<typeof zeros>): void {
    this.#forActivity[counter] += 1;
    this.#forMetrics[counter] += 1;
  }

  receivedFirstTime(enqueuedAt: Date): void {
    this.#firstReceiveWaitMs = Math.max(this.#firstReceiveWaitMs, Date.now() - enqueuedAt.getTime());
  }

  /** Call it with 1 when a job takes a slot to work in, and with -1 when it leaves or only waits. */
  occupy(change: number): void {
    const now = performance.now();
    this.#busyMs += this.#running * (now - this.#countedUntil);
    this.#countedUntil = now;
    this.#running += change;
  }

  /** Undefined if nothing happened. */
  takeActivity(): Counts | undefined {
    const { deferred: _, ...counts } = this.#forActivity;
    this.#forActivity = zeros();
    return Object.values(counts).some(Boolean) ? counts : undefined;
  }

  takeMetrics(concurrency: number): MetricValues<typeof WORKER_METRICS> {
    this.occupy(0);
    const values = {
      Completed: this.#forMetrics.completed,
      Duplicates: this.#forMetrics.duplicates,
      Failed: this.#forMetrics.failed,
      Deferred: this.#forMetrics.deferred,
      Utilization: (100 * this.#busyMs) / (concurrency * Math.max(1, this.#countedUntil - this.#since)),
      FirstReceiveWait: this.#firstReceiveWaitMs / 1000,
      RateLimited: Number(this.rateLimited),
      BreakerOpen: Number(this.breakerWasOpen),
    };
    this.#forMetrics = zeros();
    this.#firstReceiveWaitMs = this.#busyMs = 0;
    this.rateLimited = this.breakerWasOpen = false;
    this.#since = this.#countedUntil;
    return values;
  }
}
