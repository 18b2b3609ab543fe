import type { Attributes, BatchObservableCallback } from "@opentelemetry/api";
import { inTransaction } from "../../db/connection.ts";
import { noteSample } from "../../db/fleet.ts";
import {
  APP_METRICS,
  BACKLOG_METRICS,
  CONSUMER_METRICS,
  embeddedMetrics,
  type MetricValues,
} from "../app/metrics.ts";
import type { ConsumerPlan } from "../app/topology.ts";
import { countTrouble, NO_TROUBLE } from "../deliveries/backlog.ts";
import { outboxLag } from "../events/outbox-lag.ts";
import { overdueSeconds } from "../events/time-duties.ts";
import { isStalled, readProgress } from "../on-call/operations/stalls.ts";
import { databaseNow } from "../on-call/queries/activity.ts";
import { countOpenEvents } from "../on-call/queries/events.ts";
import { countWaiting } from "../on-call/queries/progress.ts";
import { secondsBetween } from "../runtime/dates.ts";
import { appAttributes, consumerAttributes, optionsOf, ownMeter } from "../runtime/instruments.ts";
import type { SupervisorContext } from "./context.ts";

/** Twice in each of the activity table's buckets, so that none is missed. */
const SAMPLE_MS = 5000;
const LONGEST_SAMPLE_MS = 30_000;
const METRICS_MS = 20_000;

export async function sampleQueues({ topology, transport, pool }: SupervisorContext): Promise<number> {
  const samples = topology.consumers.map(async (plan) => {
    const depth = await transport.depth(plan);
    await inTransaction(pool, (db) => noteSample(db, plan.name, depth));
  });
  for (const sample of await Promise.allSettled(samples))
    if (sample.status === "rejected") throw sample.reason;
  return SAMPLE_MS;
}

/** Counting reads every delivery, so a huge backlog is counted less often. */
const PAUSE_FOR_EACH_MS_COUNTING = 20;

export async function sampleWaiting({ topology, pool }: SupervisorContext): Promise<number> {
  const startedAt = performance.now();
  const counts = await inTransaction(pool, countWaiting);
  const tookMs = performance.now() - startedAt;
  for (const { name } of topology.consumers)
    await inTransaction(pool, (db) => noteSample(db, name, { waiting: counts.get(name) ?? 0 }));
  return Math.min(LONGEST_SAMPLE_MS, Math.max(SAMPLE_MS, PAUSE_FOR_EACH_MS_COUNTING * tookMs));
}

interface Gauges {
  readonly app: MetricValues<typeof APP_METRICS>;
  readonly consumers: ReadonlyMap<ConsumerPlan, MetricValues<typeof CONSUMER_METRICS>>;
}

async function readGauges({ topology, pool }: SupervisorContext): Promise<Gauges> {
  const trouble = await inTransaction(pool, countTrouble);
  const lag = await inTransaction(pool, outboxLag);
  const progress = await inTransaction(pool, (db) => readProgress(db, topology));
  // A timer or tick that is due and not sent is an event that waits, too.
  const OutboxAge = Math.max(lag.ageSeconds, await overdueSeconds(pool, topology));
  const consumers = new Map<ConsumerPlan, MetricValues<typeof CONSUMER_METRICS>>();
  for (const plan of topology.consumers) {
    const counts = trouble.get(plan.name) ?? NO_TROUBLE;
    consumers.set(plan, {
      DeadLetters: counts.deadLetters,
      HeldJobs: counts.held,
      PausedGroups: counts.pausedGroups,
      NewerVersionWaiting: counts.newerVersion,
      LostEvents: counts.lostEvents,
      UnknownAge: counts.unknownAgeSeconds,
      Stalled: Number(isStalled(progress.get(plan.name))),
      Paused: Number(counts.paused),
    });
  }
  return { app: { SupervisorAlive: 1, OutboxAge }, consumers };
}

export async function emitMetrics(context: SupervisorContext, emit: (line: object) => void): Promise<number> {
  const { app, consumers } = await readGauges(context);
  const App = context.topology.prefix;
  emit(embeddedMetrics(APP_METRICS, { App }, app));
  for (const [{ name }, values] of consumers)
    emit(embeddedMetrics(CONSUMER_METRICS, { App, Consumer: name }, values));
  return METRICS_MS;
}

async function readBacklogs({
  topology,
  transport,
  pool,
}: SupervisorContext): Promise<Map<ConsumerPlan, MetricValues<typeof BACKLOG_METRICS>>> {
  const [open, now] = await inTransaction(
    pool,
    async (db) => [await countOpenEvents(db), await databaseNow(db)] as const,
  );
  const backlogs = new Map<ConsumerPlan, MetricValues<typeof BACKLOG_METRICS>>();
  for (const plan of topology.consumers) {
    const { backlog, inFlight } = await transport.depth(plan);
    const { count = 0, oldestAt } = open.find(({ consumer }) => consumer === plan.name) ?? {};
    const OldestAge = Math.max(0, secondsBetween(oldestAt ?? now, now));
    backlogs.set(plan, { Backlog: backlog, InFlight: inFlight, Owed: count, OldestAge });
  }
  return backlogs;
}

/** Has OpenTelemetry read the gauges whenever it collects, until the result is called. With no SDK, nothing is read. */
export function observeGauges(context: SupervisorContext): () => void {
  const { topology } = context;
  const meter = ownMeter();
  const gauges = new Map(
    Object.entries({ ...APP_METRICS, ...CONSUMER_METRICS, ...BACKLOG_METRICS }).map(([name, metric]) => [
      name,
      meter.createObservableGauge(metric.name, optionsOf(metric)),
    ]),
  );
  const collect: BatchObservableCallback = async (result) => {
    const observe = (values: Record<string, number>, attributes: Attributes): void => {
      for (const [name, gauge] of gauges)
        if (values[name] !== undefined) result.observe(gauge, values[name], attributes);
    };
    try {
      const { app, consumers } = await readGauges(context);
      observe(app, appAttributes(topology));
      for (const [plan, values] of consumers) observe(values, consumerAttributes(topology, plan));
    } catch {
      // An exporter may repeat the last value of a gauge that is left out. The duties log the cause.
      return observe({ SupervisorAlive: 0 }, appAttributes(topology));
    }
    for (const [plan, values] of await readBacklogs(context))
      observe(values, consumerAttributes(topology, plan));
  };
  meter.addBatchObservableCallback(collect, [...gauges.values()]);
  return () => meter.removeBatchObservableCallback(collect, [...gauges.values()]);
}
