import { type Database, inTransaction, withDatabase } from "../../db/connection.ts";
import { finishJob, lockJob } from "../../db/jobs.ts";
import { MISSING_HEAD } from "../../db/missing-heads.ts";
import { blockingJobs, placesInGroups } from "../../db/operations/groups.ts";
import type { Job } from "../../db/schema.ts";
import { groupIdOf } from "../app/identity.ts";
import { type Author, type Context, consumerNames, recordChange } from "./context.ts";
import { Refusal } from "./errors.ts";
import { isUnknown, type JobView, viewOf } from "./job.ts";
import { hasGivenUp, noteDecision, reopen } from "./reopen.ts";

export interface PausedGroup {
  readonly consumer: string;
  readonly group: string;
  readonly head: JobView;
  /** Events behind the head. */
  readonly waiting: number;
}

export interface GroupName {
  readonly consumer: string;
  readonly group: string;
  /** The head that the person saw. Nothing is changed if it is no longer the head. */
  readonly headId?: string;
}

async function groupsOf(db: Database, blocking: readonly Job[]): Promise<PausedGroup[]> {
  const nameOf = (row: { consumer: string; groupId: string | null }): string =>
    `${row.consumer} ${row.groupId}`;
  const places = Map.groupBy(await placesInGroups(db, blocking), nameOf);
  return [...Map.groupBy(blocking, nameOf)].map(([name, jobs]) => {
    const members = places.get(name) ?? [];
    const first = members.find((member) => jobs.some((job) => job.eventId === member.eventId));
    const head = jobs.find((job) => job.eventId === first?.eventId) ?? (jobs[0] as Job);
    const waiting = members.reduce((sum, member) => sum + (member === first ? 0 : member.events), 0);
    return { consumer: head.consumer, group: head.groupId as string, head: viewOf(head), waiting };
  });
}

/** Longest paused first. */
export function listPausedGroups(
  { topology, pool }: Context,
  consumer: string | undefined,
  limit: number,
): Promise<PausedGroup[]> {
  const consumers = consumerNames(topology, consumer);
  return withDatabase(pool, async (db) => groupsOf(db, await blockingJobs(db, { consumers }, limit)));
}

async function lockHead(tx: Database, { topology }: Context, name: GroupName): Promise<Job> {
  const where = { consumers: consumerNames(topology, name.consumer), groupId: groupIdOf(name.group) };
  const [group] = await groupsOf(tx, await blockingJobs(tx, where, Number.MAX_SAFE_INTEGER));
  const head = group && (await lockJob(tx, group.head.id));
  if (!head || !(hasGivenUp(head) || head.state === "held")) {
    throw new Refusal(`${name.consumer} has no paused group "${name.group}".`);
  }
  if (name.headId && name.headId !== head.id)
    throw new Refusal("That group has a new head. Look at it again.");
  return head;
}

const changeOf = (
  action: string,
  { consumer, groupId, id, key }: Job,
): Parameters<typeof recordChange>[2] => ({
  action,
  consumer,
  detail: { group: groupId, job: id, key },
});

/** Gives the head fresh attempts. Its followers run after it, in order. Returns the head. */
export function resumeGroup(context: Context, name: GroupName, author: Author): Promise<JobView> {
  return inTransaction(context.pool, async (tx) => {
    const head = await lockHead(tx, context, name);
    if (head.state === "held") {
      throw new Refusal(
        `The outcome of its head, ${head.key}, is unknown. Settle that with \`unknown reconcile\` or \`unknown resolve\`, and the group resumes.`,
      );
    }
    if (head.cause === MISSING_HEAD) throw new Refusal(head.reason ?? MISSING_HEAD);
    await recordChange(tx, author, changeOf("group resume", head));
    await reopen(tx, head);
    await noteDecision(tx, head, "redriven", author);
    return viewOf(head);
  });
}

/** Gives the head up for good, so that its followers run without it. Returns the head. */
export function skipHead(
  context: Context,
  name: GroupName & { readonly acceptUnrecorded?: boolean },
  author: Author,
): Promise<JobView> {
  return inTransaction(context.pool, async (tx) => {
    const head = await lockHead(tx, context, name);
    const outcome = isUnknown(head) ? "unknown" : head.result === null ? undefined : "happened";
    if (outcome && !name.acceptUnrecorded) {
      const call = outcome === "unknown" ? "may have happened" : "happened";
      throw new Refusal(
        `The outside call of its head, ${head.key}, ${call}, and skipping leaves it unrecorded. Settle the job, or accept that with --accept-unrecorded.`,
      );
    }
    const change = changeOf("group skip", head);
    await recordChange(tx, author, { ...change, detail: { ...change.detail, outcome } });
    await finishJob(tx, head.id, "skipped");
    await noteDecision(tx, head, "skipped", author, { outcome });
    return viewOf(head);
  });
}
