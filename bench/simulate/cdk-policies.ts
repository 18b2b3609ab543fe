import type { Datapoints } from "./metric-math.ts";
import type { Policy } from "./policies.ts";

const COOLDOWN_SECONDS = 300;
const CPU_TARGET = 50;

const lastValues = (minutes: readonly Datapoints[], key: string, count: number): number[] =>
  minutes.slice(-count).flatMap((minute) => minute[key] ?? []);

/**
 * The defaults of QueueProcessingFargateService in AWS's CDK. It steps on the five-minute maximum of
 * visible messages: -1 at none, +1 from 100, +5 from 500. It also tracks 50% CPU.
 */
export const CDK_POLICIES: Policy[] = [
  {
    name: "steps",
    cooldownSeconds: COOLDOWN_SECONDS,
    decide(minutes) {
      const values = lastValues(minutes, "ApproximateNumberOfMessagesVisible.Maximum", 5);
      const visible = Math.max(...values);
      const change = visible >= 500 ? 5 : visible >= 100 ? 1 : visible === 0 ? -1 : 0;
      return change === 0 ? undefined : (tasks) => tasks + change;
    },
  },
  {
    // Target tracking scales out after 3 minutes above its target, and in after 15 below 90% of it.
    name: "cpu",
    cooldownSeconds: COOLDOWN_SECONDS,
    decide(minutes) {
      const cpu = lastValues(minutes, "CPUUtilization.Average", 15);
      const isHigh = cpu.length >= 3 && cpu.slice(-3).every((value) => value > CPU_TARGET);
      const isLow = cpu.length === 15 && cpu.every((value) => value < 0.9 * CPU_TARGET);
      return isHigh || isLow
        ? (tasks) => Math.max(1, Math.ceil((tasks * (cpu.at(-1) ?? 0)) / CPU_TARGET))
        : undefined;
    },
  },
];
