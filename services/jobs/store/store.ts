import { sql } from "drizzle-orm";
import type { Pool } from "pg";
import { assertCommitted, beginStatements, type Database, withConnection } from "../../../db/connection.ts";
import { type Queryable, queryRows, runEach, uuidArray } from "../../../db/queryable.ts";
import { readSettledKeys, settleKeys } from "../../deliveries/keys.ts";
import { joinSingletons, readSingletons } from "../../deliveries/singletons.ts";
import type { Work } from "../../runtime/content.ts";
import { listOf, lockTenantsStatement, NOW, readNow, readTenants, saveTenants } from "../../tenants/store.ts";
import type { Decision } from "../decision.ts";
import { type Delivery, hasWork, type Input, tenantOf, type WorkerInput } from "../inputs.ts";
import { holdsSingleton, type Job, type JobIdentity, newJob } from "../job.ts";
import { decide, identityOf } from "../machine.ts";
import type { Rules } from "../rules.ts";
import { countGivenUpInRow, mayBeGivenUp } from "./given-up-row.ts";
import { earlierJobId, type Loaded, loadStatements, readLoaded, type Wanted } from "./load.ts";
import { readFollowers, saveStatements } from "./save.ts";

// The only writer of jobs: it locks and loads jobs in one round trip, lets the machine decide,
// and writes the decisions in one more.

export interface Request extends Wanted {
  readonly input: Input;
  /** Who the job is if it has no row, for an input that brings no message. */
  readonly identity?: JobIdentity;
}

export interface Applied extends Decision {
  /** The group's parked message whose turn has come. */
  readonly follower?: string;
}

/** The delivery's event has another key than the worker derived, so nothing was decided. */
export interface OtherKey {
  readonly storedKey: string;
}

/** The delivery, unless it has no key, or a lease shows that its key is the stored one. */
function unsettled(input: WorkerInput): Delivery<Work> | undefined {
  const hasLease = "lease" in input && input.lease !== undefined;
  return !hasLease && hasWork(input.delivery) ? input.delivery : undefined;
}

function decideOn(rules: Rules, { jobId, input, identity }: Request, { job, facts }: Loaded): Decision {
  const known = "delivery" in input ? identityOf(rules.consumer, input.delivery) : identity;
  const subject = job ?? (known && newJob(known, facts.now));
  if (!subject) throw new RangeError(`There is no job ${jobId}.`);
  return decide(subject, input, rules, facts);
}

const withFollower = (decision: Decision, followers: Map<string, string | null>): Applied => ({
  ...decision,
  follower: followers.get(decision.job.id) ?? undefined,
});

/**
 * A transaction of its own for a worker's inputs, in two round trips. It waits for no job's lock, so
 * that a busy job does not hold up the others, and answers undefined for such a job.
 */
