import { BOOKKEEPING_MS, inTransaction } from "../../../db/connection.ts";
import { eventsOf } from "../../app/app.ts";
import { readEnvelope } from "../../app/envelope.ts";
import { jobIdOf, tenantIdOf } from "../../app/identity.ts";
import { consumerNamed } from "../../app/topology.ts";
import { storedKeys } from "../../deliveries/keys.ts";
import { followReference } from "../../events/large-events.ts";
import { nextTimer } from "../../events/timers.ts";
import { cancelJobs, type Wanted } from "../../jobs/cancel.ts";
import { readContent } from "../../runtime/content.ts";
import { counted, number } from "../../runtime/quantities.ts";
import type { Watch } from "../../runtime/watch.ts";
import {
  type OpenWorkQuery,
  type OwedEvent,
  owedEvents,
  type StartedJob,
  startedJobs,
} from "../queries/cancellable.ts";
import { readBatch } from "./batches.ts";
import { type Author, type Context, consumerNames, countingChange, rulesFor } from "./context.ts";
import { Refusal } from "./errors.ts";
import { jobIdsOf } from "./job.ts";

/** It needs a consumer or a batch. The times are those at which the events were published. */
export interface CancelFilter {
  readonly consumer?: string;
  /** A business key or a job's ID. */
  readonly key?: string;
  readonly batch?: string;
  readonly type?: string;
  readonly tenant?: string;
  readonly since?: Date;
  readonly until?: Date;
}

export interface CancelPlan {
  readonly jobs: number;
  /** Events whose key cannot be read, so that they have no job to cancel. */
  readonly unreadable: number;
  /** Give it as `until`, and nothing that was published since is cancelled. */
  readonly until: Date;
}

export interface CancelReport extends Pick<CancelPlan, "unreadable"> {
  /** They will never have their effect. */
  readonly cancelled: number;
  /** They make no further call, but one may have happened. */
  readonly inDoubt: number;
  /** They had their effect first. */
  readonly tooLate: number;
  readonly stopped?: boolean;
}

type Match = Wanted & { readonly consumer: string };

const PAGE = 250;

async function queryOf(context: Context, filter: CancelFilter): Promise<OpenWorkQuery> {
  const { topology, pool } = context;
  const { consumer, key, batch, type, since, until } = filter;
  if (consumer === undefined && batch === undefined)
    throw new Refusal("Name a consumer or a batch to cancel the jobs of.");
  if (type !== undefined && !eventsOf(topology.app).some((event) => event.type === type))
    throw new Refusal(`"${topology.app.name}" has no event of type "${type}".`);
  const consumers = consumerNames(topology, consumer);
  // A Date drops the microseconds.
  const now = (await inTransaction(pool, nextTimer)).now.getTime() + 1;
  return {
    consumers,
    jobIds: key === undefined ? undefined : jobIdsOf(consumers, key),
    batch: batch === undefined ? undefined : (await readBatch(context, batch)).id,
    since,
    until: new Date(Math.min(now, until?.getTime() ?? now)),
  };
}

/** Undefined if its key cannot be read. */
async function jobOf(
  { topology, pool }: Context,
  { consumer, eventId, jobId, body, createdAt, ...facts }: OwedEvent,
  storedKey: string | undefined,
): Promise<(Match & Pick<OwedEvent, "type" | "tenant">) | undefined> {
  const envelope = body === null ? undefined : await followReference(pool, readEnvelope(body));
  const content =
    envelope && (await readContent(consumerNamed(topology, consumer).definition, envelope, createdAt));
  const work = content?.kind === "work" ? content : undefined;
  const key = storedKey ?? work?.key;
  const id = jobId ?? (key && jobIdOf(consumer, key));
  if (!id) return undefined;
  const isItsKey = key !== undefined && jobIdOf(consumer, key) === id;
  const described = {
    type: facts.type ?? work?.event.type ?? null,
    tenant: facts.tenant ?? work?.tenant ?? null,
  };
  return { consumer, eventId, jobId: id, key: isItsKey ? key : null, ...described };
}

