import { type Database, inTransaction } from "../../../db/connection.ts";
import { fleetStates } from "../../../db/consumers.ts";
import { databaseAnswers, isAccessRefused } from "../../../db/sessions.ts";
import { type QuotaShare, quotaShareOf } from "../../app/quota.ts";
import type { ConsumerPlan, Topology } from "../../app/topology.ts";
import { countTrouble, NO_TROUBLE } from "../../deliveries/backlog.ts";
import { outboxLag } from "../../events/outbox-lag.ts";
import { explain } from "../../runtime/explain.ts";
import type { QueueDepth, Transport } from "../../transport/transport.ts";
import {
  type ActivityBucket,
  activitySince,
  databaseNow,
  resentSince,
  settledSince,
} from "../queries/activity.ts";
import { countOpenEvents, countUnaccounted } from "../queries/events.ts";
import { publishedBetween } from "../queries/progress.ts";
import { type Context, consumerNames, secondsBetween } from "./context.ts";
import {
  type ChartPoint,
  chartOf,
  type Drain,
  drainOf,
  presentRatesOf,
  type Rates,
  ratesOf,
  spanOf,
} from "./rates.ts";
import { type RemovedConsumer, removedConsumers } from "./removed-consumers.ts";
import { listSchedules } from "./schedules.ts";
import { type Progress, readProgress } from "./stalls.ts";
import { timersWithoutConsumer } from "./stranded.ts";
import { listTenants, type TenantStatus } from "./tenants.ts";

/** A minute of finished buckets, and the one before them for its sample. */
const RATE_WINDOW_SECONDS = 80;
const TENANTS_NAMED = 100;
const TROUBLED_SCHEDULES = 10;
const SETTLED_WINDOW_SECONDS = 86_400;
/** SQS's counts can lag by a minute, so a younger event may be in a queue that looks empty. */
const MISSING_AFTER_SECONDS = 120;

interface QueueStatus extends QueueDepth {
  /** In the consumer's SQS DLQs, and not yet collected. */
  readonly uncollected: number;
}

export type Settled = Record<"happened" | "notHappened" | "byPerson" | "possibleDuplicates", number>;

interface WorkStatus extends Progress {
  readonly rates: Rates | null;
  /** The latest error that kept a job from its result. */
  readonly lastError: { text: string; at: Date } | null;
  /** The busiest of those that are down or paused, and have jobs waiting. */
  readonly stoppedTenants: readonly TenantStatus[];
  readonly deadLetters: number;
  /** Held jobs included. */
  readonly unknownOutcomes: number;
  readonly held: number;
  readonly pausedGroups: number;
  readonly waitingForNewerWorker: number;
  /** Published events for which this consumer has no result yet, wherever they are. */
  readonly withoutResult: number;
  readonly oldestWithoutResultSeconds: number | null;
  /** Those of them that are nowhere: the queues are empty, and they are neither parked nor dead letters. */
  readonly missing: number;
  /** Lost events that the supervisor sent again in the last 24 hours. */
  readonly resent: number;
  /** Events that it sent again, and that no worker has taken yet. */
  readonly lostEvents: number;
  /** How unknown outcomes ended in the last 24 hours. */
  readonly settled: Settled;
  readonly paused: { since: Date; reason: string | null } | null;
  readonly breaker: { reason: string | null; since: Date | null } | null;
}

export interface ConsumerStatus {
  readonly name: string;
  /** Null if SQS could not be read. */
  readonly queue: QueueStatus | null;
  /** Null if the database could not be read. */
  readonly work: WorkStatus | null;
  readonly drain: Drain;
  readonly quota?: QuotaShare;
}

export interface Status {
  readonly app: string;
  readonly stage: string;
  readonly transport: Topology["transport"];
  readonly at: Date;
  readonly consumers: readonly ConsumerStatus[];
  /** Consumers that the app no longer defines, and that left work open. */
  readonly removedConsumers: readonly RemovedConsumer[];
  /** In words: the pending timers whose consumers, or topic, the app no longer has. */
  readonly strandedTimers: readonly string[];
  /** Schedules with a tick that should have been published. */
  readonly overdueSchedules: readonly string[];
  readonly pausedSchedules: readonly { name: string; since: Date; reason: string | null }[];
  readonly outbox: { waiting: number; lagSeconds: number; refusal: string | null } | null;
  /** Whether a supervisor has sampled the queues lately. Null if the app has none, or nobody can tell. */
  readonly supervisorSeen: boolean | null;
  /** What could not be read, and why. */
  readonly unreadable: readonly string[];
  readonly isDatabaseDown: boolean;
  /** PostgreSQL's words, if it answers and refuses the login or a right. */
  readonly accessRefused?: string;
}

const ago = (now: Date, seconds: number): Date => new Date(now.getTime() - seconds * 1000);

