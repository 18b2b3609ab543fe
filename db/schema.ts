import { sql } from "drizzle-orm";
import {
  bigint,
  boolean,
  index,
  integer,
  json,
  pgSchema,
  primaryKey,
  real,
  text,
  timestamp,
  uuid,
} from "drizzle-orm/pg-core";

// Bodies and results are `text` or `json`, never `jsonb`, which refuses some valid JSON (\u0000).

export const onceward = pgSchema("onceward");

const instant = (name: string) => timestamp(name, { withTimezone: true });
const now = (name: string) => instant(name).notNull().defaultNow();
const serial = () => bigint("id", { mode: "number" }).primaryKey().generatedAlwaysAsIdentity();

export type ResolvedState = "done" | "discarded" | "skipped";
export type JobState =
  | "running" // a worker holds its lease
  | "waiting" // for its next attempt
  | "unknown" // for `reconcile`
  | "held" // for a person, because nobody can tell what happened
  | "exhausted"
  | "invalid"
  | ResolvedState;
export type Step = "attempt" | "reconcile" | "record";

/** One row a consumer and business key. A message with no readable key gets a row with a null key. */
export const jobs = onceward.table(
  "jobs",
  {
    id: uuid("id").primaryKey(),
    consumer: text("consumer").notNull(),
    /** For people: a long key is cut short. `id` is the identity. */
    key: text("key"),
    state: text("state").$type<JobState>().notNull(),
    groupId: text("group_id"),
    /** The event and message that last ran it. */
    eventId: uuid("event_id"),
    messageId: text("message_id"),
    /** Attempts spent. */
    attempts: integer("attempts").notNull().default(0),
    /** Rises with each lease. A worker whose number is behind cannot commit. */
    fence: integer("fence").notNull().default(0),
    step: text("step").$type<Step>(),
    /** Running: when the lease ends. Waiting or unknown: the earliest next step. */
    until: instant("until"),
    /** The step that was running when a lease was last found expired. That step next runs alone. */
    crashedStep: text("crashed_step").$type<Step>(),
    ranAlone: boolean("ran_alone").notNull().default(false),
    firstCallAt: instant("first_call_at"),
    /** When a call last lost its answer. Only an answer, from the provider or a person, clears it. */
    unknownAt: instant("unknown_at"),
    /** `perform`'s result as JSON, kept while `record` has yet to commit. */
    result: text("result"),
    /** The last reason for a failure or wait, in full and as a label to group by. */
    reason: text("reason"),
    cause: text("cause"),
    createdAt: now("created_at"),
    updatedAt: now("updated_at"),
    resolvedAt: instant("resolved_at"),
  },
  (job) => [
    index("jobs_unresolved").on(job.consumer, job.state).where(sql`${job.resolvedAt} is null`),
    index("jobs_resolved").on(job.consumer, job.resolvedAt).where(sql`${job.resolvedAt} is not null`),
  ],
);

export type HistoryKind =
  | "failed"
  | "crashed"
  | "invalid"
  | "exhausted"
  | "deferred"
  | "interrupted" // the database failed under the handler
  | "unknown"
  | "reconciled" // detail: { outcome }
  | "held"
  | "possible_duplicate"
  | "late_answer" // detail: { result } or none, for an error
  | "reopened"
  | "dead_lettered"
  | "redriven"
  | "resolved_by_person"
  | "discarded"
  | "skipped";

/** What happened to a job on its way. One that succeeds at once has no history. */
export const history = onceward.table(
  "history",
  {
    id: serial(),
    at: instant("at").notNull().default(sql`clock_timestamp()`),
    consumer: text("consumer").notNull(),
    jobId: uuid("job_id").notNull(),
    kind: text("kind").$type<HistoryKind>().notNull(),
    attempt: integer("attempt"),
    messageId: text("message_id"),
    reason: text("reason"),
    detail: json("detail").$type<Record<string, unknown>>(),
  },
  (entry) => [
    index("history_job").on(entry.jobId),
    index("history_message").on(entry.messageId),
    index("history_at").on(entry.at),
    index("history_settled")
      .on(entry.at)
      .where(sql`${entry.kind} in ('reconciled', 'resolved_by_person', 'possible_duplicate')`),
  ],
);

export const outbox = onceward.table(
  "outbox",
  {
    /** Within a group, IDs rise in commit order. Across groups they do not. */
    id: serial(),
    eventId: uuid("event_id").notNull().unique(),
    type: text("type").notNull(),
    topic: text("topic").notNull(),
    groupId: text("group_id"),
    body: text("body").notNull(),
    createdAt: now("created_at"),
    publishedAt: instant("published_at"),
    refusals: integer("refusals").notNull().default(0),
    retryAt: instant("retry_at"),
    reason: text("reason"),
  },
  (event) => [
    index("outbox_unpublished").on(event.groupId, event.id).where(sql`${event.publishedAt} is null`),
    index("outbox_published").on(event.publishedAt).where(sql`${event.publishedAt} is not null`),
  ],
);

/** `publish` locks its group's row until commit, so that a group's events are numbered in commit order. */
export const groupLocks = onceward.table(
  "group_locks",
  { groupId: text("group_id").primaryKey(), usedAt: now("used_at") },
  (lock) => [index("group_locks_used").on(lock.usedAt)],
);

/**
 * Events for which a consumer has no result yet. `publish` adds one row a consumer, and resolving
 * the job removes it. For an ordered consumer, a group's row with the lowest position is its head.
 */
