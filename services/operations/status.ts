import { countTrouble, NO_TROUBLE, outboxLag } from "../../db/backlog.ts";
import { withDatabase } from "../../db/connection.ts";
import {
  type ActivityBucket,
  activitySince,
  databaseNow,
  settledSince,
} from "../../db/operations/activity.ts";
import { fleetStates } from "../../db/operations/consumers.ts";
import { countOpenEvents, countUnaccounted } from "../../db/operations/events.ts";
import { type ConsumerPlan, deadLetterQueuesOf, type Topology } from "../app/topology.ts";
import type { Aws } from "../aws/aws.ts";
import { type QueueDepth, queueDepth } from "../aws/queue-depth.ts";
import { type Context, consumerNames, secondsBetween } from "./context.ts";
import { explain } from "./explain.ts";
import { type ChartPoint, chartOf, type Drain, drainOf, type Rates, ratesOf } from "./rates.ts";

/** A minute of finished buckets, and the one before them for its sample. */
const RATE_WINDOW_SECONDS = 80;
const SETTLED_WINDOW_SECONDS = 86_400;
/** SQS's counts can lag by a minute, so a younger event may be in a queue that looks empty. */
const MISSING_AFTER_SECONDS = 120;

interface QueueStatus extends QueueDepth {
  /** In the consumer's SQS DLQs, and not yet collected. */
  readonly uncollected: number;
}

export type Settled = Record<"happened" | "notHappened" | "byPerson" | "possibleDuplicates", number>;

interface WorkStatus {
  readonly rates: Rates | null;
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
  /** How unknown outcomes ended in the last 24 hours. */
  readonly settled: Settled;
  readonly paused: { since: Date; reason: string | null } | null;
  readonly breaker: { reason: string | null } | null;
}

export interface ConsumerStatus {
  readonly name: string;
  /** Null if SQS could not be read. */
  readonly queue: QueueStatus | null;
  /** Null if the database could not be read. */
  readonly work: WorkStatus | null;
  readonly drain: Drain;
}

export interface Status {
  readonly app: string;
  readonly stage: string;
  readonly at: Date;
  readonly consumers: readonly ConsumerStatus[];
  readonly outbox: { waiting: number; lagSeconds: number; refusal: string | null } | null;
  /** Whether a supervisor has sampled the queues lately. Null if the app has none, or nobody can tell. */
  readonly supervisorSeen: boolean | null;
  /** What could not be read, and why. */
  readonly unreadable: readonly string[];
}

const ago = (now: Date, seconds: number): Date => new Date(now.getTime() - seconds * 1000);

/** Only the supervisor samples the queues, so a recent sample is its sign of life. */
const hasSamples = ({ app }: Topology, recent: readonly ActivityBucket[]): boolean | null =>
  app.supervisor === false ? null : recent.some((bucket) => bucket.backlog !== null);

export const supervisorSeen = ({ topology, pool }: Context): Promise<boolean | null> =>
  withDatabase(pool, async (db) => {
    const since = ago(await databaseNow(db), RATE_WINDOW_SECONDS);
    return hasSamples(topology, await activitySince(db, consumerNames(topology), since));
  });

async function readQueues(aws: Aws, plan: ConsumerPlan): Promise<QueueStatus> {
  const [own, dead] = await Promise.all([
    queueDepth(aws, plan.queue),
    Promise.all(deadLetterQueuesOf(plan).map(({ queue }) => queueDepth(aws, queue))),
  ]);
  return { ...own, uncollected: dead.reduce((sum, dlq) => sum + dlq.backlog + dlq.inFlight, 0) };
}

const isEmpty = (queue?: QueueStatus | null): boolean =>
  queue?.backlog === 0 && queue.inFlight === 0 && queue.uncollected === 0;

type Stored = Pick<Status, "at" | "outbox" | "supervisorSeen"> & { work: WorkStatus[] };

