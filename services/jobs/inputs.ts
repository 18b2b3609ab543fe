import type { HistoryKind, Step } from "../../db/schema.ts";
import type { Reconciliation } from "../app/consumer.ts";
import type { ParkedCopy } from "../deliveries/parked.ts";
import type { Unusable, Work } from "../runtime/content.ts";
import type { Stack } from "../runtime/stack.ts";
import type { Tenant } from "../tenants/tenant.ts";
import { type Handover, type Message, NO_HANDOVER } from "../transport/message.ts";
import type { Job } from "./job.ts";
import type { Rules } from "./rules.ts";

// What the machine is told.

/** A message, read as far as it can be, and the job that it belongs to. */
export interface Delivery<Content = Work | Unusable> {
  readonly message: Message;
  /** Set if the message was parked. */
  readonly parked?: ParkedCopy;
  readonly jobId: string;
  readonly eventId: string;
  /** Null unless the consumer is ordered. */
  readonly groupId: string | null;
  readonly content: Content;
  /** Set for another producer's event that has a key. See `contentIdOf`. */
  readonly contentId?: string;
  /** The job that the message has if a worker could not read its key before. Unset where none can have. */
  readonly unreadId?: string;
  /** For an event that this worker cannot read: what a worker must know to read it. */
  readonly needs?: EventKind;
}

export interface EventKind {
  readonly type: string;
  readonly version: number;
}

/** The supervisor cannot read a key, so a message that it collects has no content. */
export type Arrival = Omit<Delivery, "content">;

/** A parked message as it first arrived, but with the handover of its wake message, if it had one. */
export function messageOfParked(parked: ParkedCopy, handover: Handover = NO_HANDOVER): Message {
  const { messageId: id, body, attributes, enqueuedAt, groupId } = parked;
  return { id, body, attributes, enqueuedAt, handover, groupId: groupId ?? undefined };
}

export const hasWork = (delivery: Delivery): delivery is Delivery<Work> => delivery.content.kind === "work";

/** The tenant whose limits the delivery's job runs under. */
export const tenantOf = (
  { perTenant }: Pick<Rules, "perTenant">,
  { content }: Delivery,
): string | undefined => (perTenant && content.kind === "work" ? content.tenant : undefined);

/** What the worker could start right now. */
export interface Readiness {
  /** Set if it may start nothing: how long a job that could run should wait. */
  readonly holdOffSeconds?: number;
  /** No other job runs in its process. */
  readonly isAlone: boolean;
  /** The rate limit allows one attempt. */
  readonly isWithinRate: boolean;
  /** The fence under which `reconcile` could not tell, and the policy said to call again. */
  readonly mayCallAgainAfter?: number;
}

/** The right to run one step of a job. */
export interface Lease {
  readonly step: Step;
  readonly fence: number;
  readonly attempt: number;
  readonly startedAt: Date;
  readonly firstCallAt: Date;
  /** What the step needs from the job. */
  readonly job: Pick<Job, "result" | "endedBy" | "reason">;
  /** No earlier call can have had an effect. */
  readonly isFirstCall: boolean;
  /** What an earlier call last saved with `progress`, as JSON. */
  readonly checkpoint: string | null;
  /** The job's tenant, as it was then. */
  readonly tenant?: Tenant;
}

/** Whose fault a failure is. */
export type Blame =
  | "own"
  | "hopeless" // NeverRetry
  | "later" // RetryLater
  | "dependency" // Unavailable, or a failing probe
  | "database"
  | "conflict" // with another transaction or another worker
  | "blocked" // it ran out of time while it waited for a lock, a connection or another job's runaway code
  | "crowded" // it was at work when it ran out of time, but others had taken much of that
  | "stall" // the process stood still past the deadline, which is as good as a crash
  | "stop";

export interface Failure {
  readonly blame: Blame;
  /** An outside call may have taken effect. */
  readonly unknown: boolean;
  /** The database failed under the job's own code, in a way that the job might have caused. */
  readonly interrupted?: boolean;
  readonly waitSeconds?: number;
  /** The handler asked for a wait that is part of its job, and no sign of trouble. */
  readonly isPlanned?: boolean;
  /** What the failure says of the job's tenant, if anything. */
  readonly tenantWas?: "silent" | "answering";
  /** For the database only: it may quote the message. */
  readonly reason: string;
  /** Class and code, which are safe to log. */
  readonly label: string;
  readonly stack?: Stack;
  /** What was thrown, for the app's `onError`. */
  readonly error?: unknown;
}

