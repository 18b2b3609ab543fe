import type { ClientBase, Pool } from "pg";
import type { TransactionAdapter } from "./adapters.ts";
import type { EventDefinition, EventInput } from "./event.ts";
import type { ScheduleOptions } from "./schedule.ts";

/** When to send an event that is not to be sent at once. */
export type PublishOptions = (
  | { readonly at: Date; readonly afterSeconds?: undefined }
  | { readonly afterSeconds: number; readonly at?: undefined }
) & {
  /** For `cancel`. Publishing under the name of a pending event replaces that event. */
  readonly name?: string;
  /** With a name: the event is due no later than this long after the first of those that it replaced. */
  readonly maxWaitSeconds?: number;
};

export interface PublishAllOptions<Finished extends EventDefinition = EventDefinition> {
  /** Published once, when every consumer has finished or given up each event of the list. */
  readonly whenFinished?: { readonly event: Finished; readonly data: EventInput<Finished> };
}

export interface Published {
  /** In the order of the list. */
  readonly eventIds: string[];
  /** Set if there is a `whenFinished` event, whose ID it also is. */
  readonly batchId: string | undefined;
}

/** Each of a batch's events is counted once, so the last three add up to the first. */
export interface BatchCounts {
  readonly total: number;
  /** Every consumer has its result. */
  readonly done: number;
  /** Finished, but at least one consumer gave it up. */
  readonly givenUp: number;
  /** A consumer still owes it. */
  readonly open: number;
}

/** What a handler can do in its job's transaction. All of it commits or rolls back with the job. */
export interface Publisher {
  /** Sends the event after the commit or, with `at` or `afterSeconds`, when it is due. Returns its ID. */
  publish<Event extends EventDefinition>(
    event: Event,
    data: EventInput<Event>,
    options?: PublishOptions,
  ): Promise<string>;
  /** True if an event of this name was pending: it will never be sent. False if there is none, or it was sent. */
  cancel(name: string): Promise<boolean>;
  /** Publishes an event for each item, in few statements. If one item is invalid, it writes none. */
  publishAll<Event extends EventDefinition, Finished extends EventDefinition>(
    event: Event,
    list: readonly EventInput<Event>[],
    options?: PublishAllOptions<Finished>,
  ): Promise<Published>;
  /** In the handler of a `whenFinished` event, the batch's ID is `event.id`. Throws if there is no such batch. */
  batchCounts(batchId: string): Promise<BatchCounts>;
  /** True only if the job will never have its effect. */
  cancelJob(consumer: ConsumerName, key: string): Promise<boolean>;
  /** Sets the schedule of this name, or replaces it. */
  setSchedule<Event extends EventDefinition>(name: string, schedule: ScheduleOptions<Event>): Promise<void>;
  /** False if there was none. */
  removeSchedule(name: string): Promise<boolean>;
}

/** A consumer, or its name. */
export type ConsumerName = string | { readonly name: string };

export interface JobStatus {
  readonly state:
    | "queued"
    | "running"
    /** For a retry, its turn or its tenant. */
    | "waiting"
    /** Its outside call may have happened, and the provider is being asked. */
    | "unknown"
    // These three need a person.
    | "held"
    | "exhausted"
    | "invalid"
    // These have ended.
    | "done"
    | "discarded"
    | "skipped"
    | "cancelled"
    | "expired"
    | "superseded";
  /** How many attempts have failed. */
  readonly attempts: number;
  /** What `progress` last saved, until the job ends. */
  readonly progress: unknown;
  /** With `keepResult`, what the handler returned. */
  readonly result: unknown;
  /** Why it last failed, waits or was given up. For a job that is done, why its result was not kept. */
  readonly error: string | undefined;
  /** The key of the job that superseded it. */
  readonly supersededBy?: string;
}

/** A transaction of any copy of Drizzle, a `pg` client on which you have begun one, or an adapter such as `fromPrisma(tx)`. */
export type CallerTransaction =
  | { execute(query: never): PromiseLike<unknown>; rollback(): never }
  | ClientBase
  | (TransactionAdapter & { readonly totalCount?: undefined });

/** For a read, a pool or Drizzle's `db` will do too. */
export type CallerDatabase = CallerTransaction | Pool | { execute(query: never): PromiseLike<unknown> };

/** One consumer's work on one event. */
export interface ErasedWork {
  readonly consumer: string;
  readonly eventId: string;
}

export interface Erasure {
  /** How many events were about the subject. */
  readonly events: number;
  /** How many of them were pending timers, which are now cancelled. */
  readonly timers: number;
  /** Work that was owed, and now will not run. */
  readonly givenUp: readonly ErasedWork[];
  /** The part of `givenUp` whose message may be in SQS. The worker that receives it deletes it. */
  readonly inQueue: readonly ErasedWork[];
  /** Jobs that are running, or whose outside call may have happened. Their data stays until they end. */
  readonly stillOpen: readonly (ErasedWork & { readonly jobId: string; readonly state: string })[];
}

export interface EraseOptions {
  /** For the audit list. The app's name by default. */
  readonly actor?: string;
  readonly reason?: string;
}

/** A `Publisher` for code outside a handler. All of it commits or rolls back with `tx`. */
export interface AppPublisher {
  /** Sends the event after the commit or, with `at` or `afterSeconds`, when it is due. Returns its ID. */
  publish<Event extends EventDefinition>(
    tx: CallerTransaction,
    event: Event,
    data: EventInput<Event>,
    options?: PublishOptions,
  ): Promise<string>;
  /** True if an event of this name was pending: it will never be sent. False if there is none, or it was sent. */
  cancel(tx: CallerTransaction, name: string): Promise<boolean>;
  /** Publishes an event for each item, in few statements. If one item is invalid, it writes none. */
  publishAll<Event extends EventDefinition, Finished extends EventDefinition>(
    tx: CallerTransaction,
    event: Event,
    list: readonly EventInput<Event>[],
    options?: PublishAllOptions<Finished>,
  ): Promise<Published>;
  batchCounts(tx: CallerTransaction, batchId: string): Promise<BatchCounts>;
  /** The pending event of this name, or undefined if there is none: it was never set, or is sent or cancelled. */
  timer(db: CallerDatabase, name: string): Promise<{ readonly dueAt: Date } | undefined>;
  /** How the job is doing, or undefined if there is none. */
  job(db: CallerDatabase, consumer: ConsumerName, key: string): Promise<JobStatus | undefined>;
  /** Resolves when the job has ended or needs a person. It also waits for a job that does not exist yet. */
  waitForJob(
    db: CallerDatabase,
    consumer: ConsumerName,
    key: string,
    options?: { readonly signal?: AbortSignal },
  ): Promise<JobStatus>;
  /** True only if the job will never have its effect. */
  cancelJob(tx: CallerTransaction, consumer: ConsumerName, key: string): Promise<boolean>;
  /** Sets the schedule of this name, or replaces it. */
  setSchedule<Event extends EventDefinition>(
    tx: CallerTransaction,
    name: string,
    schedule: ScheduleOptions<Event>,
  ): Promise<void>;
  /** False if there was none. */
  removeSchedule(tx: CallerTransaction, name: string): Promise<boolean>;
  /** Removes all that Onceward stores of the events about `subject`, and gives up those that have not run. */
  erase(tx: CallerTransaction, subject: string, options?: EraseOptions): Promise<Erasure>;
}
