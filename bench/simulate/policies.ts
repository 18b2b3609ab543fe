import { Testing } from "cdktf";
import type { AppDefinition } from "../../services/app/app.ts";
import { OncewardStack, type StackOptions } from "../../stacks/index.ts";
import { type Datapoints, parseMetricMath } from "./metric-math.ts";

export interface Policy {
  readonly name: string;
  readonly cooldownSeconds: number;
  /** Given the minutes that CloudWatch has, keyed `Metric.Statistic`: the task count to ask for, if it fires. */
  decide(minutes: readonly Datapoints[]): ((tasks: number) => number) | undefined;
}

interface Alarm {
  alarm_name: string;
  alarm_actions: string[];
  threshold: number;
  evaluation_periods: number;
  metric_query: { id: string; expression?: string; metric?: { metric_name: string; stat: string } }[];
}

interface Steps {
  adjustment_type: string;
  cooldown: number;
  min_adjustment_magnitude?: number;
  step_adjustment: { metric_interval_lower_bound: string; scaling_adjustment: number }[];
}

/** CloudWatch looks a little further back than an alarm's window for datapoints to fill it with. */
const LOOK_BACK_MINUTES = 2;

function adjust(
  { adjustment_type: type, min_adjustment_magnitude: least = 1 }: Steps,
  by: number,
  tasks: number,
): number {
  if (type === "ExactCapacity") return by;
  if (type === "ChangeInCapacity") return tasks + by;
  return tasks + Math.sign(by) * Math.max(least, Math.trunc((tasks * Math.abs(by)) / 100));
}

function stepPolicy(name: string, alarm: Alarm, steps: Steps): Policy {
  const formula = parseMetricMath(alarm.metric_query.find((query) => query.expression)?.expression ?? "");
  const inputs = alarm.metric_query.flatMap(({ id, metric }) =>
    metric ? [{ id, key: `${metric.metric_name}.${metric.stat}` }] : [],
  );
  const valueAt = (minute: Datapoints): number[] => {
    const value = formula(Object.fromEntries(inputs.map(({ id, key }) => [id, minute[key]])));
    return value === undefined ? [] : [value - alarm.threshold];
  };
  return {
    name,
    cooldownSeconds: steps.cooldown,
    decide(minutes) {
      const periods = alarm.evaluation_periods;
      const breaches = minutes
        .slice(-(periods + LOOK_BACK_MINUTES))
        .flatMap(valueAt)
        .slice(-periods);
      if (breaches.length < periods || breaches.some((breach) => breach < 0)) return undefined;
      const step = steps.step_adjustment.findLast(
        (each) => Math.max(...breaches) >= Number(each.metric_interval_lower_bound),
      );
      return step && ((tasks) => adjust(steps, step.scaling_adjustment, tasks));
    },
  };
}

/** Synthesizes the app, and reads one consumer's alarms and step policies back from Terraform's JSON. */
export function synthesizedPolicies(app: AppDefinition, consumer: string, options: StackOptions): Policy[] {
  const stack = new OncewardStack(Testing.app(), app, { ...options, image: "unused" });
  const { resource } = JSON.parse(Testing.synth(stack));
  return Object.values<Alarm>(resource.aws_cloudwatch_metric_alarm).flatMap((alarm) => {
    const policy = resource.aws_appautoscaling_policy?.[alarm.alarm_actions[0]?.split(".")[1] ?? ""];
    if (!policy?.resource_id.includes(`.consumer_${consumer}_`)) return [];
    const name = alarm.alarm_name.slice(`${stack.node.id}-${consumer}-`.length);
    return [stepPolicy(name, alarm, policy.step_scaling_policy_configuration)];
  });
}
