import { type Database, inTransaction } from "../../../db/connection.ts";
import { storable, storableKey } from "../../../db/values.ts";
import { consumersOf } from "../../app/app.ts";
import { readEnvelope } from "../../app/envelope.ts";
import { eventIdOf, groupIdOf, isUuid, jobIdOf, subjectIdOf } from "../../app/identity.ts";
import { consumerNamed } from "../../app/topology.ts";
import { type StoredKey, storedKeyIn, storedKeys } from "../../deliveries/keys.ts";
import { followReference } from "../../events/large-events.ts";
import { newJob } from "../../jobs/job.ts";
import { readContent } from "../../runtime/content.ts";
import {
  eventsMentioning,
  jobsOfExternalEvent,
  type Leads,
  leadsOf,
  leadsOfText,
  owedEventsOf,
  type StoredEvent,
  storedEvents,
  type Wanted,
} from "../queries/story.ts";
import { type TimerChange, timerChanges } from "../queries/timer-changes.ts";
import { owedDeliveriesOf } from "../queries/waits.ts";
import { type Context, consumerNames } from "./context.ts";
import { type ExpectedJob, type JobStory, jobIdsOf, storiesOf } from "./job.ts";
import { searchSpellingsOf, spellingsOf } from "./spellings.ts";
import { isOverdue, OVERDUE_WORDS } from "./timers.ts";
import { type Wait, withWaits } from "./waits.ts";
import { timeWords } from "./words.ts";

/** Of events, and of jobs. */
const MOST = 200;
/** How far a chain is followed, of jobs that publish events that become jobs. */
const MOST_ROUNDS = 12;
/** Only its body has a large event's keys, and that can take 16 MiB. */
const MOST_LARGE_BODIES = 5;

export interface StoryEvent extends Omit<StoredEvent, "body" | "state"> {
  /** "timer" is not sent yet, "cancelled" is a timer that a person stopped, and "unsent" waits for the relay. */
  readonly state: StoredEvent["state"] | "cancelled";
  /** Who cancelled its timer, or had it sent early. */
  readonly changed: Pick<TimerChange, "actor" | "reason" | "at"> | null;
  /** What it waits for at the consumers that owe it, and show no job for it. */
  readonly waits: readonly (Wait & { readonly consumer: string })[];
}

/** Everything about a key, a group, a job, an event or a subject. */
export interface Story {
  /** Events and timers, in the order of their times. */
  readonly events: readonly StoryEvent[];
  /** Queued, waiting and finished. */
  readonly jobs: readonly JobStory[];
  /** There is more than this. */
  readonly isCut: boolean;
}

/** Reads events as their consumers will, to know which jobs each is. Undefined once too many large ones were read. */
type JobFinder = (events: readonly StoredEvent[]) => Promise<Map<StoredEvent, ExpectedJob[] | undefined>>;

function jobFinder({ topology, pool }: Context): JobFinder {
  const largeBodies = new Set<string>();
  async function jobsOf(
    { id: eventId, type, body, at, state, group }: StoredEvent,
    keys: readonly StoredKey[],
  ): Promise<ExpectedJob[] | undefined> {
    if (state === "timer") return [];
    const stored = readEnvelope(body);
    if (stored.kind === "reference" && !largeBodies.has(eventId)) {
      if (largeBodies.size === MOST_LARGE_BODIES) return undefined;
      largeBodies.add(eventId);
    }
    const envelope = await followReference(pool, stored);
    const found = [];
    for (const { name } of consumersOf(topology.app, type)) {
      const { definition } = consumerNamed(topology, name);
      const content = await readContent(definition, envelope, at);
      if (content.kind !== "work") continue;
      const { name: consumer, ordered } = definition;
      const key = storedKeyIn(keys, consumer, eventId) ?? content.key;
      const identity = {
        id: jobIdOf(consumer, key),
        consumer,
        key: storableKey(key),
        eventId,
      };
      const job = newJob(
        { ...identity, tenant: content.tenant, groupId: ordered ? group : null, messageId: null },
        at,
      );
      found.push({ job, isUnsent: state === "unsent" });
    }
    return found;
  }
  return async (events) => {
    const ids = events.map(({ id }) => id);
    const keys = ids.length > 0 ? await inTransaction(pool, (db) => storedKeys(db, ids)) : [];
    const jobs = new Map<StoredEvent, ExpectedJob[] | undefined>();
    for (const event of events) jobs.set(event, await jobsOf(event, keys));
    return jobs;
  };
}

