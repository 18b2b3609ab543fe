import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { runScript } from "../../../../../db/connection.ts";
import { renewLease, resignLease } from "../../../../../db/leases.ts";
import { eventsOf } from "../../../../app/app.ts";
import { OutageLog } from "../../../../runtime/outage-log.ts";
import { backoff, pause } from "../../../../runtime/timing.ts";
import type { EntryFailure } from "../../calls/batch-call.ts";
import { BATCH_LIMIT } from "../../calls/receive.ts";
import type { SqsContext } from "../context.ts";
import { KeyedTasks } from "../keyed-tasks.ts";
import { Floods } from "./floods.ts";
import { commonestType, Lookahead } from "./lookahead.ts";
import { type Look, look, noLook, together } from "./looks.ts";
import {
  followingEvents,
  type Known,
  knownTo,
  markSent,
  sendableEvents,
  tenantsEvents,
  type UnpublishedEvent,
  waitingTopics,
} from "./outbox.ts";
import { packCalls, publishCall } from "./publish-events.ts";

const LEASE = "the relay";
/** The lease only saves duplicates, so it can be short. A dead leader is replaced when it ends. */
const LEASE_SECONDS = 3;
const RENEW_MS = 750;

/** For one topic, and for each kind of event that `sendableEvents` returns. */
const EVENTS_A_ROUND = 200;
const BYTES_A_ROUND = 4 * 1024 * 1024;
const CALLS_AT_ONCE = 40;
/** Calls that have not begun by then wait for the next round, so that calls that hang cannot add up. */
const START_CALLS_WITHIN_MS = 2000;
const LONGEST_RETRY_SECONDS = 15;

/** The longest wait on the server. It is short, because it occupies a connection, also a pooler's. */
const IDLE_MS = 200;
/** While some topic is being published, the others are looked at this often. */
const BUSY_MS = 20;
/** Under steady traffic a round starts no more often than this, so that its statements and calls serve more events. */
const ROUND_MS = 20;
/** A round that holds a flood back, and has sent fewer events than this, is followed by a rest. */
const HOLDING = { events: 100, restMs: 20 };
/** For this long, a round goes on with the next events of its busy groups, and reads at most so many of each. */
const FOLLOW = { ms: 100, events: 100 };
/**
 * Sent events stay in the outbox's indexes until vacuum removes them, which a long
 * transaction prevents. So a search that must pass them all is followed by a rest so many times as long.
 */
const REST_AFTER_SEARCH = 20;
const LONGEST_REST_MS = 2000;

const restAfter = (began: number): number =>
  Math.min(LONGEST_REST_MS, REST_AFTER_SEARCH * (performance.now() - began));

type Outcome = UnpublishedEvent & { readonly failure?: EntryFailure };

interface TopicState {
  afterGroup: string;
  afterTenant: string;
  /** Rounds in a row that found only events that must wait. */
  emptyRounds: number;
  /** Set while it has a backlog. */
  lookahead?: Lookahead;
  floods?: Floods;
  /** Statements that record the last round, and have not been sent yet. */
  marks: string[];
}

/** What a round sends beside the topic's oldest events, and what it holds back. */
interface Extras {
  /** Of other types than a flood's. */
  readonly passing: UnpublishedEvent[];
  /** Of busy groups, behind their heads. */
  readonly following: UnpublishedEvent[];
  /** Set if the round is shared among tenants. */
  readonly tenants?: { readonly firsts: UnpublishedEvent[]; readonly floods: Floods };
}

const NO_EXTRAS: Extras = { passing: [], following: [] };

/** Publishes the outbox, each topic on its own. Any number may run, and the one with the lease leads. */
export class Relay {
  readonly #context: SqsContext;
  readonly #id = randomUUID();
  readonly #tasks: KeyedTasks;
  readonly #refusals: OutageLog;
  readonly #topics = new Map<string, TopicState>();
  readonly #known: Known;
  readonly #topicsWithTenants: Set<string | undefined>;
  #leads = false;
  #tookLead = new AbortController();