export const openEvents = onceward.table(
  "open_events",
  {
    consumer: text("consumer").notNull(),
    eventId: uuid("event_id").notNull(),
    /** Null unless the consumer is ordered. */
    groupId: text("group_id"),
    /** The outbox ID or, for another producer's event, a number from the same sequence. */
    position: bigint("position", { mode: "number" }).notNull(),
    createdAt: now("created_at"),
  },
  (open) => [
    primaryKey({ columns: [open.eventId, open.consumer] }),
    index("open_events_order")
      .on(open.consumer, open.groupId, open.position)
      .where(sql`${open.groupId} is not null`),
  ],
);

/** A full copy of a message, and where it belongs. */
const storedMessage = () => ({
  consumer: text("consumer").notNull(),
  /** The body's ID (`bodyIdOf`) until a worker has read the key. It may have no row in `jobs`. */
  jobId: uuid("job_id").notNull(),
  eventId: uuid("event_id").notNull(),
  groupId: text("group_id"),
  messageId: text("message_id").notNull(),
  body: text("body").notNull(),
  attributes: json("attributes").$type<Record<string, unknown>>().notNull(),
  enqueuedAt: instant("enqueued_at").notNull(),
});

export type WaitsFor = "time" | "turn" | "person" | "newer_worker";

/** Messages that left SQS to wait here. A row stays until its job is resolved or dead-lettered. */
export const parked = onceward.table(
  "parked",
  {
    /** `bodyIdOf`, so that copies are parked once. */
    id: uuid("id").primaryKey(),
    ...storedMessage(),
    waitsFor: text("waits_for").$type<WaitsFor>().notNull(),
    /** When the supervisor next sends a wake message. Null while it waits for its turn or a person. */
    dueAt: instant("due_at"),
    /** Set while a wake message is out that no worker has taken. */
    wakeId: uuid("wake_id"),
    wakes: integer("wakes").notNull().default(0),
    /** Wake messages that reached the DLQ since a worker last took one. */
    lostWakes: integer("lost_wakes").notNull().default(0),
    parkedAt: now("parked_at"),
  },
  (message) => [
    index("parked_due").on(message.dueAt).where(sql`${message.dueAt} is not null`),
    index("parked_job").on(message.jobId),
    index("parked_event").on(message.consumer, message.eventId),
  ],
);

export const deadLetters = onceward.table(
  "dead_letters",
  {
    id: serial(),
    ...storedMessage(),
    key: text("key"),
    /** The queue's DLQ, a subscription's DLQ, or a parked message whose job gave up. */
    source: text("source").$type<"queue" | "subscription" | "parked">().notNull(),
    receiveCount: integer("receive_count").notNull(),
    cause: text("cause").notNull(),
    deadAt: now("dead_at"),
    /** Set while a redrive is under way; cleared if the job gives up again. */
    redrivenAt: instant("redriven_at"),
    redrives: integer("redrives").notNull().default(0),
    resolvedAt: instant("resolved_at"),
    resolution: text("resolution").$type<ResolvedState>(),
  },
  (letter) => [
    index("dead_letters_job").on(letter.jobId),
    index("dead_letters_open")
      .on(letter.consumer, letter.cause, letter.id)
      .where(sql`${letter.resolvedAt} is null`),
    index("dead_letters_resolved").on(letter.resolvedAt).where(sql`${letter.resolvedAt} is not null`),
  ],
);

/** What all of a consumer's workers share. A row appears when it is first needed. */
export const consumers = onceward.table("consumers", {
  name: text("name").primaryKey(),
  pausedAt: instant("paused_at"),
  pausedReason: text("paused_reason"),
  /** The rate limit's next free slot. */
  nextSlotAt: instant("next_slot_at"),
  /** Renewed by any worker whose breaker is open. */
  breakerOpenUntil: instant("breaker_open_until"),
  breakerReason: text("breaker_reason"),
});

/** A consumer's numbers in 10 s buckets. Workers add the counts; the supervisor samples the queue. */
export const activity = onceward.table(
  "activity",
  {
    consumer: text("consumer").notNull(),
    bucket: instant("bucket").notNull(),
    completed: integer("completed").notNull().default(0),
    duplicates: integer("duplicates").notNull().default(0),
    failed: integer("failed").notNull().default(0),
    /** Messages that workers took off the queue, whether finished, duplicate or parked. */
    deleted: integer("deleted").notNull().default(0),
    backlog: real("backlog"),
    inFlight: real("in_flight"),
  },
  (row) => [primaryKey({ columns: [row.consumer, row.bucket] })],
);

/** Who changed what, when and why. Never pruned. */
export const audit = onceward.table("audit", {
  id: serial(),
  at: now("at"),
  actor: text("actor").notNull(),
  action: text("action").notNull(),
  consumer: text("consumer"),
  reason: text("reason").notNull(),
  detail: json("detail").$type<Record<string, unknown>>().notNull(),
});

/** What SES reported about each job's email. */
export const emailEvents = onceward.table(
  "email_events",
  {
    jobId: uuid("job_id").notNull(),
    sesMessageId: text("ses_message_id").notNull(),
    type: text("type").notNull(),
    at: now("at"),
  },
  (event) => [
    primaryKey({ columns: [event.jobId, event.sesMessageId, event.type] }),
    index("email_events_at").on(event.at),
  ],
);

/** Addresses, in lower case, that bounced for good or complained. */
export const suppressedAddresses = onceward.table("suppressed_addresses", {
  address: text("address").primaryKey(),
  reason: text("reason").$type<"bounce" | "complaint">().notNull(),
  at: now("at"),
});

export type Job = typeof jobs.$inferSelect;
export type ParkedMessage = typeof parked.$inferSelect;
export type DeadLetter = typeof deadLetters.$inferSelect;
