// Every metric, by the name under which processes print it for CloudWatch and the stacks' alarms read it. Dimensions there:
// `App` (the topology's prefix) and, except for APP_METRICS, `Consumer`. docs/reference/metrics.md lists them.

export const METRIC_NAMESPACE = "Onceward";

export interface Metric {
  /** For OpenTelemetry. */
  readonly name: string;
  readonly kind: "counter" | "gauge" | "histogram";
  readonly unit: "Count" | "Seconds" | "Percent" | "None";
  readonly description: string;
}

const metric = (name: string, kind: Metric["kind"], unit: Metric["unit"], description: string): Metric => ({
  name,
  kind,
  unit,
  description,
});

/** Each worker prints every one of these, zeros included, at a fixed interval. Of a histogram it prints the maximum. */
export const WORKER_METRICS = {
  Completed: metric("onceward.jobs.completed", "counter", "Count", "Jobs whose result was committed"),
  Duplicates: metric("onceward.jobs.duplicates", "counter", "Count", "Messages whose job had ended already"),
  Failed: metric(
    "onceward.jobs.failed",
    "counter",
    "Count",
    "Failures that spent an attempt, jobs that were crowded past their deadline, and invalid messages",
  ),
  Deferred: metric("onceward.jobs.deferred", "counter", "Count", "Other waits, which spend no attempt"),
  Utilization: metric(
    "onceward.worker.utilization",
    "gauge",
    "Percent",
    "The share of concurrency that ran handlers. A backoff, an outage and a rate limit leave it low.",
  ),
  FirstReceiveWait: metric(
    "onceward.job.wait",
    "histogram",
    "Seconds",
    "How long a message waited for its first receive. Retries cannot hide or inflate it.",
  ),
  RateLimited: metric(
    "onceward.worker.rate_limited",
    "gauge",
    "None",
    "1 if jobs waited for a rate limit or a quota",
  ),
  BreakerOpen: metric("onceward.worker.breaker_open", "gauge", "None", "1 while the circuit breaker is open"),
};

/** The supervisor gives these for each consumer. */
export const CONSUMER_METRICS = {
  DeadLetters: metric("onceward.dead_letters", "gauge", "Count", "Open dead letters"),
  HeldJobs: metric("onceward.jobs.held", "gauge", "Count", "Jobs whose outcome only a person can tell"),
  PausedGroups: metric("onceward.groups.paused", "gauge", "Count", "Groups that wait behind a failed job"),
  NewerVersionWaiting: metric(
    "onceward.deliveries.for_newer_worker",
    "gauge",
    "Count",
    "Messages that wait for a worker that knows their version",
  ),
  LostEvents: metric(
    "onceward.deliveries.lost",
    "gauge",
    "Count",
    "Events that were in no queue and were sent again, and that still no worker has taken",
  ),
  UnknownAge: metric("onceward.unknown.age", "gauge", "Seconds", "The age of the oldest unknown outcome"),
  Stalled: metric(
    "onceward.consumer.stalled",
    "gauge",
    "None",
    "1 while owed work is old, not moving or growing, whatever the cause",
  ),
  Paused: metric("onceward.consumer.paused", "gauge", "None", "1 while a person has paused the consumer"),
};

/** The supervisor gives these for the app, and only while it reaches the database. */
export const APP_METRICS = {
  SupervisorAlive: metric(
    "onceward.supervisor.alive",
    "gauge",
    "None",
    "1 while a supervisor reaches the database",
  ),
  OutboxAge: metric(
    "onceward.outbox.age",
    "gauge",
    "Seconds",
    "The age of the oldest event, timer or tick that is due and not yet sent",
  ),
};

// The rest are not printed. CloudWatch charges for each, and has SQS's own.

export const STEP_METRICS = {
  Duration: metric("messaging.process.duration", "histogram", "Seconds", "How long a step's own code ran"),
  Consumed: metric(
    "messaging.client.consumed.messages",
    "counter",
    "Count",
    "Messages that a worker received",
  ),
};

export const BACKLOG_METRICS = {
  Backlog: metric("onceward.queue.backlog", "gauge", "Count", "Messages that wait for a worker"),
  InFlight: metric(
    "onceward.queue.in_flight",
    "gauge",
    "Count",
    "Messages that a worker has, or that wait for a short backoff on SQS",
  ),
  Owed: metric(
    "onceward.deliveries.owed",
    "gauge",
    "Count",
    "Events for which the consumer has no result, wherever they are",
  ),
  OldestAge: metric("onceward.deliveries.oldest_age", "gauge", "Seconds", "The age of the oldest of those"),
};

export type MetricValues<Metrics> = Record<keyof Metrics, number>;

/** One log line in CloudWatch's embedded metric format. */
export function embeddedMetrics<Metrics extends Record<string, Pick<Metric, "unit">>>(
  metrics: Metrics,
  dimensions: { App: string; Consumer?: string },
  values: MetricValues<Metrics>,
): object {
  const directive = {
    Namespace: METRIC_NAMESPACE,
    Dimensions: [Object.keys(dimensions)],
    Metrics: Object.entries(metrics).map(([Name, { unit }]) => ({ Name, Unit: unit })),
  };
  return { _aws: { Timestamp: Date.now(), CloudWatchMetrics: [directive] }, ...dimensions, ...values };
}
