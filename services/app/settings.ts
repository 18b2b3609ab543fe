/** What one tenant may have of a consumer, across all workers. */
export interface TenantLimits {
  /** Jobs at once. */
  concurrency: number;
  /** Attempts started a second. */
  rateLimitPerSecond: number;
  /** How long a job waits for a tenant that is down, before it is given up or becomes a dead letter. */
  maxDownSeconds: number;
}

/** What a consumer can tune. docs/reference/definitions.md gives the reason for each default. */
export interface Settings {
  /** Failures of its own that a job may have before it is a dead letter. */
  attempts: number;
  /** The wait after each failure. The last one repeats. */
  retryWaitSeconds: readonly number[];
  /** Jobs at once in one worker. */
  concurrency: number;
  /** The deadline for one run of a handler. */
  timeoutSeconds: number;
  /** How soon a dead worker's job is taken up. A live worker renews its lease. */
  leaseSeconds: number;
  /** The most events given to one `handleBatch` call. */
  batchSize: number;
  /** Under load, so many runs of `handle` or `record` share one commit. */
  jobsPerTransaction?: number;
  /** Jobs started a second, across all workers. */
  rateLimitPerSecond: number;
  /** For events that have a `tenant`. With false, the consumer takes no notice of tenants. */
  perTenant?: Partial<TenantLimits> | false;
  /** How long a lost call may still be on its way. Until then, "not_happened" is not believed. */
  settleSeconds: number;
  /** How long `reconcile` may answer "cannot_tell" before `whenUnknown` applies. */
  reconcileWindowSeconds: number;
  /** How long a finished job's key is kept. Older events become dead letters. */
  keyRetentionDays: number;
  /** How soon a dead worker's message returns. A live worker extends it. */
  visibilitySeconds: number;
  pollSeconds: number;
  /** How long started jobs may go on after SIGTERM. */
  drainSeconds: number;
  /** Database connections in one worker. */
  poolSize: number;
  queueRetentionDays: number;
  dlqRetentionDays: number;
  /** The age of the oldest message at which the service scales out. */
  maxAgeSeconds: number;
  minTasks: number;
  maxTasks: number;
  /** Fargate CPU units. */
  cpu: number;
  memoryMiB: number;
  spot: boolean;
  stopTimeoutSeconds: number;
}

export const DEFAULT_SETTINGS: Settings = {
  attempts: 3,
  retryWaitSeconds: [10, 40, 120],
  concurrency: 10,
  timeoutSeconds: 30,
  leaseSeconds: 60,
  batchSize: 100,
  jobsPerTransaction: 1,
  rateLimitPerSecond: Number.POSITIVE_INFINITY,
  settleSeconds: 30,
  reconcileWindowSeconds: 900,
  keyRetentionDays: Number.POSITIVE_INFINITY,
  visibilitySeconds: 30,
  pollSeconds: 20,
  drainSeconds: 40,
  poolSize: 5,
  queueRetentionDays: 4,
  dlqRetentionDays: 14,
  maxAgeSeconds: 60,
  minTasks: 1,
  maxTasks: 5,
  cpu: 256,
  memoryMiB: 512,
  spot: false,
  stopTimeoutSeconds: 60,
};

/** As many as a queue's redrive policy can allow for. */
export const MOST_ATTEMPTS = 993;

/** What a worker needs after its drain to flush deletes and close. ECS's `stopTimeout` must cover both. */
export const STOP_FLUSH_SECONDS = 10;

export interface Rule {
  accepts(value: unknown): boolean;
  wanted: string;
}

export const whole = (min: number, max: number): Rule => ({
  accepts: (value) => Number.isInteger(value) && between(min, max).accepts(value),
  wanted: `a whole number from ${min} to ${max}`,
});

export const between = (min: number, max: number): Rule => ({
  accepts: (value) => typeof value === "number" && value >= min && value <= max,
  wanted: max === Number.POSITIVE_INFINITY ? `a number of ${min} or more` : `a number from ${min} to ${max}`,
});

const DAY = 86_400;
const ONE_MINUTE_IN_DAYS = 0.0007;
const retryWait = between(0, 30 * DAY);

export const TENANT_RULES: Record<keyof TenantLimits, Rule> = {
  concurrency: whole(1, 10_000),
  rateLimitPerSecond: between(0.001, Number.POSITIVE_INFINITY),
  maxDownSeconds: between(1, 366 * DAY),
};

