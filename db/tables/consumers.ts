import { integer, json, primaryKey, real, text } from "drizzle-orm/pg-core";
import { instant, now, onceward, serial } from "./columns.ts";

/** What all of a consumer's workers share. A row appears when it is first needed. */
export const consumers = onceward.table("consumers", {
  name: text("name").primaryKey(),
  pausedAt: instant("paused_at"),
  pausedReason: text("paused_reason"),
  resumedAt: instant("resumed_at"),
  /** The latest error that kept a job from its result. It may quote a message. */
  lastError: text("last_error"),
  lastErrorAt: instant("last_error_at"),
  /** The rate limit's next free slot. */
  nextSlotAt: instant("next_slot_at"),
  /** Renewed by any worker whose breaker is open. */
  breakerOpenUntil: instant("breaker_open_until"),
  breakerReason: text("breaker_reason"),
  breakerOpenedAt: instant("breaker_opened_at"),
  /** Renewed by any worker with a job that has long waited for a lock: which one, and who holds it. */
  blockedUntil: instant("blocked_until"),
  blockedBy: text("blocked_by"),
  /** Renewed by any worker whose process has long taken no job, so that one can run alone. */
  isolatedUntil: instant("isolated_until"),
  isolatedSince: instant("isolated_since"),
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
    /** The wake messages among those. */
    woken: integer("woken").notNull().default(0),
    /** Steps that ended in an error, whether or not it spent an attempt. */
    setbacks: integer("setbacks").notNull().default(0),
    /** Those of them that spent no attempt, though a provider refused the call or did not answer it. */
    putOff: integer("put_off").notNull().default(0),
    /** The time that jobs were at work, added up. */
    busySeconds: real("busy_seconds").notNull().default(0),
    /** Seconds in which a worker had messages in hand. A frozen one reports none. */
    working: integer("working").notNull().default(0),
    /** The longest that a message waited for its first receive. */
    waitedSeconds: real("waited_seconds").notNull().default(0),
    /** Events that the supervisor found in no queue, and sent again. */
    resent: integer("resent").notNull().default(0),
    backlog: real("backlog"),
    inFlight: real("in_flight"),
    /** Owed work, wherever it waits, as `countWaiting` gives it. */
    waiting: real("waiting"),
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
