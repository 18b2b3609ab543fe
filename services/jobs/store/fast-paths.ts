import type { Answer } from "../../../db/pipeline.ts";
import { type Bound, type Parameter, type Prepared, prepared, type Statement } from "../../../db/prepared.ts";
import { column, readRows } from "../../../db/rows.ts";
import { arrayText, storable, storableKey } from "../../../db/values.ts";
import { encodeKey } from "../../app/identity.ts";
import { closeHead } from "../../deliveries/groups.ts";
import type { Work } from "../../runtime/content.ts";
import type { Delivery, Lease } from "../inputs.ts";
import { stateAfter } from "../job.ts";
import { firstHeartbeatSeconds, type Rules } from "../rules.ts";

// What nearly every job does, written in SQL so that it costs no round trip of its own: a new job's
// claim goes with BEGIN, and its completion with COMMIT. test/jobs/fast-paths.test.ts holds these
// statements to what the machine would decide.

/** "known" is a job that has a row, is busy elsewhere, is not its group's head or may not be its event's. The store must decide. */
export type Claim = "claimed" | "duplicate" | "known";

/** In the order of the functions' arguments. */
const FIELDS: ((delivery: Delivery<Work>) => Parameter)[] = [
  ({ jobId }) => jobId,
  ({ content }) => storableKey(content.key),
  ({ eventId }) => eventId,
  ({ groupId }) => groupId,
  ({ content }) => content.event.type,
  ({ contentId }) => contentId ?? null,
  ({ content }) => encodeKey(content.key),
];

/** If one of the jobs has expired by the database's clock, no letter comes, and the machine decides for all. */
const claiming = (call: string): Prepared =>
  prepared(
    `select case when $1::float8 is null or extract(epoch from clock_timestamp()) < $1 then ${call} else '' end as letters`,
  );

const CLAIM_ONE = claiming("onceward.start_new_job($2, $3, $4, $5, $6, $7, $8, $9, $10)");
const CLAIM_ALL = claiming("onceward.start_new_jobs($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)");

/**
 * Claims jobs which have no row yet. With no lease they are inserted as done, for the handler's own
 * transaction to commit or roll back. A job in a group must then come alone.
 */
export function claimStatement(
  rules: Rules,
  deliveries: readonly Delivery<Work>[],
  { leases }: { leases: boolean },
): Bound {
  const { consumer, expiresAfterSeconds: lifetime } = rules;
  const oldest = (): number => Math.min(...deliveries.map(({ content }) => content.event.time.getTime()));
  const expiry = lifetime === undefined ? null : String(oldest() / 1000 + lifetime);
  const keepsKeys = String(!Number.isFinite(rules.keyRetentionDays));
  const [only] = deliveries;
  if (only && deliveries.length === 1 && !leases)
    return CLAIM_ONE.with(expiry, consumer, ...FIELDS.map((of) => of(only)), keepsKeys);
  const forLease = leases
    ? [
        arrayText(deliveries.map(({ message }) => storable(message.id))),
        String(rules.stepSeconds),
        firstHeartbeatSeconds(rules)?.toString() ?? null,
      ]
    : [null, null, null];
  const lists = FIELDS.map((of) => arrayText(deliveries.map(of)));
  return CLAIM_ALL.with(expiry, consumer, ...lists, keepsKeys, ...forLease);
}

const CLAIMS: Partial<Record<string, Claim>> = { c: "claimed", d: "duplicate" };

/** In the order of the deliveries. */
export function readClaims(result: Answer | undefined, deliveries: readonly unknown[]): Claim[] {
  const letters = column.text(result?.rows[0]?.letters ?? null);
  return deliveries.map((_, at) => CLAIMS[letters.charAt(at)] ?? "known");
}

export const firstLease = (at: Date): Lease => ({
  step: "attempt",
  fence: 1,
  attempt: 1,
  startedAt: at,
  firstCallAt: at,
  job: { result: null, endedBy: null, reason: null },
  isFirstCall: true,
  checkpoint: null,
});

/** The SQLSTATE that completing raises when the lease has passed to another worker. */
export const STALE_LEASE = "OW001";

/** Statements for a step's own transaction and, if need be, for after it. The last gives the group's follower. */
export interface Completion {
  readonly closing: Statement[];
  readonly afterwards: Statement[];
}

interface Snapshot {
  readonly seesLatestCommits: boolean;
}

const FINISH = prepared("select onceward.finish_job($1, $2, $3, null) as follower");
const FINISH_FIRST = prepared("select onceward.finish_first_leases($1), null as follower");
const RESOLVE = prepared("select from onceward.resolve_job($1, $2, $3)");
const NOTE_GIVEN_UP = prepared(
  "insert into onceward.history (consumer, job_id, kind) values ($1, $2, 'given_up')",
);

function completionOf(consumer: string, jobId: string, lease: Lease, snapshot: Snapshot): Completion {
  const { step, fence, job } = lease;
  const state = step === "give_up" && job.endedBy ? stateAfter(job.endedBy) : "done";
  const history = state === "done" ? [] : [NOTE_GIVEN_UP.with(consumer, jobId)];
  // An older snapshot would miss a follower that was parked meanwhile. If the worker dies between the
  // two transactions, the message comes back as a duplicate, and that does what is left.
  return snapshot.seesLatestCommits
    ? { closing: [...history, FINISH.with(jobId, state, String(fence))], afterwards: [] }
    : {
        closing: [...history, RESOLVE.with(jobId, state, String(fence))],
        afterwards: [FINISH.with(jobId, state, null)],
      };
}

/** The machine's `committed`, for jobs that hold a lease. */
export function completion(
  { consumer, isOrdered, hasSingletons }: Rules,
  jobs: readonly { jobId: string; lease: Lease }[],
  snapshot: Snapshot,
): Completion {
  const areFirst = jobs.every(({ lease }) => lease.fence === 1 && lease.step === "attempt");
  if (areFirst && !isOrdered && !hasSingletons && snapshot.seesLatestCommits) {
    return { closing: [FINISH_FIRST.with(arrayText(jobs.map(({ jobId }) => jobId)))], afterwards: [] };
  }
  const all = jobs.map(({ jobId, lease }) => completionOf(consumer, jobId, lease, snapshot));
  return {
    closing: all.flatMap(({ closing }) => closing),
    afterwards: all.flatMap(({ afterwards }) => afterwards),
  };
}

/** The same for a group's head that was claimed with no lease, and so is stored as done already. */
export function headCompletion(
  { consumer }: Rules,
  { jobId, eventId }: Delivery,
  { seesLatestCommits }: Snapshot,
): Completion {
  // A transaction of its own must take the job's lock again, or it can deadlock with a copy of the message.
  return seesLatestCommits
    ? { closing: [closeHead(consumer, jobId, eventId)], afterwards: [] }
    : { closing: [], afterwards: [FINISH.with(jobId, "done", null)] };
}

export const readFollower = (result: Answer | undefined): string | undefined =>
  readRows(result?.rows ?? [], { follower: column.nullable(column.text) })[0]?.follower ?? undefined;
