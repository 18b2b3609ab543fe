import type { QueryResult } from "pg";
import { literal, storable, storableKey } from "./values.ts";

// The hot path. These statements carry their values as escaped literals, so that each can share a
// round trip with BEGIN or COMMIT. Their plans are cached inside the functions that they call.

export interface Claim {
  readonly jobId: string;
  readonly key: string;
  readonly eventId: string;
  readonly messageId: string;
  readonly groupId: string | null;
}

export interface LeaseTerms {
  readonly seconds: number;
  /** Whether the attempt is an outside call. */
  readonly calls: boolean;
}

/** A job that has neither answer is known already, busy elsewhere, or not its group's head. */
export type ClaimAnswers = Map<string, { outcome: "claimed" | "duplicate"; at: Date }>;

/**
 * Claims jobs that have no row yet. With no lease they are inserted as done, for the handler's own
 * transaction to commit or roll back.
 */
export function claimStatement(consumer: string, claims: Claim[], lease?: LeaseTerms): string {
  const list = (field: (claim: Claim) => string | null): string =>
    `array[${claims.map((claim) => literal(field(claim)))}]`;
  const values = [
    literal(consumer),
    `${list(({ jobId }) => jobId)}::uuid[]`,
    list(({ key }) => storableKey(key)),
    `${list(({ eventId }) => eventId)}::uuid[]`,
    list(({ messageId }) => storable(messageId)),
    list(({ groupId }) => groupId),
    lease ? `${lease.seconds}, ${lease.calls}` : "null, false",
  ];
  return `select * from onceward.claim_jobs(${values})`;
}

export const claimAnswers = (result: QueryResult | undefined): ClaimAnswers =>
  new Map(
    result?.rows.map((row) => [
      row.job,
      { outcome: row.claimed ? "claimed" : "duplicate", at: new Date(row.at) },
    ]),
  );

/** The SQLSTATE that `finishStatement` raises when the lease has passed to another worker. */
export const STALE_LEASE = "OW001";

/** `finishJob` for the holder of a lease. Its one column, `next`, is the group's next parked message. */
export const finishStatement = (jobId: string, fence: number): string =>
  `select onceward.finish_job(${literal(jobId)}, 'done', ${fence}, null) as next`;
