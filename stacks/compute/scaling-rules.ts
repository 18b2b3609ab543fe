import type { AppautoscalingPolicyStepScalingPolicyConfiguration as Steps } from "@cdktf/provider-aws/lib/appautoscaling-policy/index.js";
import { usableSlots } from "../../services/app/shared-service.ts";
import type { ConsumerPlan } from "../../services/app/topology.ts";
import type { ServicePlan } from "./service-plan.ts";

// docs/reference/scaling.md explains these rules, and `npm run simulate` is how their numbers were chosen.

export interface ScalingRule {
  readonly name: string;
  readonly description: string;
  /** Metric math over the names in scaling.ts. */
  readonly value: string;
  readonly threshold: number;
  /** For how long the value must be at or above the threshold. */
  readonly minutes: number;
  /** Bounds are offsets from the threshold. */
  readonly steps: Steps;
}

/** Percent of a task's slots or CPU. Below QUIET, half the tasks would still not be BUSY. */
const BUSY = 80;
const QUIET = 40;
/** From this share of the rate limit on, more tasks would only wait for it. */
const NEAR_RATE_LIMIT = 0.8;

/** How much to grow, by how far the age plus the time to clear the backlog is past `maxAgeSeconds`. */
const GROWTH = [
  { fromSeconds: 0, percent: 50 },
  { fromSeconds: 60, percent: 200 },
  { fromSeconds: 480, percent: 500 },
  { fromSeconds: 1200, percent: 1900 },
];

/** Missing counts as 0. */
const or0 = (metric: string): string => `FILL(${metric}, 0)`;
const larger = (a: string, b: string): string => `IF(${a} > ${b}, ${a}, ${b})`;
const all = (...conditions: string[]): string =>
  conditions.map((condition) => `(${condition})`).join(" AND ");

const messages = `visible + ${or0("in_flight")}`;

function scaleOut({ settings, queue }: ConsumerPlan): ScalingRule {
  const { maxAgeSeconds, rateLimitPerSecond } = settings;
  const busy = `(${or0("utilization")} >= ${BUSY}) OR (${or0("cpu")} >= ${BUSY})`;
  // SQS leaves messages that were received three times out of the age, so workers report waits too.
  const age = larger(or0("age"), or0("first_wait"));
  const isNeeded = all(
    `${age} >= ${maxAgeSeconds}`,
    // A message in backoff is old, but not visible.
    "visible > 0",
    `${or0("breaker_open")} == 0`,
    // In a FIFO queue, messages also wait behind their own group while workers are idle.
    queue.fifo ? busy : `${busy} OR (${or0("first_wait")} >= ${maxAgeSeconds / 2})`,
    ...(Number.isFinite(rateLimitPerSecond)
      ? [`${or0("completed")} < ${Math.ceil(NEAR_RATE_LIMIT * rateLimitPerSecond * 60)}`]
      : []),
  );
  // Age grows a minute a minute however large the burst, so the backlog sizes the step.
  const backlogSeconds = `60 * visible / (${or0("completed")} + ${or0("in_flight")} + 1)`;
  return {
    name: "scale-out",
    description: `The oldest message has waited ${maxAgeSeconds} s, and more tasks would help.`,
    value: `IF(${isNeeded}, ${age} + ${backlogSeconds}, 0)`,
    threshold: maxAgeSeconds,
    minutes: 1,
    steps: {
      adjustmentType: "PercentChangeInCapacity",
      minAdjustmentMagnitude: 1,
      cooldown: 240,
      stepAdjustment: GROWTH.map(({ fromSeconds, percent }, index) => ({
        metricIntervalLowerBound: `${fromSeconds}`,
        metricIntervalUpperBound: GROWTH[index + 1]?.fromSeconds.toString(),
        scalingAdjustment: percent,
      })),
    },
  };
}

const oneStep = (adjustmentType: string, scalingAdjustment: number, cooldown: number): Steps => ({
  adjustmentType,
  cooldown,
  stepAdjustment: [{ metricIntervalLowerBound: "0", scalingAdjustment }],
});

const halveWhen = (spare: string): ScalingRule => ({
  name: "scale-in",
  description: "Half the tasks could do the work that is visible and in flight.",
  value: `IF(${spare}, 1, 0)`,
  threshold: 1,
  minutes: 10,
  // The cooldown outlasts the metrics' delay, so each step is judged on what the last one left.
  steps: oneStep("PercentChangeInCapacity", -50, 360),
});

function scaleIn(plan: ConsumerPlan): ScalingRule {
  const { maxAgeSeconds, minTasks } = plan.settings;
  const spare = all(
    // Only `sleep` may stop the last task.
    `${or0("tasks")} > ${Math.max(1, minTasks)}`,
    `${or0("utilization")} < ${Math.ceil(QUIET * usableSlots(plan))}`,
    `${or0("cpu")} < ${QUIET}`,
    `${or0("first_wait")} < ${maxAgeSeconds / 4}`,
    `(visible == 0) OR (${or0("age")} < ${maxAgeSeconds / 2}) OR (${or0("completed")} > visible)`,
  );
  return halveWhen(spare);
}

const wake: ScalingRule = {
  name: "wake",
  description: "There is a message and no task.",
  value: `IF(${all(`${messages} > 0`, `${or0("tasks")} == 0`)}, 1, 0)`,
  threshold: 1,
  minutes: 1,
  steps: oneStep("ChangeInCapacity", 1, 360),
};

const sleep: ScalingRule = {
  name: "sleep",
  description: "Nothing is visible, in flight or being completed.",
  value: `IF(${messages} + ${or0("completed")} == 0, 1, 0)`,
  threshold: 1,
  minutes: 15,
  steps: oneStep("ExactCapacity", 0, 60),
};

/**
 * Metrics arrive late, each by its own delay, and FILL would show a late one as 0. So every rule
 * skips a minute until SQS has reported it, and ECS too if workers have. Judging the same minutes
 * by conditions that exclude each other, no two rules can pull opposite ways.
 */
const MINUTE_IS_COMPLETE = all("visible >= 0", `(${or0("tasks")} > 0) OR (FILL(utilization, -1) < 0)`);

const onceComplete = (rule: ScalingRule, isComplete: string = MINUTE_IS_COMPLETE): ScalingRule => ({
  ...rule,
  value: `IF(${isComplete}, ${rule.value})`,
});

/** On a shared service, each consumer asks for tasks as it would alone. */
export const sharedScaleOut = (plan: ConsumerPlan): ScalingRule => onceComplete(scaleOut(plan));

/** Its metrics are those of the worst consumer, so it cannot hold while any of them scales out. */
export function sharedScaleIn({ consumers, minTasks }: ServicePlan): ScalingRule {
  const maxAgeSeconds = Math.min(...consumers.map(({ settings }) => settings.maxAgeSeconds));
  const spare = all(
    `tasks > ${minTasks}`,
    `utilization < ${QUIET}`,
    `${or0("cpu")} < ${QUIET}`,
    `${or0("first_wait")} < ${maxAgeSeconds / 4}`,
    `${or0("breaker_open")} == 0`,
  );
  return onceComplete(halveWhen(spare), all("tasks > 0", "FILL(utilization, -1) >= 0"));
}

export function scalingRules(plan: ConsumerPlan): ScalingRule[] {
  const { minTasks, maxTasks } = plan.settings;
  return [
    ...(maxTasks > Math.max(1, minTasks) ? [scaleOut(plan), scaleIn(plan)] : []),
    ...(minTasks === 0 ? [wake, sleep] : []),
  ].map((rule) => onceComplete(rule));
}
