import { setMaxListeners } from "node:events";
import { surviveLostConnections, withDatabase } from "../../db/connection.ts";
import { standInForMissingHeads } from "../../db/missing-heads.ts";
import { deadLetterQueuesOf, planApp } from "../app/topology.ts";
import { connectAws } from "../aws/aws.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import { createLogger, type Health, type Service, type ServiceOptions } from "../runtime/service.ts";
import { backoff, pause } from "../runtime/timing.ts";
import { collect } from "./collector.ts";
import { emitMetrics, sampleQueues } from "./gauges.ts";
import { Relay } from "./relay.ts";
import { pruneExpired } from "./retention.ts";
import type { Round, Surroundings } from "./surroundings.ts";
import { wakeDue } from "./waker.ts";

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 5000;
const MISSING_HEADS_MS = 60_000;
/** Every call in a round has a deadline, and all of them together come to less than this. */
const STUCK_MS = 300_000;

/** Repeats a round until the supervisor stops. A failure delays only this duty. */
class Duty {
  readonly outage: OutageLog;
  readonly ended: Promise<void>;
  #roundBeganAt: number | undefined;

  constructor(name: string, round: Round, { log, stopping }: Surroundings) {
    this.outage = new OutageLog(log, name);
    this.ended = this.#repeat(round, stopping);
  }

  get isStuck(): boolean {
    return this.#roundBeganAt !== undefined && performance.now() - this.#roundBeganAt > STUCK_MS;
  }

  async #repeat(round: Round, stopping: AbortSignal): Promise<void> {
    while (!stopping.aborted) {
      let waitMs: number;
      this.#roundBeganAt = performance.now();
      try {
        waitMs = await round();
        this.outage.succeeded();
      } catch (error) {
        this.outage.failed(error);
        waitMs = backoff(this.outage.failures, FIRST_RETRY_MS, LONGEST_RETRY_MS);
      }
      this.#roundBeganAt = undefined;
      if (waitMs > 0) await pause(waitMs, stopping);
    }
  }
}

/** Starts the always-on duties. Several supervisors may run at once, and none runs the app's handlers. */
export async function startSupervisor(options: ServiceOptions): Promise<Service> {
  const { pool, onMetrics, log = createLogger() } = options;
  const topology = planApp(options.app, options.stage);
  if (pool.options.max < 2)
    throw new Error("The supervisor's pool needs at least 2 connections: the relay keeps one.");
  const aws = connectAws(options.aws);
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  surviveLostConnections(pool);
  const around: Surroundings = { topology, pool, aws, log, stopping: stopping.signal };
  const relay = new Relay(around);

  const rounds: Record<string, Round> = {
    "the outbox relay": () => relay.round(),
    "waking parked messages": () => wakeDue(around),
    "sampling queues": () => sampleQueues(around),
    "looking for missing heads": () =>
      withDatabase(pool, standInForMissingHeads).then(() => MISSING_HEADS_MS),
    retention: () => pruneExpired(around),
    ...(onMetrics && { metrics: () => emitMetrics(around, onMetrics) }),
  };
  for (const plan of topology.consumers) {
    for (const dlq of deadLetterQueuesOf(plan))
      rounds[`collecting ${dlq.queue.name}`] = () => collect(around, plan, dlq);
  }
  const duties = Object.entries(rounds).map(([name, round]) => new Duty(name, round, around));
  // Hand over the lead as soon as the relay is idle, not when the last long poll returns.
  const ended = Promise.all([
    duties[0]?.ended.then(() => relay.close()),
    ...duties.map((duty) => duty.ended),
  ]);

  return {
    async stop(): Promise<void> {
      stopping.abort();
      await ended;
      aws.close();
    },
    health(): Health {
      const reason = stopping.signal.aborted
        ? "it is stopping"
        : duties.find(({ outage }) => outage.reason)?.outage.reason;
      return { live: !duties.some((duty) => duty.isStuck), ready: reason === undefined, reason };
    },
  };
}
