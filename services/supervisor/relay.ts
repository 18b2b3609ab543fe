import pLimit from "p-limit";
import { BOOKKEEPING_MS, type Connection, checkOut, databaseOn, rejectAfter } from "../../db/connection.ts";
import {
  markPublished,
  markRefused,
  tryToLead,
  type UnpublishedEvent,
  unpublishedHeads,
  unpublishedWithoutGroup,
} from "../../db/outbox.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import { backoff, pause } from "../runtime/timing.ts";
import { packCalls, publishCall } from "./publish-events.ts";
import type { Surroundings } from "./surroundings.ts";

/** Of each kind: without a group, and groups' heads. With full-size events, a round holds 100 MB. */
const EVENTS_A_ROUND = 200;
const CALLS_AT_ONCE = 40;
/** A commit wakes the relay at once. This is for refused events, and for a standby to take the lead. */
const IDLE_MS = 500;
const LONGEST_RETRY_SECONDS = 15;
/** Calls that have not begun by then wait for the next round: the server ends a leader that is long silent. */
const START_CALLS_WITHIN_MS = 4000;

/** Publishes the outbox. Any number may run: one leads, for as long as its connection lasts. */
export class Relay {
  readonly #around: Surroundings;
  readonly #refusals: OutageLog;
  readonly #calls = pLimit(CALLS_AT_ONCE);
  #connection: Connection | undefined;
  #leads = false;
  /** Groups take turns, so that busy ones cannot starve the rest. */
  #afterGroup = "";
  #news = new AbortController();

  constructor(around: Surroundings) {
    this.#around = around;
    this.#refusals = new OutageLog(around.log, "publishing to SNS");
    around.stopping.addEventListener("abort", () => this.#news.abort());
  }

  async round(): Promise<number> {
    try {
      this.#connection ??= await this.#connect();
      this.#leads ||= await rejectAfter(tryToLead(this.#connection), BOOKKEEPING_MS);
      return this.#leads ? await this.#publishSome(this.#connection) : IDLE_MS;
    } catch (error) {
      this.close();
      throw error;
    }
  }

  close(): void {
    this.#connection?.destroy(new Error("The relay gave up its connection."));
    this.#connection = undefined;
    this.#leads = false;
  }

  async #connect(): Promise<Connection> {
    const connection = await checkOut(this.#around.pool);
    connection.onNotification(() => this.#news.abort());
    return connection;
  }

  async #publishSome(connection: Connection): Promise<number> {
    if (this.#around.stopping.aborted) return 0;
    if (this.#news.signal.aborted) this.#news = new AbortController();
    const db = databaseOn(connection);
    const fromStart = this.#afterGroup === "";
    const loose = await rejectAfter(unpublishedWithoutGroup(db, EVENTS_A_ROUND), BOOKKEEPING_MS);
    const heads = await rejectAfter(unpublishedHeads(db, this.#afterGroup, EVENTS_A_ROUND), BOOKKEEPING_MS);
    this.#afterGroup = (heads.length === EVENTS_A_ROUND && heads.at(-1)?.groupId) || "";
    if (loose.length + heads.length === 0) {
      if (fromStart) await pause(IDLE_MS, this.#news.signal);
      return 0;
    }

    const outcomes = await this.#send([...loose, ...heads]);
    const published = outcomes.filter(({ reason }) => reason === undefined).map(({ id }) => id);
    const refused = outcomes.flatMap(({ id, refusals, reason }) =>
      reason === undefined
        ? []
        : [{ id, reason, waitSeconds: backoff(refusals + 1, 0.2, LONGEST_RETRY_SECONDS) }],
    );
    await rejectAfter(markPublished(db, published), BOOKKEEPING_MS);
    await rejectAfter(markRefused(db, refused), BOOKKEEPING_MS);
    if (refused[0]) this.#refusals.failed(refused[0].reason);
    else this.#refusals.succeeded();
    return published.length === 0 ? IDLE_MS / 5 : 0;
  }

  async #send(events: UnpublishedEvent[]): Promise<(UnpublishedEvent & { reason?: string })[]> {
    const { topology, aws } = this.#around;
    const calls = [...Map.groupBy(events, (event) => event.topic).values()]
      .flatMap(packCalls)
      .sort((a, b) => (a[0]?.refusals ?? 0) - (b[0]?.refusals ?? 0));
    const lastStart = performance.now() + START_CALLS_WITHIN_MS;
    const outcomes = await this.#calls.map(calls, async (call) => {
      if (performance.now() > lastStart) return [];
      const topic = topology.topics.find(({ id }) => id === call[0]?.topic);
      const results = await publishCall(aws, topic, call);
      return call.map((event, at) => ({ ...event, reason: results[at]?.reason }));
    });
    return outcomes.flat();
  }
}
