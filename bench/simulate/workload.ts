import type { ConsumerPlan } from "../../services/app/topology.ts";

/** Times are in seconds from the start. */
export interface Workload {
  readonly seconds: number;
  /** Messages a second. */
  arrivals(second: number): number;
  /** How long a job holds one of a worker's `concurrency` slots. */
  readonly jobSeconds: number;
  /** For an ordered consumer: how many groups have messages at once. */
  readonly groups?: number;
  /** The provider's calls hang, until the breaker opens. */
  readonly outage?: { readonly from: number; readonly to: number };
  /** This often a message fails every attempt. In a FIFO queue its group waits behind it meanwhile. */
  readonly poisonEverySeconds?: number;
}

/** What AWS does not promise, and nobody has measured for Onceward. */
export interface Assumptions {
  /** From the end of a minute until alarms see it. */
  readonly metricDelaySeconds: number;
  /** From a scaling action until the new task polls. */
  readonly taskStartSeconds: number;
  /** Jobs a second that the database can commit. */
  readonly databaseRate: number;
  /** A job's CPU time on a whole core. */
  readonly jobCpuMs: number;
}

export const ASSUMPTIONS: Assumptions = {
  metricDelaySeconds: 120,
  taskStartSeconds: 60,
  databaseRate: 1000,
  jobCpuMs: 2,
};

export const cpuRate = ({ settings }: ConsumerPlan, { jobCpuMs }: Assumptions): number =>
  (settings.cpu / 1024) * (1000 / jobCpuMs);

/** Jobs a second that each limit allows with this many tasks. The lowest is the throughput. */
export function limitsOf(
  plan: ConsumerPlan,
  workload: Workload,
  assumptions: Assumptions,
  tasks: number,
): Record<string, number> {
  const { settings, definition, queue } = plan;
  const { jobSeconds, groups = Number.POSITIVE_INFINITY } = workload;
  // `handle` holds a connection for the whole job, and one connection is kept for bookkeeping.
  const connections = definition.handle ? tasks * (settings.poolSize - 1) : Number.POSITIVE_INFINITY;
  return {
    tasks: tasks * Math.min(settings.concurrency / jobSeconds, cpuRate(plan, assumptions)),
    groups: queue.fifo ? groups / jobSeconds : Number.POSITIVE_INFINITY,
    "rate limit": settings.rateLimitPerSecond,
    "database pool": connections / jobSeconds,
    database: assumptions.databaseRate,
  };
}