/** Only the supervisor samples the queues, so a recent sample is its sign of life. */
const hasSamples = ({ app }: Topology, recent: readonly ActivityBucket[]): boolean | null =>
  app.supervisor === false ? null : recent.some((bucket) => bucket.backlog !== null);

export const supervisorSeen = ({ topology, pool }: Context): Promise<boolean | null> =>
  inTransaction(pool, async (db) => {
    const since = ago(await databaseNow(db), RATE_WINDOW_SECONDS);
    return hasSamples(topology, await activitySince(db, consumerNames(topology), since));
  });

async function readQueues(transport: Transport, plan: ConsumerPlan): Promise<QueueStatus> {
  const [depth, uncollected] = await Promise.all([transport.depth(plan), transport.uncollected(plan)]);
  return { ...depth, uncollected };
}

const isEmpty = (queue?: QueueStatus | null): boolean =>
  queue?.backlog === 0 && queue.inFlight === 0 && queue.uncollected === 0;

type Stored = Pick<
  Status,
  | "at"
  | "removedConsumers"
  | "strandedTimers"
  | "overdueSchedules"
  | "pausedSchedules"
  | "outbox"
  | "supervisorSeen"
> & {
  work: WorkStatus[];
  presentRates: (Rates | null)[];
};

/** `events` tells exactly what has arrived for a consumer that takes only the app's own events. */
function withArrivals(
  rates: Rates | null,
  { definition }: ConsumerPlan,
  published: { type: string; perSecond: number }[],
): Rates | null {
  if (!rates || definition.events.some((event) => event.external)) return rates;
  const own = published.filter(({ type }) => definition.events.some((event) => event.type === type));
  return { ...rates, arrivalsPerSecond: own.reduce((sum, { perSecond }) => sum + perSecond, 0) };
}

/** Arrivals are counted over the same time as commits, so that the two can be compared. */
async function readTraffic(
  db: Database,
  names: readonly string[],
  at: Date,
): Promise<{ activity: ActivityBucket[]; published: { type: string; perSecond: number }[] }> {
  const activity = await activitySince(db, names, ago(at, RATE_WINDOW_SECONDS));
  const span = spanOf(activity, at);
  const seconds = secondsBetween(span.from, span.to);
  const counts = await publishedBetween(db, span);
  return { activity, published: counts.map(({ type, count }) => ({ type, perSecond: count / seconds })) };
}

async function readStored(context: Context, queues: Promise<(QueueStatus | null)[]>): Promise<Stored> {
  const { pool, topology } = context;
  const at = await inTransaction(pool, databaseNow);
  const names = consumerNames(topology);
  const backlogs =
    topology.app.supervisor === false
      ? new Map((await queues).map((queue, index) => [names[index] as string, queue?.backlog ?? 0]))
      : undefined;
  // In a large incident each of these takes a while, so they run side by side.
  const [tenants, schedules, trouble, removed, stranded, missing, more] = await Promise.all([
    listTenants(context, { failing: true }, TENANTS_NAMED),
    listSchedules(context, { troubled: true }, TROUBLED_SCHEDULES),
    inTransaction(pool, countTrouble),
    removedConsumers(context),
    inTransaction(pool, (db) => timersWithoutConsumer(db, topology)),
    queues.then((depths) => {
      const withEmptyQueues = names.filter((_, index) => isEmpty(depths[index]));
      return inTransaction(pool, (db) =>
        countUnaccounted(db, withEmptyQueues, ago(at, MISSING_AFTER_SECONDS)),
      );
    }),
    inTransaction(pool, async (db) => ({
      ...(await readTraffic(db, names, at)),
      open: await countOpenEvents(db),
      settled: await settledSince(db, ago(at, SETTLED_WINDOW_SECONDS)),
      resent: await resentSince(db, names, ago(at, SETTLED_WINDOW_SECONDS)),
      fleets: await fleetStates(db),
      lag: await outboxLag(db),
      progress: await readProgress(db, topology, backlogs),
    })),
  ]);
  const { activity, open, settled, resent, fleets, lag, progress, published } = more;
  const work = topology.consumers.map((plan): WorkStatus => {
    const { name } = plan;
    const own = <Row extends { consumer: string }>(rows: Row[]): Row[] =>
      rows.filter((row) => row.consumer === name);
    const settledAs = (how: string): number => own(settled).find((row) => row.how === how)?.count ?? 0;
    const counts = trouble.get(name) ?? NO_TROUBLE;
    const [events] = own(open);
    const fleet = fleets.find((row) => row.name === name);
    return {
      ...(progress.get(name) as Progress),
      rates: withArrivals(ratesOf(own(activity), at), plan, published),
      lastError:
        fleet?.lastError && fleet.lastErrorAt ? { text: fleet.lastError, at: fleet.lastErrorAt } : null,
      stoppedTenants: own(tenants).filter(({ state, waiting }) => waiting > 0 && state !== "failing"),
      deadLetters: counts.deadLetters,
      unknownOutcomes: counts.unknown,
      held: counts.held,
      pausedGroups: counts.pausedGroups,
      waitingForNewerWorker: counts.newerVersion,
      withoutResult: events?.count ?? 0,
      oldestWithoutResultSeconds: events?.oldestAt ? secondsBetween(events.oldestAt, at) : null,
      missing: own(missing)[0]?.count ?? 0,
      resent: own(resent)[0]?.count ?? 0,
      lostEvents: counts.lostEvents,
      settled: {
        happened: settledAs("happened"),
        notHappened: settledAs("not_happened"),
        byPerson: settledAs("resolved_by_person"),
        possibleDuplicates: settledAs("possible_duplicate"),
      },
      paused: fleet?.pausedAt ? { since: fleet.pausedAt, reason: fleet.pausedReason } : null,
      breaker: fleet?.breakerOpen ? { reason: fleet.breakerReason, since: fleet.breakerOpenedAt } : null,
    };
  });
  return {
    at,
    work,
    presentRates: names.map((name) =>
      presentRatesOf(
        activity.filter((row) => row.consumer === name),
        at,
        fleets.find((row) => row.name === name)?.resumedAt,
      ),
    ),
    overdueSchedules: schedules.flatMap(({ name, state }) => (state === "overdue" ? name : [])),
    pausedSchedules: schedules.flatMap(({ name, pausedAt: since, pausedReason: reason }) =>
      since ? { name, since, reason } : [],
    ),
    removedConsumers: removed,
    strandedTimers: stranded.map(({ text }) => text),
    outbox: { waiting: lag.unpublished, lagSeconds: Math.round(lag.ageSeconds), refusal: lag.reason },
    supervisorSeen: hasSamples(topology, activity),
  };
}

