import type { CloudwatchMetricAlarmConfig } from "@cdktf/provider-aws/lib/cloudwatch-metric-alarm/index.js";
import type { ITerraformDependable } from "cdktf";
import { METRIC_NAMESPACE } from "../../services/app/metrics.ts";
import { worryingAge } from "../../services/app/settings.ts";
import { type ConsumerPlan, deadLetterQueuesOf } from "../../services/app/topology.ts";
import { hasCompute, hasProcessMetrics, isSmall } from "../options.ts";
import { consumerId, type Stage } from "../stage.ts";
import { type Infrastructure, infrastructureAlerts } from "./infrastructure-alarms.ts";
import {
  type Alert,
  absent,
  appMetric,
  atLeast,
  consumerMetric,
  functionMetric,
  type Metric,
  oldestAge,
  planAlarm,
  visibleMessages,
} from "./metrics.ts";

const FIVE_MINUTES = 300;

function deadLetters(metrics: Record<string, Metric>): Alert {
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

function* consumerAlerts(stage: Stage, plan: ConsumerPlan): Iterable<Alert> {
  const metric = (name: Parameters<typeof consumerMetric>[2], stat?: Metric["stat"]): Metric =>
    consumerMetric(stage, plan, name, stat);
  const age = oldestAge(plan.queue);
  const inDlqs = Object.fromEntries(
    deadLetterQueuesOf(plan).map(({ queue, source }) => [`in_${source}_dlq`, visibleMessages(queue)]),
  );
  const collected = { collected: metric("DeadLetters") };
  // A small stage's count is the whole app's, and must not raise every consumer's alarm. Without
  // the processes' metrics, the DLQs are all that can be watched.
  const areApart = isSmall(stage.options) || !hasProcessMetrics(stage.options);
  const places = areApart ? [inDlqs, collected] : [{ ...inDlqs, ...collected }];
  yield* places.filter((metrics) => Object.keys(metrics).length > 0).map(deadLetters);
  yield {
    name: "old-messages",
    meaning: "Messages wait, and scaling has not helped.",
    ...atLeast(worryingAge(plan.settings), age, 5),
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
  // A function of the team's own has a name that is not known here.
  if (plan.lambda && hasCompute(stage.options)) {
    const errors = functionMetric(stage, plan, "Errors", "Sum");
    yield {
      name: "lambda-errors",
      meaning: "Invocations crash or time out.",
      ...atLeast(1, errors, 5),
      datapointsToAlarm: 2,
    };
  }
  if (stage.topology.app.supervisor === false) return;
  yield {
    name: "stalled",
    meaning: "Work that is owed is old, not moving or growing.",
    ...atLeast(1, metric("Stalled"), 5),
  };
  yield {
    name: "newer-version-waiting",
    meaning: "Events wait for a worker that knows their version.",
    ...atLeast(1, metric("NewerVersionWaiting"), 15),
  };
  // Only the app's own events are known to be owed.
  if (plan.definition.events.some((event) => !event.external)) {
    yield {
      name: "lost-events",
      meaning: "Events reached no queue, and sending them again has not helped.",
      ...atLeast(1, metric("LostEvents"), 15),
    };
  }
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

function* appAlerts(stage: Stage, { balancers, supervisor, api }: Watched): Iterable<Alert> {
  // An alarm on silence is made after its service, or it would fire during the first deploy.
  if (stage.topology.app.supervisor !== false) {
    yield {
      name: "supervisor-down",
      meaning: "The supervisor is not running, or cannot reach the database.",
      ...absent(appMetric(stage, "SupervisorAlive")),
      dependsOn: supervisor && [supervisor],
    };
    yield {
      name: "outbox-stuck",
      meaning: "Committed events are not being published.",
      ...atLeast(FIVE_MINUTES, appMetric(stage, "OutboxAge"), 1),
    };
  }
  for (const { balancer, targets, alarmPrefix } of balancers) {
    const dimensions = { LoadBalancer: balancer.arnSuffix, TargetGroup: targets.arnSuffix };
    yield {
      name: `${alarmPrefix}-down`,
      section: "api-down",
      meaning: "No API task is healthy.",
      ...absent({
        namespace: "AWS/ApplicationELB",
        metricName: "HealthyHostCount",
        dimensions,
        stat: "Maximum",
      }),
      dependsOn: api && [api],
    };
  }
}

export interface Watched extends Infrastructure {
  /** The services that run them. */
  readonly supervisor?: ITerraformDependable;
  readonly api?: ITerraformDependable;
}

const isOfWholeApp = ({ metrics }: Alert): boolean =>
  Object.values(metrics).every(({ dimensions }) => Object.keys(dimensions).join() === "App");

const needsProcessMetrics = ({ metrics }: Alert): boolean =>
  Object.values(metrics).some(({ namespace }) => namespace === METRIC_NAMESPACE);

export interface AlarmsPlan {
  readonly alarms: readonly { id: string; attributes: CloudwatchMetricAlarmConfig }[];
  /** The kinds of alarm whose metrics would never come, so that they would never fire, or never stop. */
  readonly leftOut: readonly string[];
}

export function planAlarms(
  stage: Stage,
  alertsArn: string,
  watched: Watched = { balancers: [] },
): AlarmsPlan {
  const { prefix, consumers } = stage.topology;
  const runbook = stage.options.runbookUrl;
  const placed = (id: string, subject: string, page: string) => (alert: Alert) => {
    const { name, meaning, section = name, ...condition } = alert;
    const attributes = planAlarm(`${subject}-${name}`, {
      ...condition,
      alarmDescription: `${meaning} Runbook: ${page}#${section}`,
      alarmActions: [alertsArn],
      okActions: [alertsArn],
    });
    return { alert, id: `${id}_${name}`, attributes };
  };
  const byConsumer = consumers.map((plan) => ({ plan, alerts: [...consumerAlerts(stage, plan)] }));
  const totals = new Map(
    byConsumer.flatMap(({ alerts }) => alerts.filter(isOfWholeApp)).map((alert) => [alert.name, alert]),
  );
  const besideRunbook = runbook.replace(/\brunbook(?=(\.\w+|\/)?$)/, "infrastructure-alarms");
  const all = [
    ...[...appAlerts(stage, watched), ...totals.values()].map(placed("app", prefix, runbook)),
    ...[...infrastructureAlerts(stage, watched)].map(placed("app", prefix, besideRunbook)),
    ...byConsumer.flatMap(({ plan, alerts }) =>
      alerts
        .filter((alert) => !isOfWholeApp(alert))
        .map(placed(consumerId(plan.name), `${prefix}-${plan.name}`, runbook)),
    ),
  ];
  const unfed = hasProcessMetrics(stage.options) ? [] : all.filter(({ alert }) => needsProcessMetrics(alert));
  return {
    alarms: all.filter((each) => !unfed.includes(each)),
    leftOut: [...new Set(unfed.map(({ alert }) => alert.name))],
  };
}
