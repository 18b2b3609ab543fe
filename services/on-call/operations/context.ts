import type { Pool } from "pg";
import { addAuditEntry, amendAuditEntry } from "../../../db/audit.ts";
import type { Database } from "../../../db/connection.ts";
import { storable } from "../../../db/values.ts";
import { consumerNamed, type Topology } from "../../app/topology.ts";
import type { Input, Author as Person } from "../../jobs/inputs.ts";
import type { Job } from "../../jobs/job.ts";
import { type Rules, rulesOf } from "../../jobs/rules.ts";
import { applyIn } from "../../jobs/store/store.ts";
import type { Transport } from "../../transport/transport.ts";
import { Refusal } from "./errors.ts";

export interface Context {
  readonly topology: Topology;
  readonly pool: Pool;
  readonly transport: Transport;
}

/** Who makes a change, and why. */
export interface Author extends Person {
  /** The `version` of what they looked at. If it has changed since, nothing is done. */
  readonly seen?: string;
}

export interface Change {
  readonly action: string;
  readonly consumer?: string;
  readonly detail: Record<string, unknown>;
}

const MAX_AUTHOR_LENGTH = 1000;

export function checkAuthor({ actor, reason }: Author): void {
  for (const [field, text] of Object.entries({ name: actor, reason })) {
    if (text.trim() === "" || text.length > MAX_AUTHOR_LENGTH) {
      throw new Refusal(`The audit list needs your ${field}, in 1 to ${MAX_AUTHOR_LENGTH} characters.`);
    }
  }
}

/** Call it in the transaction that makes the change. Returns the entry's ID. */
export function recordChange(tx: Database, author: Author, change: Change): Promise<number> {
  checkAuthor(author);
  // Through JSON and back, so that the entry can be amended: PostgreSQL cannot read every escape.
  const detail = JSON.parse(JSON.stringify(change.detail), (_name, value) =>
    typeof value === "string" ? storable(value) : value,
  );
  return addAuditEntry(tx, {
    ...change,
    detail,
    actor: storable(author.actor),
    reason: storable(author.reason),
  });
}

/**
 * For a change that takes many transactions. Call the result in each, with how much that one did. The
 * entry appears with the first, and its `count` is true whenever the work stops.
 */
export function countingChange(
  author: Author,
  change: Change,
): (tx: Database, count: number) => Promise<void> {
  checkAuthor(author);
  let id: number | undefined;
  let total = 0;
  return async (tx, count) => {
    if (count === 0) return;
    total += count;
    if (id === undefined)
      id = await recordChange(tx, author, { ...change, detail: { ...change.detail, count: total } });
    else await amendAuditEntry(tx, id, { count: total });
  };
}

/** The named consumer, checked, or else all of them. */
export const consumerNames = (topology: Topology, name?: string): string[] =>
  name === undefined ? topology.consumers.map((plan) => plan.name) : [consumerNamed(topology, name).name];

export const rulesFor = ({ topology }: Context, consumer: string): Rules =>
  rulesOf(consumerNamed(topology, consumer), topology.app);

export function requireSupervisor({ app }: Topology, task: string): void {
  if (app.supervisor === false) {
    throw new Refusal(`${task} needs the supervisor, and "${app.name}" is defined with supervisor: false.`);
  }
}

export const secondsBetween = (from: Date, to: Date): number =>
  Math.max(0, Math.round((to.getTime() - from.getTime()) / 1000));

/** One input for each of these distinct jobs, which the caller has locked. False if the machine refused any. */
export async function tellJobs(
  tx: Database,
  context: Context,
  told: readonly { job: Job; input: Input }[],
): Promise<boolean> {
  let isRefused = false;
  for (const [consumer, some] of Map.groupBy(told, ({ job }) => job.consumer)) {
    const requests = some.map(({ job, input }) => ({ jobId: job.id, input }));
    const applied = await applyIn(tx, rulesFor(context, consumer), requests);
    isRefused ||= applied.some(({ next }) => next.kind === "refused");
  }
  return !isRefused;
}