async function readStored(
  { pool, topology }: Context,
  queues: Promise<(QueueStatus | null)[]>,
): Promise<Stored> {
  const at = await withDatabase(pool, databaseNow);
  const names = consumerNames(topology);
  // In a large incident each of the three takes a while, so they run side by side.
  const [trouble, missing, { activity, open, settled, fleets, lag }] = await Promise.all([
    withDatabase(pool, countTrouble),
    queues.then((depths) => {
      const withEmptyQueues = names.filter((_, index) => isEmpty(depths[index]));
      return withDatabase(pool, (db) =>
        countUnaccounted(db, withEmptyQueues, ago(at, MISSING_AFTER_SECONDS)),
      );
    }),
    withDatabase(pool, async (db) => ({
      activity: await activitySince(db, names, ago(at, RATE_WINDOW_SECONDS)),
      open: await countOpenEvents(db),
      settled: await settledSince(db, ago(at, SETTLED_WINDOW_SECONDS)),
      fleets: await fleetStates(db),
      lag: await outboxLag(db),
    })),
  ]);
  const work = names.map((name): WorkStatus => {
    const own = <Row extends { consumer: string }>(rows: Row[]): Row[] =>
      rows.filter((row) => row.consumer === name);
    const settledAs = (how: string): number => own(settled).find((row) => row.how === how)?.count ?? 0;
    const counts = trouble.get(name) ?? NO_TROUBLE;
    const [events] = own(open);
    const fleet = fleets.find((row) => row.name === name);
    return {
      rates: ratesOf(own(activity), at),
      deadLetters: counts.deadLetters,
      unknownOutcomes: counts.unknown,
      held: counts.held,
      pausedGroups: counts.pausedGroups,
      waitingForNewerWorker: counts.newerVersion,
      withoutResult: events?.count ?? 0,
      oldestWithoutResultSeconds: events?.oldestAt ? secondsBetween(events.oldestAt, at) : null,
      missing: own(missing)[0]?.count ?? 0,
      settled: {
        happened: settledAs("happened"),
        notHappened: settledAs("not_happened"),
        byPerson: settledAs("resolved_by_person"),
        possibleDuplicates: settledAs("possible_duplicate"),
      },
      paused: fleet?.pausedAt ? { since: fleet.pausedAt, reason: fleet.pausedReason } : null,
      breaker: fleet?.breakerOpen ? { reason: fleet.breakerReason } : null,
    };
  });
  return {
    at,
    work,
    outbox: { waiting: lag.unpublished, lagSeconds: Math.round(lag.ageSeconds), refusal: lag.reason },
    supervisorSeen: hasSamples(topology, activity),
  };
}

/** The handover. It reports whatever it can read, so it works with the database or SQS down. */
export async function readStatus(context: Context): Promise<Status> {
  const { topology, aws } = context;
  const unreadable: string[] = [];
  const orNull = <Value>(what: string, reading: Promise<Value>): Promise<Value | null> =>
    reading.catch((error) => {
      unreadable.push(`Cannot read ${what}: ${explain(error)}`);
      return null;
    });
  const readingQueues = Promise.all(
    topology.consumers.map((plan) => orNull(`the queues of ${plan.name}`, readQueues(aws, plan))),
  );
  const stored = await orNull("the database", readStored(context, readingQueues));
  const queues = await readingQueues;
  return {
    app: topology.app.name,
    stage: topology.stage,
    at: stored?.at ?? new Date(),
    consumers: topology.consumers.map(({ name }, index) => {
      const [queue, work] = [queues[index] ?? null, stored?.work[index] ?? null];
      return { name, queue, work, drain: drainOf(queue?.backlog, work?.rates ?? null) };
    }),
    outbox: stored?.outbox ?? null,
    supervisorSeen: stored?.supervisorSeen ?? null,
    unreadable,
  };
}

/** Each consumer's last `seconds`, by name. */
export function readCharts({ topology, pool }: Context, seconds: number): Promise<Map<string, ChartPoint[]>> {
  return withDatabase(pool, async (db) => {
    const now = await databaseNow(db);
    const names = consumerNames(topology);
    const rows = await activitySince(db, names, ago(now, seconds + RATE_WINDOW_SECONDS));
    const buckets = Map.groupBy(rows, (row) => row.consumer);
    return new Map(names.map((name) => [name, chartOf(buckets.get(name) ?? [], now, seconds)]));
  });
}
