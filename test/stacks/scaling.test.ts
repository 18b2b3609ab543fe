import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseMetricMath } from "../../bench/simulate/metric-math.ts";
import { synthesizedPolicies } from "../../bench/simulate/policies.ts";
import { faultsOf } from "../../bench/simulate/report.ts";
import { burst, compare, SCENARIOS } from "../../bench/simulate/scenarios.ts";
import { simulate } from "../../bench/simulate/simulation.ts";
import { ASSUMPTIONS } from "../../bench/simulate/workload.ts";
import { planApp } from "../../services/app/topology.ts";
import { event, shop } from "./template.ts";

const KEYS = {
  age: "ApproximateAgeOfOldestMessage.Maximum",
  visible: "ApproximateNumberOfMessagesVisible.Maximum",
  inFlight: "ApproximateNumberOfMessagesNotVisible.Maximum",
  tasks: "CPUUtilization.SampleCount",
  cpu: "CPUUtilization.Average",
  utilization: "Utilization.Average",
  firstWait: "FirstReceiveWait.Maximum",
  breakerOpen: "BreakerOpen.Maximum",
  completed: "Completed.Sum",
};
type Minute = Partial<Record<keyof typeof KEYS, number>>;

function consumerWith(settings: object) {
  const app = shop(settings);
  const policies = synthesizedPolicies(app, "ship", { databaseInstanceClass: "db.r7g.xlarge" });
  const firing = (minutes: Minute[]) => {
    const datapoints = minutes.map((minute) =>
      Object.fromEntries(Object.entries(minute).map(([name, value]) => [KEYS[name as keyof Minute], value])),
    );
    return policies.filter((policy) => policy.decide(datapoints)).map(({ name }) => name);
  };
  return { plan: planApp(app, "dev").consumers[0], policies, firing };
}

const standard = consumerWith({ minTasks: 0, maxTasks: 20, rateLimitPerSecond: 1000 });
const fifo = consumerWith({ minTasks: 0, ordered: true, events: [event({ orderBy: () => "group" })] });
const idle: Minute = {
  visible: 0,
  inFlight: 0,
  tasks: 1,
  cpu: 1,
  utilization: 0,
  firstWait: 0,
  breakerOpen: 0,
  completed: 0,
};
const swamped: Minute = {
  ...idle,
  age: 60,
  visible: 500,
  inFlight: 10,
  utilization: 100,
  firstWait: 58,
  completed: 1000,
};

test.each<[string, Minute, string[]]>([
  ["an old backlog and busy workers", swamped, ["scale-out"]],
  ["a backlog younger than maxAgeSeconds", { ...swamped, age: 59 }, []],
  [
    "a backlog whose age SQS hides after three receives",
    { ...swamped, age: undefined, firstWait: 90 },
    ["scale-out"],
  ],
  [
    "an old message in backoff among new ones",
    { ...idle, age: 150, visible: 2, inFlight: 3, utilization: 20 },
    [],
  ],
  ["an outage", { ...swamped, breakerOpen: 1 }, []],
  ["a paused consumer", { ...idle, age: 900, visible: 500 }, []],
  ["a worker that waits for its secret", { age: 900, visible: 500, inFlight: 0, tasks: 1, cpu: 1 }, []],
  ["workers at the rate limit", { ...swamped, completed: 59_000 }, []],
  ["spare tasks", { ...idle, tasks: 4, utilization: 10, inFlight: 4, completed: 500 }, ["scale-in"]],
  [
    "tasks with free slots but no free CPU",
    { ...idle, tasks: 4, utilization: 10, cpu: 60, completed: 500 },
    [],
  ],
  ["nothing visible and one message in flight", { ...idle, inFlight: 1, age: 900, utilization: 10 }, []],
  ["one message at zero tasks", { visible: 1, inFlight: 0, age: 5 }, ["wake"]],
  [
    "a message, a worker that reports, and ECS's metrics late",
    { ...idle, visible: 1, tasks: undefined, cpu: undefined },
    [],
  ],
  ["an empty queue", idle, ["sleep"]],
  ["no word from SQS", { ...idle, visible: undefined, inFlight: undefined, tasks: 3 }, []],
])("twenty minutes of %s", (_, minute, expected) => {
  expect(standard.firing(Array(20).fill(minute))).toEqual(expected);
});

