import type { Settings } from "../services/app/settings.ts";
import { type ConsumerPlan, deadLetterQueuesOf } from "../services/app/topology.ts";
import { type Context, consumerId, literal } from "./context.ts";
import type { LoadBalancer } from "./load-balancer.ts";
import {
  appMetric,
  type Condition,
  consumerMetric,
  createAlarm,
  functionMetric,
  type Metric,
  oldestAge,
  visibleMessages,
} from "./metrics.ts";

interface Alert extends Condition {
  /** Also the anchor of its section in the runbook. */
  readonly name: string;
  readonly meaning: string;
}

const FIVE_MINUTES = 300;

const atLeast = (threshold: number, value: Metric, minutes: number): Condition => ({
  expression: "value",
  metrics: { value },
  threshold,
  evaluationPeriods: minutes,
});

/** Silence is the very thing that these alarms watch for. */
const absent = (value: Metric): Condition => ({
  ...atLeast(1, value, 5),
  comparisonOperator: "LessThanThreshold",
  treatMissingData: "breaching",
});

function deadLetters(context: Context, plan: ConsumerPlan): Alert {
  const metrics = Object.fromEntries([
    ...deadLetterQueuesOf(plan).map(({ queue, source }) => [`in_${source}_dlq`, visibleMessages(queue)]),
    ["collected", consumerMetric(context, plan, "DeadLetters")],
  ]);
  return {
    name: "dead-letters",
    meaning: "Messages have been given up on.",
    // FILL lets either place speak when the other is silent. It also shows a late minute as 0, hence 1 of 5.
    expression: Object.keys(metrics)
      .map((name) => `FILL(${name}, 0)`)
      .join(" + "),
    metrics,
    threshold: 1,
    evaluationPeriods: 5,
    datapointsToAlarm: 1,
  };
}

/** How long a job that fails every attempt waits in all, jitter aside. */
export function secondsInBackoff({ attempts, retryWaitSeconds: waits }: Settings): number {
  const each = Array.from({ length: attempts - 1 }, (_, index) => waits[index] ?? waits.at(-1) ?? 0);
  return each.reduce((sum, wait) => sum + wait, 0);
}

/** Old enough that neither scaling nor a full run of retries explains it. */
function worryingAge({ settings }: ConsumerPlan): number {
  const { attempts, timeoutSeconds, maxAgeSeconds } = settings;
  const schedule = secondsInBackoff(settings) + attempts * timeoutSeconds;
  return Math.ceil(Math.max(10 * maxAgeSeconds, 2 * schedule));
}

function* consumerAlerts(context: Context, plan: ConsumerPlan): Iterable<Alert> {
  const metric = (name: Parameters<typeof consumerMetric>[2], stat?: Metric["stat"]): Metric =>
    consumerMetric(context, plan, name, stat);
  const age = oldestAge(plan.queue);
  yield deadLetters(context, plan);
  yield {
    name: "old-messages",
    meaning: "Messages wait, and scaling has not helped.",
    ...atLeast(worryingAge(plan), age, 5),
  };
  yield {
    name: "backlog-near-expiry",
    meaning: "The oldest message has used half of the queue's retention.",
    ...atLeast(Math.floor(plan.queue.retentionSeconds / 2), age, 1),
  };
  yield {
    name: "failure-rate",
    meaning: "A tenth of attempts or more fail.",
    expression: "IF(failed >= 5, 100 * failed / (failed + completed), 0)",
    metrics: { failed: metric("Failed", "Sum"), completed: metric("Completed", "Sum") },
    threshold: 10,
    period: FIVE_MINUTES,
    evaluationPeriods: 1,
  };
  yield {
    name: "breaker-open",
    meaning: "A dependency is down, so work has stopped.",
    ...atLeast(1, metric("BreakerOpen"), 5),
    datapointsToAlarm: 3,
  };
  if (plan.lambda) {
    const errors = functionMetric(context, plan, "Errors", "Sum");
    yield {
      name: "lambda-errors",
      meaning: "Invocations crash or time out.",
      ...atLeast(1, errors, 5),
      datapointsToAlarm: 2,
    };
  }
  if (context.topology.app.supervisor === false) return;
  yield {
    name: "newer-version-waiting",
    meaning: "Events wait for a worker that knows their version.",
    ...atLeast(1, metric("NewerVersionWaiting"), 15),
  };
  if (plan.definition.perform) {
    yield {
      name: "held-jobs",
      meaning: "Outcomes are unknown and wait for a person.",
      ...atLeast(1, metric("HeldJobs"), 1),
    };
  }
  if (plan.definition.ordered) {
    yield {
      name: "paused-groups",
      meaning: "Groups wait behind an unresolved job.",
      ...atLeast(1, metric("PausedGroups"), 1),
    };
  }
}

function* appAlerts(context: Context, api?: LoadBalancer): Iterable<Alert> {
  if (context.topology.app.supervisor !== false) {
    yield {
      name: "supervisor-down",
      meaning: "The supervisor is not running, or cannot reach the database.",
      ...absent(appMetric(context, "SupervisorAlive")),
    };
    yield {
      name: "outbox-stuck",
      meaning: "Committed events are not being published.",
      ...atLeast(FIVE_MINUTES, appMetric(context, "OutboxAge"), 1),
    };
  }
  if (!api) return;
  const dimensions = { LoadBalancer: api.balancer.arnSuffix, TargetGroup: api.targets.arnSuffix };
  yield {
    name: "api-down",
    meaning: "No API task is healthy.",
    ...absent({
      namespace: "AWS/ApplicationELB",
      metricName: "HealthyHostCount",
      dimensions,
      stat: "Maximum",
    }),
  };
}

/** Returns the alarms' ARNs. */
export function createAlerts(context: Context, alertsArn: string, api?: LoadBalancer): string[] {
  const { prefix, consumers } = context.topology;
  const create = (id: string, subject: string, { name, meaning, ...condition }: Alert): string =>
    createAlarm(context, `${id}_${name}`, `${subject}-${name}`, {
      ...condition,
      alarmDescription: `${meaning} Runbook: ${literal(context.options.runbookUrl)}#${name}`,
      alarmActions: [alertsArn],
      okActions: [alertsArn],
    }).arn;
  return [
    ...[...appAlerts(context, api)].map((alert) => create("app", prefix, alert)),
    ...consumers.flatMap((plan) =>
      [...consumerAlerts(context, plan)].map((alert) =>
        create(consumerId(plan.name), `${prefix}-${plan.name}`, alert),
      ),
    ),
  ];
}
