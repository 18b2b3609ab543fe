import type { AppautoscalingPolicyStepScalingPolicyConfiguration as Steps } from "@cdktf/provider-aws/lib/appautoscaling-policy/index.js";
import type { ConsumerPlan } from "../services/app/topology.ts";

// docs/scaling.md explains these rules, and `npm run simulate` is how their numbers were chosen.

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

/** Missing counts as 0. */
const or0 = (metric: string): string => `FILL(${metric}, 0)`;
const larger = (a: string, b: string): string => `IF(${a} > ${b}, ${a}, ${b})`;
const all = (...conditions: string[]): string =>
  conditions.map((condition) => `(${condition})`).join(" AND ");

const load = larger(or0("utilization"), or0("cpu"));
const messages = `visible + ${or0("in_flight")}`;

function scaleOut({ settings, queue }: ConsumerPlan): ScalingRule {
  const { maxAgeSeconds, rateLimitPerSecond } = settings;
  const busy = `${load} >= ${BUSY}`;
  const moreTasksWouldHelp = all(
    // A message in backoff is old, but not visible.
    "visible > 0",
    `${or0("breaker_open")} == 0`,
    // In a FIFO queue, messages also wait behind their own group while workers are idle.
    queue.fifo ? busy : `(${busy}) OR (${or0("first_wait")} >= ${maxAgeSeconds / 2})`,
    ...(Number.isFinite(rateLimitPerSecond)
      ? [`${or0("completed")} < ${Math.ceil(NEAR_RATE_LIMIT * rateLimitPerSecond * 60)}`]
      : []),
  );
  return {
    name: "scale-out",
    description: `The oldest message has waited ${maxAgeSeconds} s, and more tasks would help.`,
    // SQS leaves messages that were received three times out of the age, so workers report waits too.
    value: `IF(${moreTasksWouldHelp}, ${larger(or0("age"), or0("first_wait"))}, 0)`,
    threshold: maxAgeSeconds,
    minutes: 1,
    steps: {
      adjustmentType: "PercentChangeInCapacity",
      minAdjustmentMagnitude: 1,
      cooldown: 120,
      stepAdjustment: [
        {
          metricIntervalLowerBound: "0",
          metricIntervalUpperBound: `${maxAgeSeconds}`,
          scalingAdjustment: 100,
        },
        { metricIntervalLowerBound: `${maxAgeSeconds}`, scalingAdjustment: 200 },
      ],
    },
  };
}

const oneStep = (adjustmentType: string, scalingAdjustment: number, cooldown: number): Steps => ({
  adjustmentType,
  cooldown,
  stepAdjustment: [{ metricIntervalLowerBound: "0", scalingAdjustment }],
});

function scaleIn({ settings: { maxAgeSeconds, minTasks } }: ConsumerPlan): ScalingRule {
  const spare = all(
    // Only `sleep` may stop the last task.
    `${or0("tasks")} > ${Math.max(1, minTasks)}`,
    `${load} < ${QUIET}`,
    `${or0("first_wait")} < ${maxAgeSeconds / 4}`,
    `(visible == 0) OR (${or0("age")} < ${maxAgeSeconds / 2}) OR (${or0("completed")} > visible)`,
  );
  return {
    name: "scale-in",
    description: "Half the tasks could do the work that is visible and in flight.",
    value: `IF(${spare}, 1, 0)`,
    threshold: 1,
    minutes: 10,
    // The cooldown outlasts the metrics' delay, so each step is judged on what the last one left.
    steps: oneStep("PercentChangeInCapacity", -50, 360),
  };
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

export function scalingRules(plan: ConsumerPlan): ScalingRule[] {
  const { minTasks, maxTasks } = plan.settings;
  return [
    ...(maxTasks > Math.max(1, minTasks) ? [scaleOut(plan), scaleIn(plan)] : []),
    ...(minTasks === 0 ? [wake, sleep] : []),
  ].map((rule) => ({ ...rule, value: `IF(${MINUTE_IS_COMPLETE}, ${rule.value})` }));
}
