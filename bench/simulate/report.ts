import type { Comparison } from "./scenarios.ts";
import type { Result } from "./simulation.ts";

export const faultsOf = ({ flaps, stranded, scaleOutsInOutage }: Result): string[] => [
  ...(flaps > 0 ? [`flaps ${flaps}×`] : []),
  ...(stranded > 0 ? [`leaves ${stranded} waiting`] : []),
  ...(scaleOutsInOutage > 0 ? ["scales out for the outage"] : []),
];

const minutes = (seconds: number): string => (seconds / 60).toFixed(1);

/** A Markdown table. */
export function report(comparisons: Comparison[]): string {
  const rows = comparisons.map(({ name, onceward, cdk }) => {
    const both = (show: (result: Result) => string | number): string => `${show(onceward)} / ${show(cdk)}`;
    return [
      name,
      `${onceward.limit.name}: ${Number(onceward.limit.rate.toPrecision(3))}/s`,
      both(({ peakAgeSeconds }) => minutes(peakAgeSeconds)),
      both(({ drainSeconds }) => minutes(drainSeconds)),
      both(({ peakTasks }) => peakTasks),
      both(({ taskHours }) => taskHours.toFixed(1)),
      both((result) => faultsOf(result).join(", ") || "none"),
    ];
  });
  const header = [
    "Onceward / CDK",
    "Limit",
    "Peak age, min",
    "Drained in, min",
    "Peak tasks",
    "Task-hours",
    "Faults",
  ];
  const widths = header.map((title, column) =>
    Math.max(title.length, ...rows.map((cells) => cells[column]?.length ?? 0)),
  );
  return [header, widths.map((width) => "-".repeat(width)), ...rows]
    .map((cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(" | ")} |`)
    .join("\n");
}
