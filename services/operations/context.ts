import type { Pool } from "pg";
import type { Database } from "../../db/connection.ts";
import { addAuditEntry } from "../../db/operations/audit.ts";
import { consumerNamed, type Topology } from "../app/topology.ts";
import type { Aws } from "../aws/aws.ts";
import { Refusal } from "./errors.ts";

export interface Context {
  readonly topology: Topology;
  readonly pool: Pool;
  readonly aws: Aws;
}

/** Who makes a change, and why. */
export interface Author {
  readonly actor: string;
  readonly reason: string;
}

/** For work that takes a while. What is done before an abort stays done. */
export interface Watch {
  readonly signal?: AbortSignal;
  onProgress?(progress: string): void;
}

const MAX_AUTHOR_LENGTH = 1000;

/** Call it in the transaction that makes the change or, for long work, before the first of them. */
export async function recordChange(
  tx: Database,
  author: Author,
  change: { action: string; consumer?: string; detail: Record<string, unknown> },
): Promise<void> {
  for (const [field, text] of Object.entries({ name: author.actor, reason: author.reason })) {
    if (text.trim() === "" || text.length > MAX_AUTHOR_LENGTH) {
      throw new Refusal(`The audit list needs your ${field}, in 1 to ${MAX_AUTHOR_LENGTH} characters.`);
    }
  }
  await addAuditEntry(tx, { actor: author.actor, reason: author.reason, ...change });
}

/** The named consumer, checked, or else all of them. */
export const consumerNames = (topology: Topology, name?: string): string[] =>
  name === undefined ? topology.consumers.map((plan) => plan.name) : [consumerNamed(topology, name).name];

export function requireSupervisor({ app }: Topology, task: string): void {
  if (app.supervisor === false) {
    throw new Refusal(`${task} needs the supervisor, and "${app.name}" is defined with supervisor: false.`);
  }
}

export const secondsBetween = (from: Date, to: Date): number =>
  Math.max(0, Math.round((to.getTime() - from.getTime()) / 1000));