  constructor(context: SqsContext) {
    this.#context = context;
    this.#tasks = new KeyedTasks(context.log, context.stopping, (topic) => `publishing to "${topic}"`);
    this.#known = knownTo(context.topology);
    this.#topicsWithTenants = new Set(
      eventsOf(context.topology.app).flatMap(({ topic, tenant }) => (tenant ? topic : [])),
    );
    this.#refusals = new OutageLog(context.log, "publishing an event");
  }

  get leads(): boolean {
    return this.#leads;
  }

  /** Set while it leads and cannot publish to some topic. */
  get failure(): string | undefined {
    return this.leads ? this.#tasks.failure : undefined;
  }

  async renewLease(): Promise<number> {
    try {
      this.#leads = await renewLease(this.#context.pool, LEASE, this.#id, LEASE_SECONDS);
    } catch (error) {
      this.#leads = false;
      throw error;
    }
    if (this.leads) this.#tookLead.abort();
    return RENEW_MS;
  }

  async round(): Promise<number> {
    if (!this.leads) {
      this.#tookLead = new AbortController();
      await pause(IDLE_MS, this.#tookLead.signal);
      return 0;
    }
    const waits = this.#tasks.isIdle;
    const findTopics = (): Promise<string[]> =>
      waitingTopics(this.#context.pool, waits ? IDLE_MS / 1000 : undefined);
    const began = performance.now();
    await this.#tasks.start(findTopics, (topic, outage) => this.#publishTopic(topic, outage));
    if (!this.#tasks.isIdle)
      await this.#tasks.oneEnded(waits ? BUSY_MS : Math.max(BUSY_MS, restAfter(began)));
    return 0;
  }

  /** Call it once the rounds have ended. It lets the calls finish, and hands over the lead. */
  async close(): Promise<void> {
    await this.#tasks.allEnded();
    // If this fails, the lease runs out instead.
    if (this.leads) await resignLease(this.#context.pool, LEASE, this.#id).catch(() => {});
  }

  /** Goes on until the topic has nothing that can be sent now. Throws if SNS takes nothing for it. */
  async #publishTopic(topic: string, outage: OutageLog): Promise<void> {
    const state = this.#topics.get(topic) ?? {
      afterGroup: "",
      afterTenant: "",
      emptyRounds: 0,
      marks: [],
    };
    this.#topics.set(topic, state);
    try {
      await this.#runRounds(topic, state, outage);
    } finally {
      state.lookahead = undefined;
      state.floods = undefined;
      await this.#writeMarks(state);
    }
  }

  /**
   * A round takes two round trips. A plain one reads its events and marks them. One that needs extras
   * reads those with its second, and leaves its marks to the next round's first.
   */
  async #runRounds(topic: string, state: TopicState, outage: OutageLog): Promise<void> {
    const { pool, stopping } = this.#context;
    let busyGroups = new Set<string | null>();
    let fromId = 0;
    let nextFullSearch = 0;
    for (let isFirst = true; this.leads && !stopping.aborted; isFirst = false) {
      const { afterGroup } = state;
      const began = performance.now();
      // While the topic fails, a few events are enough to find out when it is back.
      const limit = outage.failures > 0 ? BATCH_LIMIT : EVENTS_A_ROUND;
      // Only a search from the start finds an event whose transaction committed late.
      if (began >= nextFullSearch) fromId = 0;
      const wanted = { topic, afterGroup, fromId, known: this.#known, limit, bytes: BYTES_A_ROUND };
      const scan = state.lookahead?.scan() ?? noLook(undefined);
      const events = await look(
        pool,
        together([sendableEvents(wanted), scan], (oldest) => oldest),
        state.marks,
      );
      state.marks = [];
      if (fromId === 0) nextFullSearch = performance.now() + restAfter(began);
      state.afterGroup = nextCursor(events, limit);
      if (events.length === 0) {
        if (afterGroup !== "") continue;
        if (isFirst) await pause(backoff(++state.emptyRounds, 5, IDLE_MS), stopping);
        return;
      }
      state.emptyRounds = 0;
      const heads = events.filter(({ groupId }) => groupId !== null);
      const busyHeads = heads.filter(({ groupId }) => busyGroups.has(groupId));
      const extras =
        outage.failures === 0 ? this.#extras(topic, state, events, busyHeads) : noLook(NO_EXTRAS);
      const { passing, following, tenants } = await look(pool, extras);
      const sending = [...passing, ...events];
      if (tenants) await this.#publishByTenant(topic, state, sending, tenants);
      else this.#record(state, await this.#sendWithFollowers(topic, sending, following));
      if (extras.statements.length === 0) await this.#writeMarks(state);
      outage.succeeded();
      busyGroups = new Set(heads.map(({ groupId }) => groupId));
      fromId = events.find(({ groupId, refusals }) => groupId === null && refusals === 0)?.id ?? 0;
      if (heads.length > 0 || events.length >= limit || afterGroup !== "") continue;
      if (events.length === 1) return;
      // Under steady traffic the next round will find more, so nobody need look for this topic again.
      await pause(Math.max(0, began + ROUND_MS - performance.now()), stopping);
    }
  }

  #extras(
    topic: string,
    state: TopicState,
    oldest: UnpublishedEvent[],
    busyHeads: UnpublishedEvent[],
  ): Look<Extras> {
    const otherTypes = this.#otherTypes(topic, state, oldest);
    if (oldest.length > BATCH_LIMIT && this.#topicsWithTenants.has(topic)) {
      const shares = tenantsEvents({
        topic,
        afterTenant: state.afterTenant,
        limit: EVENTS_A_ROUND,
        bytes: BYTES_A_ROUND,
      });
      state.floods ??= new Floods(this.#context.topology, topic);
      const { floods } = state;
      return together([otherTypes, shares, floods.look()], (passing, { events: firsts, lastTenant = "" }) => {
        state.afterTenant = lastTenant;
        return { passing, following: [], tenants: { firsts, floods } };
      });
    }
    const each = Math.min(FOLLOW.events, Math.floor(EVENTS_A_ROUND / busyHeads.length) - 1);
    const followers =
      busyHeads.length > 0 && each >= 1
        ? followingEvents(busyHeads, { each, bytes: BYTES_A_ROUND })
        : noLook([]);
    return together([otherTypes, followers], (passing, following) => ({ passing, following }));
  }

  /** Behind a full round there may be a flood, which the topic's other types must not wait for. */
  #otherTypes(topic: string, state: TopicState, front: UnpublishedEvent[]): Look<UnpublishedEvent[]> {
    const { app } = this.#context.topology;
    const flood = isFull(front, EVENTS_A_ROUND) ? commonestType(front) : undefined;
    if (!flood || !eventsOf(app).some((event) => event.topic === topic && event.type !== flood)) {
      state.lookahead = undefined;
      return noLook([]);
    }
    if (state.lookahead)
      return state.lookahead.passing({ flood, front }, { limit: EVENTS_A_ROUND, bytes: BYTES_A_ROUND });
    state.lookahead = new Lookahead(topic, { flood, front });
    return together([state.lookahead.scan()], () => []);
  }

  /**
   * Sends a busy group's events with no trip to the database between them. Each still waits for SNS's
   * answer to the one before: a call can fail in part, and a subscriber that is not ours would see the gap.
   */
  async #sendWithFollowers(
    topic: string,
    events: UnpublishedEvent[],
    following: UnpublishedEvent[],
  ): Promise<Outcome[]> {
    const runs = Map.groupBy(following, ({ groupId }) => groupId);
    const until = performance.now() + FOLLOW.ms;
    const outcomes: Outcome[] = [];
    for (let next = events; next.length > 0 && (next === events || performance.now() < until); ) {
      const sent = await this.#send(topic, next);
      outcomes.push(...sent);
      next = sent.flatMap(({ groupId, failure }) => (failure ? [] : (runs.get(groupId)?.shift() ?? [])));
    }
    return outcomes;
  }

  /** Puts the first events of each tenant before the oldest ones, and slows a flood down. */
  async #publishByTenant(
    topic: string,
    state: TopicState,
    oldest: UnpublishedEvent[],
    { firsts, floods }: NonNullable<Extras["tenants"]>,
  ): Promise<void> {
    const { stopping } = this.#context;
    const began = performance.now();
    const events = distinct([...firsts, ...oldest]);
    const held = floods.holdBack(events);
    const sending = events.filter((event) => !held.has(event));
    this.#record(state, await this.#send(topic, sending));
    // A round that sent many other events may have left more of those, which must not wait.
    if (held.size > 0 && sending.length < HOLDING.events)
      await pause(Math.max(0, began + HOLDING.restMs - performance.now()), stopping);
  }

  async #send(topicId: string, events: UnpublishedEvent[]): Promise<Outcome[]> {
    const { topology, aws } = this.#context;
    const topic = topology.topics.find(({ id }) => id === topicId);
    const calls = packCalls(events.toSorted((a, b) => a.refusals - b.refusals));
    const lastStart = performance.now() + START_CALLS_WITHIN_MS;
    const outcomes = await pLimit(CALLS_AT_ONCE).map(calls, async (call) => {
      if (performance.now() > lastStart) return [];
      const failures = await publishCall(aws, topic, call);
      return call.map((event, at) => ({ ...event, failure: failures[at] }));
    });
    return outcomes.flat();
  }

  async #writeMarks(state: TopicState): Promise<void> {
    const { marks } = state;
    state.marks = [];
    if (marks.length > 0) await runScript(this.#context.pool, marks);
  }

  #record(state: TopicState, outcomes: Outcome[]): void {
    const published = outcomes.filter(({ failure }) => !failure);
    const refused = outcomes.flatMap(({ id, refusals, failure }) =>
      failure ? [{ id, ...failure, waitSeconds: backoff(refusals + 1, 0.2, LONGEST_RETRY_SECONDS) }] : [],
    );
    state.marks = markSent(published, refused);
    const [first] = refused;
    if (!first) {
      this.#refusals.succeeded();
      return;
    }
    // A refusal of one entry is that event's own problem, and shows that the topic answers.
    if (published.length === 0 && !refused.some(({ permanent }) => permanent)) throw new Error(first.reason);
    this.#refusals.failed(first.reason);
  }
}

const distinct = (events: UnpublishedEvent[]): UnpublishedEvent[] => [
  ...new Map(events.map((event) => [event.id, event])).values(),
];

/** Whether a round that found these may have left some out. */
function isFull(events: UnpublishedEvent[], limit: number): boolean {
  if (events.length >= limit) return true;
  return events.reduce((sum, { body }) => sum + Buffer.byteLength(body), 0) > BYTES_A_ROUND / 2;
}

/** The last group of a round that may have left some out, or else "" to start again from the first. */
function nextCursor(events: UnpublishedEvent[], limit: number): string {
  const heads = events.filter(({ groupId }) => groupId !== null);
  return isFull(heads, limit) ? (heads.at(-1)?.groupId ?? "") : "";
}
