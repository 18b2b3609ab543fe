import type { Logger } from "pino";
import type { Settings } from "../../../app/settings.ts";
import { OutageLog } from "../../../runtime/outage-log.ts";
import { backoff } from "../../../runtime/timing.ts";
import { BATCH_LIMIT, type ReceivedMessage } from "../calls/receive.ts";

interface PollerOptions {
  readonly settings: Settings;
  readonly isFifo: boolean;
  readonly log: Logger;
  /** How many more messages the worker can take now. */
  room(): number;
  receive(count: number): Promise<ReceivedMessage[]>;
  onMessages(messages: ReceivedMessage[]): void;
}

/** With room for only part of a batch, wait this long for more room: fuller receives cost less. */
const PARTIAL_LINGER_MS = 25;
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 10_000;
/** A receive has a deadline. One this far past its wait has escaped it, and only a restart will help. */
const STUCK_MS = 60_000;

/** Keeps as many long polls open as there is room for and the traffic rewards: one, when idle. */
export class Poller {
  readonly outage: OutageLog;
  /** SQS has answered a receive. */
  hasReceived = false;
  readonly #options: PollerOptions;
  /** Each open poll, and when it began. */
  readonly #polls = new Map<Promise<void>, number>();
  #wantedPolls = 1;
  #reserved = 0;
  #wasFull = false;
  #timer: NodeJS.Timeout | undefined;
  #isBackingOff = false;
  #isStopped = false;

  constructor(options: PollerOptions) {
    this.#options = options;
    this.outage = new OutageLog(options.log, "receiving from SQS");
  }

  get isStuck(): boolean {
    const limit = this.#options.settings.pollSeconds * 1000 + STUCK_MS;
    return [...this.#polls.values()].some((startedAt) => performance.now() - startedAt > limit);
  }

  /** A poll is open, and the last one left room: nothing seems to be waiting in the queue. */
  get keepsUp(): boolean {
    return this.#polls.size > 0 && !this.#wasFull;
  }

  /** Call it whenever there may be more room. */
  fill(takePartial = false): void {
    const fullBatch = Math.min(BATCH_LIMIT, this.#options.settings.concurrency);
    while (!this.#isStopped && !this.#isBackingOff && this.#polls.size < this.#wantedPolls) {
      const room = this.#options.room() - this.#reserved;
      if (room <= 0 || (room < fullBatch && this.#polls.size > 0)) return;
      if (room < fullBatch && !takePartial) {
        if (!this.#timer) this.#fillAfter(PARTIAL_LINGER_MS);
        return;
      }
      clearTimeout(this.#timer);
      this.#timer = undefined;
      this.#open(Math.min(room, fullBatch));
    }
  }

  /** Resolves when the open polls have returned and handed on their messages. */
  async stop(): Promise<void> {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    await Promise.all(this.#polls.keys());
  }

  #fillAfter(ms: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#isBackingOff = false;
      this.fill(true);
    }, ms);
  }

  #open(count: number): void {
    this.#reserved += count;
    const poll = this.#receive(count).then((messages) => {
      this.#reserved -= count;
      this.#polls.delete(poll);
      if (messages.length > 0) this.#options.onMessages(messages);
      this.fill();
    });
    this.#polls.set(poll, performance.now());
  }

  async #receive(count: number): Promise<ReceivedMessage[]> {
    try {
      const messages = await this.#options.receive(count);
      this.outage.succeeded();
      this.hasReceived = true;
      this.#wasFull = messages.length === count;
      // Twice what its slots take, for the messages that it may receive ahead.
      const most = 2 * Math.ceil(this.#options.settings.concurrency / BATCH_LIMIT);
      // A standard queue may answer short although it has more. A FIFO queue gives all that it can.
      if (messages.length === 0) this.#wantedPolls = Math.ceil(this.#wantedPolls / 2);
      else if (this.#wasFull || !this.#options.isFifo)
        this.#wantedPolls = Math.min(most, this.#wantedPolls + 1);
      return messages;
    } catch (error) {
      this.outage.failed(error);
      this.#wantedPolls = 1;
      this.#isBackingOff = true;
      if (!this.#isStopped) this.#fillAfter(backoff(this.outage.failures, FIRST_RETRY_MS, LONGEST_RETRY_MS));
      return [];
    }
  }
}