function wantedBy({ topology }: Context, asked: string): Wanted {
  const consumers = consumerNames(topology);
  const spellings = searchSpellingsOf(asked);
  return {
    consumers,
    jobIds: [...new Set(spellings.flatMap((text) => jobIdsOf(consumers, text)))],
    subjects: [...spellings, storable(asked.trim()).toLowerCase()].map(subjectIdOf),
    texts: spellings.map((text) => storable(text)),
    groups: spellings.map(groupIdOf),
  };
}

async function firstLeads(
  { pool }: Context,
  asked: string,
  wanted: Wanted,
  jobsOf: JobFinder,
): Promise<Leads> {
  const { jobIds, texts } = wanted;
  const key = storable(spellingsOf(asked).at(-1) ?? "");
  const [leads, owed] = await Promise.all([
    inTransaction(pool, (db) => leadsOfText(db, wanted, MOST + 1)),
    inTransaction(pool, async (db) => storedEvents(db, await owedEventsOf(db, { jobIds, key }, MOST + 1))),
  ]);
  const queued = [];
  for (const [event, itsJobs] of await jobsOf(owed))
    if (itsJobs?.some(({ job }) => jobIds.includes(job.id))) queued.push(event.id);
  return { jobIds: leads.jobIds, eventIds: [...texts.filter(isUuid), ...queued, ...leads.eventIds] };
}

/** The events of the fresh leads, what people did to timers, and the leads that all of these give. */
async function readRound(
  db: Database,
  wanted: Wanted,
  fresh: Leads,
): Promise<{ found: StoredEvent[]; changes: TimerChange[]; next: Leads }> {
  const found = await storedEvents(db, fresh.eventIds);
  const changes = await timerChanges(db, wanted, fresh, MOST + 1);
  const next = await leadsOf(db, fresh, MOST + 1);
  next.eventIds.push(
    ...changes.map(({ eventId }) => eventId),
    ...(await eventsMentioning(db, fresh.eventIds, wanted, MOST + 1)),
  );
  return { found, changes, next };
}

const cancelledTimer = ({
  eventId,
  type,
  dueAt,
  name,
  group,
  causedBy,
}: TimerChange): Omit<StoryEvent, "changed" | "waits"> => ({
  id: eventId,
  type,
  state: "cancelled",
  at: dueAt,
  timerName: name,
  group,
  tenant: null,
  causedBy,
  owedBy: [],
});

/** In order, with the timers that were cancelled, and what each event still waits for. */
async function storyEventsOf(
  db: Database,
  context: Context,
  { stored, changes, jobs }: { stored: StoredEvent[]; changes: TimerChange[]; jobs: JobStory[] },
): Promise<StoryEvent[]> {
  const owed = await owedDeliveriesOf(
    db,
    stored.map(({ id }) => id),
  );
  const jobless = owed.filter(
    ({ eventId, consumer }) => !jobs.some((job) => job.eventId === eventId && job.consumer === consumer),
  );
  const waits = Map.groupBy(await withWaits(db, context, jobless), ({ eventId }) => eventId);
  const events = [
    ...stored.map(({ body: _, ...event }) => event),
    ...changes.filter(({ isCancel }) => isCancel).map(cancelledTimer),
  ];
  return events
    .sort((a, b) => a.at.getTime() - b.at.getTime())
    .map((event) => {
      const change = changes.find(({ eventId }) => eventId === event.id);
      return {
        ...event,
        changed: change ? { actor: change.actor, reason: change.reason, at: change.at } : null,
        waits: (waits.get(event.id) ?? []).map(({ consumer, wait }) => ({ consumer, ...wait })),
      };
    });
}

