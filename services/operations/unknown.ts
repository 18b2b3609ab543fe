import { type Database, inTransaction, withDatabase } from "../../db/connection.ts";
import { finishJob, lockJob } from "../../db/jobs.ts";
import { unknownJobs } from "../../db/operations/jobs.ts";
import type { Job } from "../../db/schema.ts";
import { checkValue } from "../app/event.ts";
import { idempotencyKeyOf, jobIdOf } from "../app/identity.ts";
import { consumerNamed } from "../app/topology.ts";
import { type Author, type Context, consumerNames, recordChange } from "./context.ts";
import { Refusal } from "./errors.ts";
import { isUnknown, type JobView, lockJobByKey, viewOf } from "./job.ts";
import { noteDecision, reopen } from "./reopen.ts";
import { STATE_WORDS } from "./words.ts";

export interface UnknownOutcome extends JobView {
  readonly firstCallAt: Date | null;
  /** What to look for at the provider. Null if the stored key is cut short. */
  readonly idempotencyKey: string | null;
  readonly canReconcile: boolean;
}

export type Verdict =
  /** `result` stands in for what `perform` would have returned, and goes to `record`. */
  | { readonly outcome: "happened"; readonly result?: unknown }
  | { readonly outcome: "not_happened" | "discarded" };

export async function listUnknown(
  { topology, pool }: Context,
  consumer: string | undefined,
  limit: number,
): Promise<UnknownOutcome[]> {
  const consumers = consumerNames(topology, consumer);
  const jobs = await withDatabase(pool, (db) => unknownJobs(db, consumers, limit));
  return jobs.map((job) => ({
    ...viewOf(job),
    firstCallAt: job.firstCallAt,
    idempotencyKey:
      job.key !== null && jobIdOf(job.consumer, job.key) === job.id
        ? idempotencyKeyOf(topology.app.name, topology.stage, job.consumer, job.key)
        : null,
    canReconcile: consumerNamed(topology, job.consumer).definition.reconcile !== undefined,
  }));
}

async function lockUnknown(tx: Database, consumer: string, key: string): Promise<Job> {
  const job = await lockJobByKey(tx, consumer, key);
  if (!isUnknown(job))
    throw new Refusal(`That job's outcome is not unknown: it is ${STATE_WORDS[job.state]}.`);
  if (job.state === "running") throw new Refusal("A worker has that job now. Look again in a moment.");
  return job;
}

const askAgain = (tx: Database, job: Job): Promise<void> =>
  reopen(tx, job, { change: { state: "unknown", until: null } });

/** Has a worker ask the provider now: about one job, or all of the consumer's. Returns how many. */
export async function reconcileNow(
  { topology, pool }: Context,
  { consumer, key }: { consumer: string; key?: string },
  author: Author,
): Promise<number> {
  if (!consumerNamed(topology, consumer).definition.reconcile) {
    throw new Refusal(
      `${consumer} has no reconcile function. Ask the provider, then use \`unknown resolve\`.`,
    );
  }
  const action = "unknown reconcile";
  if (key !== undefined) {
    return inTransaction(pool, async (tx) => {
      const job = await lockUnknown(tx, consumer, key);
      await recordChange(tx, author, { action, consumer, detail: { job: job.id, key: job.key } });
      await askAgain(tx, job);
      return 1;
    });
  }
  const jobs = await withDatabase(pool, async (db) => {
    const all = await unknownJobs(db, [consumer], Number.MAX_SAFE_INTEGER);
    if (all.length > 0) await recordChange(db, author, { action, consumer, detail: { count: all.length } });
    return all;
  });
  let asked = 0;
  for (const { id } of jobs) {
    await inTransaction(pool, async (tx) => {
      const job = await lockJob(tx, id);
      if (!job || !isUnknown(job) || job.state === "running") return;
      await askAgain(tx, job);
      asked += 1;
    });
  }
  return asked;
}

/** A person's answer to "did the call happen?". The job then goes on, unless it is discarded. */
export async function resolveUnknown(
  { topology, pool }: Context,
  { consumer, key }: { consumer: string; key: string },
  verdict: Verdict,
  author: Author,
): Promise<void> {
  const { definition } = consumerNamed(topology, consumer);
  if (verdict.outcome === "happened" && verdict.result === undefined && definition.record) {
    throw new Refusal(`${consumer} records a result. Give the JSON that its perform would have returned.`);
  }
  if (verdict.outcome === "happened" && definition.resultSchema) {
    const checked = await checkValue("The result", definition.resultSchema, verdict.result);
    if ("problem" in checked) throw new Refusal(checked.problem);
  }
  return inTransaction(pool, async (tx) => {
    const job = await lockUnknown(tx, consumer, key);
    if (job.result !== null) {
      throw new Refusal(
        "The provider has answered, and its result is kept. `unknown reconcile` has it recorded.",
      );
    }
    const detail = { job: job.id, key: job.key, outcome: verdict.outcome };
    await recordChange(tx, author, { action: "unknown resolve", consumer, detail });
    if (verdict.outcome === "discarded") {
      if (job.groupId !== null) {
        throw new Refusal("Discarding that job would let its group move on. Use `group skip` to say so.");
      }
      await finishJob(tx, job.id, "discarded");
      return noteDecision(tx, job, "discarded", author, { outcome: "unknown" });
    }
    const result = verdict.outcome === "happened" ? JSON.stringify(verdict.result ?? null) : null;
    await reopen(tx, job, {
      change: { state: "waiting", attempts: 0, until: null, unknownAt: null, result },
    });
    await noteDecision(tx, job, "resolved_by_person", author, verdict);
  });
}
