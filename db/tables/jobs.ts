import { sql } from "drizzle-orm";
import { boolean, check, index, integer, json, jsonb, text, uuid } from "drizzle-orm/pg-core";
import { instant, now, onceward, serial } from "./columns.ts";
import { CONSUMER_AND_TENANT } from "./tenants.ts";

// services/jobs/job.ts says what each state means, and services/jobs/store is the only writer of jobs.

export const JOB_STATES = [
  "running",
  "waiting",
  "unknown",
  "held",
  "exhausted",
  "invalid",
  "done",
  "discarded",
  "skipped",
  "cancelled",
  "expired",
  "superseded",
] as const;
export type JobState = (typeof JOB_STATES)[number];

const RESOLVED_STATES = ["done", "discarded", "skipped", "cancelled", "expired", "superseded"] as const;
export type ResolvedState = (typeof RESOLVED_STATES)[number];

export const isResolvedState = (state: string | undefined): state is ResolvedState =>
  RESOLVED_STATES.some((resolved) => resolved === state);

export const STEPS = ["attempt", "reconcile", "record", "give_up"] as const;
export type Step = (typeof STEPS)[number];

export const ENDINGS = ["attempts", "never_retry", "discard", "skip", "cancel", "expired"] as const;
export type EndedBy = (typeof ENDINGS)[number];

/** The cause of a job that stands for a group's head which no worker can read. */
export const UNREADABLE_HEAD = "No worker knows this event's type or version.";

/** The cause of a job that has asked for a long wait with no error behind it, and so is not stalled. */
export const PLANNED_WAIT = "It asked to wait.";

/** The cause of a job that an erasure gave up. It stops copies of the erased events, and no other event with its key. */
export const ERASED = "Its event was erased.";

/** A job is a consumer and a business key. A message with no readable key gets one with a null key. */
const jobColumns = () => ({
  id: uuid("id").primaryKey(),
  consumer: text("consumer").notNull(),
  /** For people: a long key is cut short. `id` is the identity. */
  key: text("key"),
  state: text("state").$type<JobState>().notNull(),
  groupId: text("group_id"),
  tenant: text("tenant"),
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
  /** Why it was given up. Until the job is resolved, `onGiveUp` has yet to commit, or a call to be settled. */
  endedBy: text("ended_by").$type<EndedBy>(),
  /** Its last failure was a `NeverRetry`, whatever attempts it had left. */
  neverRetry: boolean("never_retry").notNull().default(false),
  /** The last reason for a failure or wait, in full and as a label to group by. */
  reason: text("reason"),
  cause: text("cause"),
  /** The file and line in the app's code from which that failure came. */
  thrownFrom: text("thrown_from"),
  /** The singleton under which it last started. */
  singleton: uuid("singleton"),
  /** The job that superseded it. */
  successor: uuid("successor"),
  createdAt: now("created_at"),
  updatedAt: now("updated_at"),
});

const outcome = () => jsonb("outcome").$type<{ text: string; good: boolean }>();

/** Jobs that have begun and not ended. One that succeeds at once in the database never has a row here. */
export const openJobs = onceward.table("open_jobs", { ...jobColumns(), outcome: outcome() }, (job) => [
  index("open_jobs_state").on(job.consumer, job.state),
  index("open_jobs_singleton").on(job.singleton).where(sql`${job.singleton} is not null`),
  index("open_jobs_group").on(job.groupId).where(sql`${job.groupId} is not null`),
  // Only a running job has a step.
  index("open_jobs_tenant_running")
    .on(CONSUMER_AND_TENANT)
    .where(sql`num_nulls(${job.tenant}, ${job.step}) = 0`),
  check("open_jobs_possible_state", sql`onceward.is_possible_job(state, step, until, unknown_at)`),
]);

/** The ten seconds in which a job ended. An index holds each of them once, with six bytes for each of its jobs. */
export const FINISHED_PERIOD = `date_bin('10 seconds', "resolved_at", 'epoch')`;

/** It ended without its effect. */
export const WAS_GIVEN_UP = `(("details" ->> 'state') is not null)`;

/** Jobs that have ended. Each stops duplicates for good, so it is narrow: a ninth column would add 8 bytes to every row. */
export const finishedJobs = onceward.table(
  "finished_jobs",
  {
    id: uuid("id").primaryKey(),
    resolvedAt: now("resolved_at"),
    eventId: uuid("event_id"),
    consumer: text("consumer").notNull(),
    key: text("key"),
    groupId: text("group_id"),
    tenant: text("tenant"),
    /** All in which it differs from a job that was done at once. `onceward.resolve_job` writes it, and `jobs` reads it. */
    details: jsonb("details"),
  },
  (job) => [
    index("finished_jobs_period").on(job.consumer, sql.raw(FINISHED_PERIOD)),
    index("finished_jobs_given_up").on(job.consumer, job.resolvedAt).where(sql.raw(WAS_GIVEN_UP)),
    index("finished_jobs_group").on(job.groupId, job.resolvedAt).where(sql`${job.groupId} is not null`),
    index("finished_jobs_tenant")
      .on(job.consumer, job.tenant, job.resolvedAt)
      .where(sql`${job.tenant} is not null`),
  ],
);

/** Open and finished jobs alike, to read. With `resolved_at is null`, PostgreSQL reads only the open ones. */
export const jobs = onceward
  .view("jobs", { ...jobColumns(), resolvedAt: instant("resolved_at"), outcome: outcome() })
  .existing();

/**
 * What a worker writes while a step runs. It is not in `open_jobs`, because a handler's transaction at
 * REPEATABLE READ or above could never finish a row that has changed since it began.
 */
export const heartbeats = onceward.table("heartbeats", {
  jobId: uuid("job_id").primaryKey(),
  /** The lease that was renewed, and when it now ends. */
  fence: integer("fence").notNull(),
  until: instant("until").notNull(),
  /** The last value of `progress`, as JSON. It stays from one attempt to the next. */
  checkpoint: text("checkpoint"),
  /** When the checkpoint last changed. */
  progressedAt: instant("progressed_at"),
});

export type HistoryKind =
  | "failed"
  | "crashed"
  | "invalid"
  | "exhausted" // detail: { neverRetry } if that was why
  | "deferred"
  | "interrupted" // the database failed under the handler
  | "unknown"
  | "reconciled" // detail: { outcome }
  | "held"
  | "possible_duplicate"
  | "late_answer" // detail: { result } or none, for an error
  | "reopened"
  | "dead_lettered"
  | "redriven" // detail: { actor, deadLetter, replacedBody, correctedBody }
  | "resolved_by_person"
  | "email_reported" // by SES. reason: the report's type
  | "given_up" // `onGiveUp` committed
  | "discarded"
  | "skipped"
  | "cancelled" // detail: { actor }
  | "expired"
  | "result" // detail: { result }, or none if it was too large to keep
  | "erased"; // given up, because its event was

/** What happened to a job on its way. One that succeeds at once has no history, unless it keeps its result. */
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
    /** A failure's frames, with no message. */
    stack: text("stack"),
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

export type JobRow = Omit<typeof openJobs.$inferSelect, "outcome"> & { resolvedAt: Date | null };