/** How a step ended, short of resolving its job. Results are JSON. */
export type StepEnding =
  /** With a `result`, the call succeeded and `record` failed. */
  | { readonly kind: "failed"; readonly failure: Failure; readonly result?: string }
  | {
      readonly kind: "reconciled";
      readonly answer: Reconciliation<string> /** Set if `reconcile` threw. */;
      readonly failure?: Failure;
    };

export type LateAnswer = { readonly result: string } | { readonly reason: string };

/** Who makes a change, and why. */
export interface Author {
  readonly actor: string;
  readonly reason: string;
}

export type WorkerInput = { readonly delivery: Delivery } & (
  | { readonly kind: "delivered"; readonly readiness: Readiness }
  /** With no lease, the step was a first attempt whose claim was rolled back with it. */
  | (StepEnding & { readonly lease?: Lease; readonly readiness: Readiness })
  | { readonly kind: "committed"; readonly lease: Lease }
  | { readonly kind: "answered_late"; readonly lease: Lease; readonly answer: LateAnswer }
);

export type SupervisorInput =
  | {
      readonly kind: "collected";
      readonly delivery: Arrival;
      readonly source: "queue" | "subscription";
      /** Why it never reached the queue, if SNS is not why. */
      readonly reason?: string;
    }
  | { readonly kind: "wake_lost"; readonly delivery: Arrival & { readonly parked: ParkedCopy } }
  | { readonly kind: "head_missing" }
  | { readonly kind: "head_found" };

export type PersonInput = { readonly author: Author; readonly detail?: Record<string, unknown> } & (
  | { readonly kind: "redriven"; readonly corrected?: { readonly id: number; readonly body: string } }
  | { readonly kind: "reconcile_requested" }
  /** The result is what `perform` would have returned, or null if the call did not happen. */
  | { readonly kind: "resolved"; readonly result: string | null }
  | { readonly kind: "discarded" | "skipped" }
  /** From the app too. The events are those that the consumer owes under the job. */
  | {
      readonly kind: "cancelled";
      readonly eventIds: readonly string[];
      /** Those of them that no worker could read, each with the job that it is stored under. */
      readonly unread?: readonly { readonly eventId: string; readonly from: string }[];
    }
);

interface ErasureInput {
  readonly kind: "erased";
  /** Another event with the job's key, which is stored and is not being erased. */
  readonly heir?: { readonly eventId: string; readonly groupId: string | null };
}

export type Input = WorkerInput | SupervisorInput | PersonInput | ErasureInput;

export interface SingletonFacts {
  readonly id: string;
  /** Another job has it. */
  readonly isBusy: boolean;
  /** The job that was chosen to run while this one waited, which may be this one. */
  readonly chosen: string | null;
}

/** What the store read beside the job, under the same locks. */
export interface Facts {
  /** The database's time, on which leases and waits are reckoned. */
  readonly now: Date;
  /** From 0 to 1, to spread retries. */
  readonly random: number;
  /** The job has no row yet. */
  readonly isNew: boolean;
  /** When the present lease ends, if its worker renews it. */
  readonly heartbeatUntil: Date | null;
  readonly checkpoint: string | null;
  /** How often the database has failed under this job. */
  readonly interruptions: number;
  /** How often its worker has died, frozen or been too crowded under it. It may be the cause. */
  readonly suspicions: number;
  /** How many of its consumer's jobs have been given up for their attempts since one last succeeded. */
  readonly givenUpInRow: number;
  /** `publish` meant the delivered event for this consumer. */
  readonly isOwed: boolean;
  /** Since when Postgres has known that the consumer owes the delivered event. */
  readonly owedSince?: Date | null;
  /** An erasure gave the job up, and the delivered event is none of those that were erased. */
  readonly isKeyFree?: boolean;
  /** The event's group as stored, which outranks the one in the message. */
  readonly groupId: string | null;
  /** The event is in no group, or first in it. */
  readonly isHead: boolean;
  /** The delivered message was read while it was parked, and another worker has dealt with it since. */
  readonly isParkedNoMore?: boolean;
  /** The history that the delivered message has already. */
  readonly noted: readonly { readonly jobId: string; readonly kind: HistoryKind }[];
  /** The job under which a parked message was stored, if its body now names another. */
  readonly earlier?: Job;
  /** The delivery's tenant, as the decisions before this one have left it. */
  readonly tenant?: Tenant;
  /** Set if the consumer has singletons. */
  readonly singleton?: SingletonFacts;
}