test("a FIFO backlog scales out only while there are groups enough to keep workers busy", () => {
  expect(fifo.firing([swamped])).toEqual(["scale-out"]);
  expect(fifo.firing([{ ...swamped, utilization: 30 }])).toEqual([]);
});

test("a minute that SQS has yet to report does not hide the one before", () => {
  expect(standard.firing([swamped, { tasks: 1, utilization: 100 }])).toEqual(["scale-out"]);
});

test("no run of metrics, gaps included, scales out and in at once", async () => {
  const value = fc.constantFrom(undefined, 0, 0, 0, 1, 2, 14, 30, 60, 100, 5000);
  const minute = fc.record(Object.fromEntries(Object.keys(KEYS).map((name) => [name, value])));
  const stretches = fc.array(fc.tuple(minute, fc.constantFrom(1, 1, 2, 16)), { minLength: 1, maxLength: 4 });
  const fired = new Set<string>();
  await fc.assert(
    fc.property(stretches, fc.constantFrom(standard, fifo), (runs, { firing }) => {
      const names = firing(runs.flatMap(([each, times]) => Array(times).fill(each)));
      for (const name of names) fired.add(name);
      return !(
        names.some((name) => ["scale-out", "wake"].includes(name)) &&
        names.some((name) => ["scale-in", "sleep"].includes(name))
      );
    }),
    { seed: 1, numRuns: 2000 },
  );
  expect(fired.size, "the runs reach every rule").toBe(4);
});

test("metric math treats missing data as CloudWatch's guide shows", () => {
  const minutes = [
    [1, 30, 0],
    [1, undefined, 0],
    [0, 0, 20],
    [0, 0, undefined],
    [undefined, 30, 20],
  ];
  const over = (expression: string) => minutes.map(([a, b, c]) => parseMetricMath(expression)({ a, b, c }));
  expect(over("IF(a, b, c)")).toEqual([30, 0, 20, undefined, undefined]);
  expect(over("IF(a >= 0 AND b > 0, 1 + 2 * 3)")).toEqual([7, undefined, undefined, undefined, undefined]);
  expect(over("FILL(b, -1) + a")).toEqual([31, 0, 0, 0, 30]);
  expect(() => parseMetricMath("RATE(a)")).toThrow("does not know RATE");
});

describe("in simulation", () => {
  const results = SCENARIOS.map((scenario) => compare(scenario, ASSUMPTIONS));

  test.each(results)("$name: no flapping, no stranded message, no scaling for an outage", ({ onceward }) => {
    expect(faultsOf(onceward)).toEqual([]);
    const count = (field: "arrived" | "completed") =>
      onceward.seconds.reduce((sum, second) => sum + second[field], 0);
    expect(count("completed") + (onceward.seconds.at(-1)?.inFlight ?? 0)).toBe(count("arrived"));
  });

  test("three FIFO groups mean three jobs at once, whatever the maximum", () => {
    const { limit, peakTasks, seconds } =
      results.find(({ name }) => name.includes("three FIFO"))?.onceward ?? {};
    expect([limit, peakTasks]).toEqual([{ name: "groups", rate: 6 }, 1]);
    expect(Math.max(...(seconds ?? []).map(({ utilization }) => utilization))).toBe(30);
  });

  test("each fault is found where there is one", () => {
    expect(results.flatMap(({ cdk }) => faultsOf(cdk)).join()).toMatch(/flaps.*scales out for the outage/);
    const withoutWake = standard.policies.filter(({ name }) => name !== "wake");
    expect(faultsOf(simulate(standard.plan, withoutWake, SCENARIOS[0].workload, ASSUMPTIONS))).toEqual([
      "leaves 1 waiting",
    ]);
  });

  test("no steady load flaps after a burst, whether slots, connections or CPU are short", async () => {
    const workloads = fc.record({
      rate: fc.integer({ min: 1, max: 60 }),
      jobSeconds: fc.constantFrom(0.05, 0.5, 1),
      jobCpuMs: fc.constantFrom(2, 20),
      metricDelaySeconds: fc.constantFrom(60, 120, 180),
    });
    await fc.assert(
      fc.property(workloads, ({ rate, jobSeconds, ...assumed }) => {
        const workload = { seconds: 7200, jobSeconds, arrivals: burst(rate, 3, 5) };
        expect(
          simulate(standard.plan, standard.policies, workload, { ...ASSUMPTIONS, ...assumed }).flaps,
        ).toBe(0);
      }),
      { seed: 1, numRuns: 40 },
    );
  });
});