/** The handover. It reports whatever it can read, so it works with the database or SQS down. */
export async function readStatus(context: Context): Promise<Status> {
  const { topology, transport } = context;
  const [ofDatabase, ofQueues]: [string[], string[]] = [[], []];
  const orNull = <Value>(problems: string[], what: string, reading: Promise<Value>): Promise<Value | null> =>
    reading.catch((error) => {
      problems.push(`Cannot read ${what}: ${explain(error)}`);
      return null;
    });
  const readingQueues = Promise.all(
    topology.consumers.map((plan) =>
      orNull(ofQueues, `the queues of ${plan.name}`, readQueues(transport, plan)),
    ),
  );
  const readingStored = readStored(context, readingQueues);
  const stored = await orNull(ofDatabase, "the database", readingStored);
  const accessRefused = await readingStored.then(
    () => undefined,
    (error) => (isAccessRefused(error) ? explain(error) : undefined),
  );
  const isDatabaseDown = !stored && !(await databaseAnswers(context.pool));
  const queues = await readingQueues;
  return {
    app: topology.app.name,
    stage: topology.stage,
    transport: topology.transport,
    at: stored?.at ?? new Date(),
    consumers: topology.consumers.map(({ name, definition }, index) => {
      const [queue, work] = [queues[index] ?? null, stored?.work[index] ?? null];
      const quota = quotaShareOf(topology.app, definition);
      // A queue may shrink while its jobs fail and wait elsewhere, and that is no draining.
      const pace = work?.failing ? null : (stored?.presentRates[index] ?? null);
      return {
        name,
        queue,
        work,
        ...(quota && { quota }),
        drain: work?.growth && queue?.backlog ? { state: "growing" } : drainOf(queue?.backlog, pace),
      };
    }),
    removedConsumers: stored?.removedConsumers ?? [],
    strandedTimers: stored?.strandedTimers ?? [],
    overdueSchedules: stored?.overdueSchedules ?? [],
    pausedSchedules: stored?.pausedSchedules ?? [],
    outbox: stored?.outbox ?? null,
    supervisorSeen: stored?.supervisorSeen ?? null,
    // On Postgres the queues are in the database, and would each say the same.
    unreadable:
      (isDatabaseDown || accessRefused) && topology.transport === "postgres"
        ? ofDatabase
        : [...ofDatabase, ...ofQueues],
    isDatabaseDown,
    ...(accessRefused && { accessRefused }),
  };
}

/** Each consumer's last `seconds`, by name. */
export function readCharts({ topology, pool }: Context, seconds: number): Promise<Map<string, ChartPoint[]>> {
  return inTransaction(pool, async (db) => {
    const now = await databaseNow(db);
    const names = consumerNames(topology);
    const rows = await activitySince(db, names, ago(now, seconds + RATE_WINDOW_SECONDS));
    const buckets = Map.groupBy(rows, (row) => row.consumer);
    return new Map(names.map((name) => [name, chartOf(buckets.get(name) ?? [], now, seconds)]));
  });
}