async function follow(context: Context, wanted: Wanted, first: Leads, jobsOf: JobFinder): Promise<Story> {
  const { pool } = context;
  const [jobIds, eventIds] = [new Set<string>(), new Set<string>()];
  const expected = new Map<string, ExpectedJob>();
  const changed = new Map<string, TimerChange>();
  const stored: StoredEvent[] = [];
  let isCut = false;
  function take(ids: string[], into: Set<string>): string[] {
    const fresh = [...new Set(ids)].filter((id) => !into.has(id));
    const taken = fresh.slice(0, Math.max(0, MOST - into.size));
    isCut ||= taken.length < fresh.length;
    for (const id of taken) into.add(id);
    return taken;
  }
  for (let round = 1, leads = first; ; round += 1) {
    const fresh = { jobIds: take(leads.jobIds, jobIds), eventIds: take(leads.eventIds, eventIds) };
    // The first round may have no lead, and still find a cancelled timer by its name.
    if (round > 1 && fresh.jobIds.length + fresh.eventIds.length === 0) break;
    const { found, changes, next } = await inTransaction(pool, (db) => readRound(db, wanted, fresh));
    for (const change of changes) changed.set(change.eventId, change);
    for (const [event, itsJobs] of await jobsOf(found)) {
      stored.push(event);
      isCut ||= itsJobs === undefined;
      for (const one of itsJobs ?? []) {
        next.jobIds.push(one.job.id);
        if (event.owedBy.includes(one.job.consumer) && !expected.has(one.job.id))
          expected.set(one.job.id, one);
      }
    }
    isCut ||= round === MOST_ROUNDS;
    if (round === MOST_ROUNDS) break;
    leads = next;
  }
  const changes = [...changed.values()].filter(({ eventId }) => eventIds.has(eventId));
  return inTransaction(pool, async (db) => {
    const jobs = await storiesOf(db, context, [...jobIds], expected);
    return { events: await storyEventsOf(db, context, { stored, changes, jobs }), jobs, isCut };
  });
}

/** Finds the text as a key, a group, a job's or an event's ID or a subject, and follows events to jobs and jobs to events. */
export async function readStory(context: Context, asked: string): Promise<Story> {
  if (asked.trim() === "") return { events: [], jobs: [], isCut: false };
  const [wanted, jobsOf] = [wantedBy(context, asked), jobFinder(context)];
  const story = await follow(context, wanted, await firstLeads(context, asked, wanted, jobsOf), jobsOf);
  const external = context.topology.consumers.filter(({ definition }) =>
    definition.events.some((event) => event.external),
  );
  if (story.events.length + story.jobs.length > 0 || external.length === 0) return story;
  const ids = spellingsOf(asked).map((id) => eventIdOf({ id }));
  const names = external.map(({ name }) => name);
  const jobIds = await inTransaction(context.pool, (db) => jobsOfExternalEvent(db, names, ids));
  return follow(context, wanted, { jobIds, eventIds: ids }, jobsOf);
}

/** An event with the jobs that it started. A job whose event is no longer stored stands alone. */
export interface Chapter {
  readonly event?: StoryEvent;
  readonly jobs: readonly JobStory[];
}

/** In order. */
export function chaptersOf({ events, jobs }: Story): Chapter[] {
  const stored = new Set<string | null>(events.map(({ id }) => id));
  const chapters = [
    ...events.map((event) => ({
      at: event.at,
      event,
      jobs: jobs.filter(({ eventId }) => eventId === event.id),
    })),
    ...jobs.filter(({ eventId }) => !stored.has(eventId)).map((job) => ({ at: job.createdAt, jobs: [job] })),
  ];
  return chapters.sort((a, b) => a.at.getTime() - b.at.getTime());
}

export function eventWords({ state, at, timerName, causedBy, changed }: StoryEvent, { jobs }: Story): string {
  const cause = jobs.find(({ id }) => id === causedBy);
  const by = cause
    ? `, by ${cause.consumer} ${cause.key ?? ""}`.trimEnd()
    : causedBy
      ? `, by the job ${causedBy}`
      : "";
  const timer = `a timer${timerName === null ? "" : ` named ${timerName}`}`;
  const setBy = by && `, set${by.slice(1)}`;
  const who = changed && `by ${changed.actor} at ${timeWords(changed.at)} (${changed.reason})`;
  if (state === "cancelled") return `${timer}${setBy}, cancelled ${who}`;
  const early = who ? `, made due ${who}` : "";
  if (state === "timer")
    return `${timer}, not sent yet${setBy}${early}${isOverdue(at) ? `: ${OVERDUE_WORDS}` : ""}`;
  return `published${by}${early}${state === "unsent" ? ", and still in the outbox" : ""}`;
}

export const CUT_WORDS = `There is more than this. A story holds ${MOST} events and ${MOST} jobs, and reads ${MOST_LARGE_BODIES} large events. Search for one of their keys or IDs to see the rest.`;
