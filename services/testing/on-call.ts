import type { Pool } from "pg";
import { inTransaction } from "../../db/connection.ts";
import type { JobRow } from "../../db/schema.ts";
import { readEnvelope } from "../app/envelope.ts";
import { jobIdOf } from "../app/identity.ts";
import { consumerNamed, type Topology } from "../app/topology.ts";
import { letterBodies, readLetter, selectLetters } from "../deliveries/dead-letters.ts";
import { followReference } from "../events/large-events.ts";
import { pendingTimers } from "../events/timers.ts";
import { isDead } from "../jobs/job.ts";
import { rulesOf } from "../jobs/rules.ts";
import { apply, lockJob } from "../jobs/store/store.ts";

export interface TestDeadLetter {
  readonly id: number;
  readonly consumer: string;
  /** Null if the message was invalid. */
  readonly key: string | null;
  /** The event's data, or the whole body of a message that is no event. */
  readonly data: unknown;
  readonly reason: string | null;
}

export interface TestTimer {
  readonly name: string | null;
  readonly type: string;
  readonly data: unknown;
  readonly dueAt: Date;
}

/** What on-call would see and do. */
export interface OnCall {
  /** Open dead letters, oldest first. */
  deadLetters(): Promise<TestDeadLetter[]>;
  /** Pending timers, earliest first. */
  timers(): Promise<TestTimer[]>;
  /** Undefined until an attempt has been recorded. `attempts` counts its failures. */
  job(consumer: string, key: string): Promise<Pick<JobRow, "state" | "attempts" | "reason"> | undefined>;
  /** Gives the job fresh attempts, which the next `drain` runs. */
  redrive(letter: TestDeadLetter): Promise<void>;
  /** Gives the job up, or skips it if it heads a group. The next `drain` runs its `onGiveUp`. */
  discard(letter: TestDeadLetter, reason: string): Promise<void>;
}

const ALL = 2 ** 31 - 1;

async function dataOf(pool: Pool, body: string): Promise<unknown> {
  const envelope = await followReference(pool, readEnvelope(body));
  return envelope.kind === "event" ? envelope.data.value : body;
}

export function onCall(pool: Pool, topology: Topology): OnCall {
  const decide = ({ id }: TestDeadLetter, wish: "redrive" | "discard", reason: string): Promise<void> =>
    inTransaction(pool, async (tx) => {
      const letter = await readLetter(tx, id);
      const job = letter && (await lockJob(tx, letter.jobId));
      if (!job || !isDead(job)) throw new RangeError(`Dead letter ${id} does not wait for a decision.`);
      const kind = wish === "redrive" ? "redriven" : job.groupId === null ? "discarded" : "skipped";
      const rules = rulesOf(consumerNamed(topology, job.consumer), topology.app);
      await apply(tx, rules, job.id, { kind, author: { actor: "test", reason } });
    });

  return {
    deadLetters: () =>
      inTransaction(pool, async (db) => {
        const open = await selectLetters(db, {}, ALL);
        const bodies = await letterBodies(
          db,
          open.map(({ id }) => id),
        );
        const letters = [];
        for (const { id, consumer, key, reason } of open)
          letters.push({ id, consumer, key, reason, data: await dataOf(pool, bodies.get(id) ?? "") });
        return letters;
      }),

    async timers() {
      const timers = await inTransaction(pool, (db) => pendingTimers(db, {}, ALL));
      return Promise.all(
        timers.map(async ({ name, type, data, reference, dueAt }) => ({
          name,
          type,
          dueAt,
          data: reference ? await dataOf(pool, reference) : data,
        })),
      );
    },

    async job(consumer, key) {
      const id = jobIdOf(consumerNamed(topology, consumer).name, key);
      const job = await inTransaction(pool, (tx) => lockJob(tx, id));
      return job && { state: job.state, attempts: job.attempts, reason: job.reason };
    },

    redrive: (letter) => decide(letter, "redrive", "Redriven by a test."),
    discard: (letter, reason) => decide(letter, "discard", reason),
  };
}