/** Each job once, a page at a time. */
async function* matches(
  context: Context,
  filter: CancelFilter,
  query: OpenWorkQuery,
): AsyncIterable<{ jobs: Match[]; unreadable: number }> {
  const { pool } = context;
  const tenant = filter.tenant && tenantIdOf(filter.tenant);
  const seen = new Set<string>();
  const isWanted = (job: Match & { tenant: string | null }): boolean =>
    (tenant === undefined || job.tenant === tenant) && !seen.has(job.jobId) && Boolean(seen.add(job.jobId));
  let events: OwedEvent[] = [];
  do {
    const after = events.at(-1);
    events = await inTransaction(pool, (db) => owedEvents(db, query, after, PAGE));
    const stored = await inTransaction(pool, (db) =>
      storedKeys(
        db,
        events.map(({ eventId }) => eventId),
      ),
    );
    const keys = new Map(
      stored.toReversed().map(({ consumer, eventId, key }) => [`${consumer} ${eventId}`, key]),
    );
    const found = [];
    for (const event of events)
      found.push(await jobOf(context, event, keys.get(`${event.consumer} ${event.eventId}`)));
    const jobs = found.flatMap((job) =>
      job && (filter.type ?? job.type) === job.type && isWanted(job) ? job : [],
    );
    yield { jobs, unreadable: found.filter((job) => !job).length };
  } while (events.length === PAGE);
  if (filter.batch !== undefined || filter.type !== undefined) return;
  let started: StartedJob[] = [];
  do {
    const after = started.at(-1);
    started = await inTransaction(pool, (db) => startedJobs(db, query, after, PAGE));
    yield { jobs: started.filter(isWanted), unreadable: 0 };
  } while (started.length === PAGE);
}

/** The dry run. */
export async function planCancel(context: Context, filter: CancelFilter): Promise<CancelPlan> {
  const query = await queryOf(context, filter);
  const plan = { jobs: 0, unreadable: 0, until: query.until };
  for await (const { jobs, unreadable } of matches(context, filter, query)) {
    plan.jobs += jobs.length;
    plan.unreadable += unreadable;
  }
  return plan;
}

/** Cancels the open jobs that match, as `cancelJob` does. Their keys stay taken. */
export async function cancelMatching(
  context: Context,
  filter: CancelFilter,
  author: Author,
  { signal, onProgress }: Watch = {},
): Promise<CancelReport> {
  const { consumer, ...detail } = filter;
  const record = countingChange(author, { action: "cancel", consumer, detail });
  const report = { cancelled: 0, inDoubt: 0, tooLate: 0, unreadable: 0 };
  for await (const { jobs, unreadable } of matches(context, filter, await queryOf(context, filter))) {
    if (signal?.aborted) return { ...report, stopped: true };
    report.unreadable += unreadable;
    for (const [name, own] of Map.groupBy(jobs, (job) => job.consumer)) {
      const rules = rulesFor(context, name);
      const answers = await inTransaction(
        context.pool,
        async (tx) => {
          const all = await cancelJobs(tx.connection, rules, own, author);
          await record(tx, all.filter((answer) => answer === "cancelled" || answer === "in_doubt").length);
          return all;
        },
        // It waits for the handlers that are running.
        rules.stepSeconds * 1000 + BOOKKEEPING_MS,
      );
      for (const answer of answers)
        report[answer === "cancelled" ? answer : answer === "in_doubt" ? "inDoubt" : "tooLate"] += 1;
    }
    onProgress?.(`Cancelled ${number(report.cancelled)}.`);
  }
  return report;
}

const unreadableWords = (count: number): string[] =>
  count > 0
    ? [`The key of ${counted(count, "event")} cannot be read. Discard those once they are dead letters.`]
    : [];

export const planWords = ({ jobs, unreadable }: CancelPlan): string[] => [
  jobs > 0
    ? `This cancels ${counted(jobs, "job")}. A cancelled job's key stays taken, so a later event with that key does not run either.`
    : "No open job matches.",
  ...unreadableWords(unreadable),
];

export const cancelWords = ({ cancelled, inDoubt, tooLate, unreadable, stopped }: CancelReport): string[] => [
  cancelled + inDoubt + tooLate > 0 ? `Cancelled ${counted(cancelled, "job")}.` : "No open job matches.",
  ...(inDoubt > 0 ? [`${number(inDoubt)} may have made an outside call, and will make no other.`] : []),
  ...(tooLate > 0 ? [`${number(tooLate)} had had their effect already.`] : []),
  ...unreadableWords(unreadable),
  ...(stopped ? ["It was stopped. Run it again to carry on."] : []),
];
