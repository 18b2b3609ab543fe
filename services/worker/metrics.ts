import type { Logger } from "pino";
import type { Counts } from "../../db/fleet.ts";
import { storableKey } from "../../db/values.ts";
import type { MetricValues, WORKER_METRICS } from "../app/metrics.ts";
import type { Report } from "../jobs/decision.ts";
import { type Delivery, hasWork } from "../jobs/inputs.ts";
import type { Message } from "../transport/message.ts";
import type { WorkerInstruments } from "./instruments.ts";

const COUNTED_AS = {
  done: "completed",
  duplicate: "duplicates",
  failed: "failed",
  invalid: "failed",
  deferred: "deferred",
  in_line: "deferred",
  unknown: "deferred",
  held: undefined,
  reconcile_failed: undefined,
  exhausted: undefined,
  given_up: undefined,
  cancelled: undefined,
  expired: undefined,
  superseded: undefined,
  happened_after_all: undefined,
} as const satisfies Record<Report["outcome"], unknown>;

const INSTRUMENTS = {
  completed: "Completed",
  duplicates: "Duplicates",
  failed: "Failed",
  deferred: "Deferred",
} as const;

/** A message that can be read is invalid for what is stored of its job. */
const whyInvalid = ({ content }: Delivery): string =>
  (content.kind === "work" ? undefined : content.label) ?? "`onceward dlq list` has the cause.";

const SATURATED_PERCENT = 80;

const zeros = (): Counts & { deferred: number } => ({
  completed: 0,
  duplicates: 0,
  failed: 0,
  deleted: 0,
  woken: 0,
  setbacks: 0,
  putOff: 0,
  busySeconds: 0,
  working: 0,
  waitedSeconds: 0,
  deferred: 0,
});

/** Logs each job's outcome, and keeps the numbers for the activity table, CloudWatch and OpenTelemetry. */
export class WorkerMetrics {
  rateLimited = false;
  breakerWasOpen = false;
  /** Receives whose messages have not all ended. */
  batchesInHand = 0;
  /** The latest setback that the database has not been told of. */
  lastError: string | undefined;
  readonly #log: Logger;
  readonly #logsReasons: boolean;
  readonly #instruments: WorkerInstruments;
  #forActivity = zeros();
  #forMetrics = zeros();
  #firstReceiveWaitMs = 0;
  #lineWaitMs = 0;
  #running = 0;
  #busyMs = 0;
  #countedUntil = performance.now();
  #since = performance.now();

  /** A reason may quote the message, so only a developer's own terminal gets it. */
  constructor(log: Logger, logsReasons: boolean, instruments: WorkerInstruments) {
    this.#instruments = instruments;
    this.#log = log;
    this.#logsReasons = logsReasons;
  }

  report(
    delivery: Delivery,
    { outcome, attempt, label, reason, hasFailed, isSetback, isPutOff, failure }: Report,
  ): void {
    if (isSetback) this.count("setbacks");
    if (isSetback || outcome === "invalid") this.lastError = reason;
    if (isPutOff) this.count("putOff");
    const counter = hasFailed ? "failed" : COUNTED_AS[outcome];
    if (counter) {
      this.count(counter);
      this.#instruments.record(INSTRUMENTS[counter], 1);
    }
    // A flood would bring as many lines again, and `tenant list` says more.
    if (outcome === "in_line") return;
    const isUsual = outcome === "deferred" || outcome === "cancelled" || outcome === "superseded";
    const level = counter === "completed" || counter === "duplicates" || isUsual ? "info" : "warn";
    const key = hasWork(delivery) ? storableKey(delivery.content.key) : undefined;
    const tenant = hasWork(delivery) ? delivery.content.tenant : undefined;
    const shown = this.#logsReasons ? reason : undefined;
    this.#log[level](
      {
        key,
        tenant,
        attempt,
        outcome,
        messageId: delivery.message.id,
        error: label ?? (outcome === "invalid" ? whyInvalid(delivery) : undefined),
        reason: shown,
        stack: failure?.stack?.text,
      },
      "job",
    );
  }

  count(counter: keyof ReturnType<typeof zeros>): void {
    this.#forActivity[counter] += 1;
    this.#forMetrics[counter] += 1;
  }

  received({ enqueuedAt, handover }: Message): void {
    this.#instruments.record("Consumed", 1);
    if (handover.hasComeBack) return;
    const waitedMs = Date.now() - enqueuedAt.getTime();
    this.#instruments.record("FirstReceiveWait", Math.max(0, waitedMs / 1000));
    this.#firstReceiveWaitMs = Math.max(this.#firstReceiveWaitMs, waitedMs);
    this.#forActivity.waitedSeconds = Math.max(this.#forActivity.waitedSeconds, waitedMs / 1000);
  }

  tookFromLine(enqueuedAt: Date): void {
    this.#lineWaitMs = Math.max(this.#lineWaitMs, Date.now() - enqueuedAt.getTime());
  }

  /** Call it with 1 when a job starts to work, and with -1 when it leaves or only waits. */
  occupy(change: number): void {
    const now = performance.now();
    const busyMs = this.#running * (now - this.#countedUntil);
    this.#busyMs += busyMs;
    this.#forActivity.busySeconds += busyMs / 1000;
    this.#countedUntil = now;
    this.#running += change;
  }

  /** Undefined if nothing happened. */
  takeActivity(): Counts | undefined {
    if (this.batchesInHand > 0) this.count("working");
    this.occupy(0);
    const { deferred: _, ...counts } = this.#forActivity;
    this.#forActivity = zeros();
    return Object.values(counts).some(Boolean) ? counts : undefined;
  }

  takeMetrics(concurrency: number): MetricValues<typeof WORKER_METRICS> {
    this.occupy(0);
    const utilization = (100 * this.#busyMs) / (concurrency * Math.max(1, this.#countedUntil - this.#since));
    // While workers have room, a tenant's line waits for its own limit, and more tasks would not help.
    const lineWaitMs = utilization >= SATURATED_PERCENT ? this.#lineWaitMs : 0;
    const values = {
      Completed: this.#forMetrics.completed,
      Duplicates: this.#forMetrics.duplicates,
      Failed: this.#forMetrics.failed,
      Deferred: this.#forMetrics.deferred,
      // A crowded worker's concurrency may have fallen below the jobs that it had.
      Utilization: Math.min(100, utilization),
      FirstReceiveWait: Math.max(this.#firstReceiveWaitMs, lineWaitMs) / 1000,
      RateLimited: Number(this.rateLimited),
      BreakerOpen: Number(this.breakerWasOpen),
    };
    for (const gauge of ["Utilization", "RateLimited", "BreakerOpen"] as const)
      this.#instruments.record(gauge, values[gauge]);
    this.#forMetrics = zeros();
    this.#firstReceiveWaitMs = 0;
    this.#lineWaitMs = 0;
    this.#busyMs = 0;
    this.rateLimited = this.breakerWasOpen = false;
    this.#since = this.#countedUntil;
    return values;
  }
}