export function applyAll(
  pool: Pool,
  rules: Rules,
  inputs: readonly WorkerInput[],
): Promise<(Applied | OtherKey | undefined)[]> {
  const requests = inputs.map((input) => ({ jobId: input.delivery.jobId, input }));
  // A transaction gets a lock that it holds already, so a job that comes twice counts as busy here.
  const seen = new Set<string>();
  const distinct = requests.filter((request) => {
    const ids = [request.jobId, earlierJobId(request) ?? request.jobId];
    if (ids.some((id) => seen.has(id))) return false;
    for (const id of ids) seen.add(id);
    return true;
  });
  const names = distinct.flatMap(({ input }) => tenantOf(rules, input.delivery) ?? []);
  return withConnection(pool, async (connection) => {
    const settling = settleKeys(
      rules.consumer,
      distinct.flatMap(({ input }) => unsettled(input) ?? []),
    );
    const opening = [...beginStatements(), ...settling];
    const joining = joinSingletons(
      rules.consumer,
      distinct.map(({ input }) => input.delivery).filter(hasWork),
    );
    const loading = [...opening, ...joining, ...loadStatements(rules, distinct, { waitsForLocks: false })];
    const ofTenants = names.length > 0 ? [lockTenantsStatement(rules.consumer, listOf(names)), NOW] : [];
    const answers = await connection.script([...loading, ...ofTenants]);
    const loaded = readLoaded(distinct, answers.slice(0, loading.length));
    const keys = readSettledKeys(settling.length > 0 ? answers[opening.length - 1] : undefined);
    const singletons = readSingletons(joining.length > 0 ? answers[opening.length] : undefined);
    const takenSingletons = new Set<string | null>();
    const stored = readTenants(answers[loading.length]);
    const tenants = new Map(stored.map((tenant) => [tenant.name, tenant]));
    // The wait for the tenants' locks must not count as time that has yet to pass.
    const now = names.length > 0 ? readNow(answers.at(-1)) : undefined;
    const needsRow = distinct.some(({ input }, at) => mayBeGivenUp(rules, input, loaded[at]?.job));
    let givenUpInRow = needsRow ? await countGivenUpInRow(connection, rules.consumer) : 0;
    const decisions = new Map<Request, Decision>();
    const otherKeys = new Map<Request, OtherKey>();
    for (const [at, request] of distinct.entries()) {
      const found = loaded[at];
      if (!found) continue;
      const derivedKey = unsettled(request.input)?.content.key;
      const storedKey = keys.get(request.jobId);
      if (storedKey !== derivedKey) {
        if (storedKey !== undefined) otherKeys.set(request, { storedKey });
        continue;
      }
      const tenant = tenants.get(tenantOf(rules, request.input.delivery) ?? "");
      const joined = singletons.get(request.jobId);
      if (rules.hasSingletons && hasWork(request.input.delivery) && !joined) continue;
      const singleton = joined && { ...joined, isBusy: joined.isBusy || takenSingletons.has(joined.id) };
      const facts = { ...found.facts, now: now ?? found.facts.now, tenant, singleton, givenUpInRow };
      const decision = decideOn(rules, request, { job: found.job, facts });
      decisions.set(request, decision);
      if (decision.job.endedBy === "attempts" && !found.job?.endedBy) givenUpInRow += 1;
      if (holdsSingleton(decision.job)) takenSingletons.add(decision.job.singleton);
      if (decision.tenant) tenants.set(decision.tenant.name, decision.tenant);
    }
    const results = await connection.script([
      ...saveStatements(rules, [...decisions.values()]),
      ...saveTenants(rules.consumer, stored, tenants.values()),
      "commit",
    ]);
    assertCommitted(results.at(-1));
    const followers = readFollowers(results);
    return requests.map((request) => {
      const decision = decisions.get(request);
      return decision ? withFollower(decision, followers) : otherKeys.get(request);
    });
  });
}

/** The same in the caller's transaction, for distinct jobs. It waits for their locks. */
export async function applyIn(tx: Database, rules: Rules, requests: readonly Request[]): Promise<Applied[]> {
  if (requests.length === 0) return [];
  const loading = loadStatements(rules, requests, { waitsForLocks: true });
  const loaded = readLoaded(requests, await tx.connection.script(loading));
  const decisions = requests.map((request, at) => decideOn(rules, request, loaded[at] as Loaded));
  const saving = saveStatements(rules, decisions);
  const followers = readFollowers(saving.length > 0 ? await tx.connection.script(saving) : []);
  return decisions.map((decision) => withFollower(decision, followers));
}

/** As `applyIn`, in a transaction of the app's own, which takes one statement at a time. */
export async function applyThrough(
  client: Queryable,
  rules: Rules,
  requests: readonly Request[],
): Promise<Decision[]> {
  const loading = loadStatements(rules, requests, { waitsForLocks: true });
  const loaded = readLoaded(requests, await runEach(client, loading));
  const decisions = requests.map((request, at) => decideOn(rules, request, loaded[at] as Loaded));
  await runEach(client, saveStatements(rules, decisions));
  return decisions;
}

/** Call it before `applyThrough`, if the answer must be true at any isolation level. */
export async function lockThrough(client: Queryable, jobIds: readonly string[]): Promise<void> {
  await queryRows(client, sql`select onceward.lock_jobs_afresh(${uuidArray(jobIds)})::text as locked`, {});
}

/** One input for one job. False if the machine refused it. */
export async function apply(tx: Database, rules: Rules, jobId: string, input: Input): Promise<boolean> {
  const [applied] = await applyIn(tx, rules, [{ jobId, input }]);
  return applied?.next.kind !== "refused";
}

/** Reads jobs and holds them until the transaction ends, for a caller that looks before it acts. */
export async function lockJobs(tx: Database, jobIds: readonly string[]): Promise<Map<string, Job>> {
  if (jobIds.length === 0) return new Map();
  // In the order in which an erasure locks jobs too, so that neither can deadlock with this.
  const wanted = jobIds.toSorted().map((jobId) => ({ jobId }));
  const loading = loadStatements({ consumer: "", isOrdered: false }, wanted, { waitsForLocks: true });
  const jobs = readLoaded(wanted, await tx.connection.script(loading)).flatMap((loaded) => loaded?.job ?? []);
  return new Map(jobs.map((job) => [job.id, job]));
}

export const lockJob = async (tx: Database, jobId: string): Promise<Job | undefined> =>
  (await lockJobs(tx, [jobId])).get(jobId);