const RULES: Record<keyof Settings, Rule> = {
  attempts: whole(1, MOST_ATTEMPTS),
  retryWaitSeconds: {
    accepts: (value) => Array.isArray(value) && value.length > 0 && value.every(retryWait.accepts),
    wanted: `a list such as [10, 40, 120], each ${retryWait.wanted}`,
  },
  concurrency: whole(1, 1000),
  // SQS ends any hold 12 hours after the receive.
  timeoutSeconds: between(0.1, 36_000),
  leaseSeconds: between(1, DAY),
  batchSize: whole(1, 1000),
  jobsPerTransaction: whole(1, 100),
  rateLimitPerSecond: between(0.01, Number.POSITIVE_INFINITY),
  perTenant: {
    accepts: (value) =>
      value === false || (typeof value === "object" && value !== null && !Array.isArray(value)),
    wanted: "limits such as { concurrency: 5 }, or false",
  },
  settleSeconds: between(0, DAY),
  reconcileWindowSeconds: between(0, 30 * DAY),
  keyRetentionDays: between(1, Number.POSITIVE_INFINITY),
  visibilitySeconds: whole(1, 3600),
  pollSeconds: whole(1, 20),
  drainSeconds: between(0, 3600),
  // One connection stays free for bookkeeping while handlers hold the rest.
  poolSize: whole(2, 1000),
  queueRetentionDays: between(ONE_MINUTE_IN_DAYS, 14),
  dlqRetentionDays: between(ONE_MINUTE_IN_DAYS, 14),
  maxAgeSeconds: whole(10, DAY),
  minTasks: whole(0, 5000),
  maxTasks: whole(1, 5000),
  cpu: whole(256, 16_384),
  memoryMiB: whole(128, 122_880),
  spot: { accepts: (value) => typeof value === "boolean", wanted: "true or false" },
  stopTimeoutSeconds: whole(2, 120),
};

export const SETTING_NAMES = Object.keys(RULES) as (keyof Settings)[];

export function ruleProblems(values: object, rules: Record<string, Rule> = RULES): string[] {
  return Object.entries(values).flatMap(([name, value]) => {
    const rule = rules[name];
    if (!rule || value === undefined || rule.accepts(value)) return [];
    const shown = typeof value === "number" ? String(value) : JSON.stringify(value);
    return [`${name} is ${shown}. Set it to ${rule.wanted}.`];
  });
}

/** Later layers win. */
export function mergeSettings(...layers: (Partial<Settings> | undefined)[]): Settings {
  const entries = SETTING_NAMES.map((name) => [
    name,
    layers.findLast((layer) => layer?.[name] !== undefined)?.[name] ?? DEFAULT_SETTINGS[name],
  ]);
  const { perTenant, ...settings } = Object.fromEntries(entries) as Settings;
  if (perTenant === undefined) return settings;
  const limits = layers.flatMap((layer) => Object.entries(layer?.perTenant || {}));
  const given = Object.fromEntries(limits.filter(([, value]) => value !== undefined));
  return { ...settings, perTenant: perTenant && given };
}

/**
 * Node sizes its heap by the memory that it can see, which may be the host's and not the task's.
 * It then collects garbage late, and a worker that holds little grows to hundreds of megabytes.
 */
export const heapFlags = (memoryMiB: number): string[] => [
  `--max-old-space-size=${Math.floor(memoryMiB * 0.6)}`,
  `--max-semi-space-size=${Math.min(64, Math.floor(memoryMiB / 32))}`,
];

/** Database connections of the processes that are not workers. */
export const POOL_SIZES = { supervisor: 6, api: 10, migrate: 2 } as const;

/** A job's waits between all of its attempts. */
export const secondsInBackoff = ({ attempts, retryWaitSeconds }: Settings): number =>
  Array.from(
    { length: attempts - 1 },
    (_, at) => retryWaitSeconds[at] ?? retryWaitSeconds.at(-1) ?? 0,
  ).reduce((sum, seconds) => sum + seconds, 0);

/** Old enough that neither scaling nor a full run of retries explains it. The alarm and the console both go by it. */
export function worryingAge(settings: Settings): number {
  const { attempts, timeoutSeconds, maxAgeSeconds } = settings;
  return Math.ceil(
    Math.max(10 * maxAgeSeconds, 2 * (secondsInBackoff(settings) + attempts * timeoutSeconds)),
  );
}
