import { AppautoscalingPolicy } from "@cdktf/provider-aws/lib/appautoscaling-policy/index.js";
import { AppautoscalingTarget } from "@cdktf/provider-aws/lib/appautoscaling-target/index.js";
import type { ConsumerPlan } from "../services/app/topology.ts";
import { type Context, consumerId } from "./context.ts";
import {
  consumerMetric,
  createAlarm,
  messagesInFlight,
  oldestAge,
  runningTasks,
  serviceCpu,
  visibleMessages,
} from "./metrics.ts";
import { scalingRules } from "./scaling-rules.ts";

/** Each rule becomes an alarm and the step policy that it fires. */
export function createScaling(context: Context, plan: ConsumerPlan, serviceName: string): void {
  const { scope, topology } = context;
  const id = consumerId(plan.name);
  const target = new AppautoscalingTarget(scope, `${id}_capacity`, {
    serviceNamespace: "ecs",
    scalableDimension: "ecs:service:DesiredCount",
    resourceId: `service/${topology.prefix}/${serviceName}`,
    minCapacity: plan.settings.minTasks,
    maxCapacity: plan.settings.maxTasks,
  });
  const metrics = {
    age: oldestAge(plan.queue),
    visible: visibleMessages(plan.queue),
    in_flight: messagesInFlight(plan.queue),
    cpu: serviceCpu(context, plan),
    tasks: runningTasks(context, plan),
    utilization: consumerMetric(context, plan, "Utilization", "Average"),
    first_wait: consumerMetric(context, plan, "FirstReceiveWait"),
    breaker_open: consumerMetric(context, plan, "BreakerOpen"),
    completed: consumerMetric(context, plan, "Completed", "Sum"),
  };
  for (const rule of scalingRules(plan)) {
    const name = `${topology.prefix}-${plan.name}-${rule.name}`;
    const policy = new AppautoscalingPolicy(scope, `${id}_${rule.name}_policy`, {
      name,
      policyType: "StepScaling",
      serviceNamespace: target.serviceNamespace,
      scalableDimension: target.scalableDimension,
      resourceId: target.resourceId,
      stepScalingPolicyConfiguration: { ...rule.steps, metricAggregationType: "Maximum" },
    });
    createAlarm(context, `${id}_${rule.name}`, name, {
      alarmDescription: `Scaling, not an alert. ${rule.description}`,
      expression: rule.value,
      metrics,
      threshold: rule.threshold,
      evaluationPeriods: rule.minutes,
      alarmActions: [policy.arn],
    });
  }
}
