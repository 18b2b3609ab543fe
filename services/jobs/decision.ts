import type { HistoryKind } from "../../db/schema.ts";
import type { LetterSource, WaitsFor } from "../deliveries/states.ts";
import { type Tenant, without } from "../tenants/tenant.ts";
import type { Arrival, Delivery, Failure, Lease } from "./inputs.ts";
import type { Job } from "./job.ts";

// What the machine answers.

export interface HistoryNote {
  readonly kind: HistoryKind;
  readonly attempt?: number | null;
  readonly messageId?: string;
  readonly reason?: string | null;
  readonly detail?: Record<string, unknown>;
  readonly stack?: string;
}

/** A change to what is stored around the job. */
export type Effect =
  /** Store the message, due in so many seconds or, with null, when something wakes it. */
  | {
      readonly kind: "park";
      readonly delivery: Arrival & Partial<Delivery>;
      readonly waitsFor: WaitsFor;
      readonly seconds: number | null;
    }
  | { readonly kind: "dead_letter"; readonly delivery: Arrival; readonly source: LetterSource }
  /** Send another wake message for this parked message. */
  | { readonly kind: "wake_again"; readonly parkedId: string }
  /** Make the job's parked messages due, except any that wait behind another event. */
  | { readonly kind: "wake" }
  /** The job has let go of its singleton: make due what waits for that. */
  | { readonly kind: "free_singleton"; readonly singleton: string }
  /** Park the job's dead letters, due now. */
  | { readonly kind: "requeue"; readonly corrected?: { readonly id: number; readonly body: string } }
  /** Take a parked message over from the job that it was stored under. */
  | { readonly kind: "adopt"; readonly from: string; readonly eventId: string }
  /** The job is resolved: end its deliveries, and move its group on. */
  | { readonly kind: "close"; readonly eventId: string | null }
  /** Remove the job's row. */
  | { readonly kind: "forget" };

/** What is to become of the message that the transport brought. */
export type Disposition =
  { readonly action: "delete" } | { readonly action: "release"; readonly seconds: number };

export const DELETE: Disposition = { action: "delete" };
export const release = (seconds: number): Disposition => ({ action: "release", seconds: Math.ceil(seconds) });

/** What the caller does next. */
export type Next =
  | { readonly kind: "end"; readonly disposition: Disposition }
  | { readonly kind: "run"; readonly lease: Lease }
  /** Ask again once the rate limit allows an attempt, or once no other job runs. */
  | { readonly kind: "await_rate" | "await_isolation"; readonly mayCallAgainAfter?: number }
  /** The input does not apply to the job as it is now, and nothing changed. */
  | { readonly kind: "refused" };

/** For the log and the metrics. */
export interface Report {
  readonly outcome:
    | "done"
    | "duplicate"
    | "failed"
    | "invalid"
    | "deferred"
    /** It waits in its tenant's line. */
    | "in_line"
    | "unknown"
    | "held"
    | "reconcile_failed"
    | "exhausted"
    | "given_up"
    | "cancelled"
    | "expired"
    | "superseded"
    /** `perform` answered with a result after its job had been given up. */
    | "happened_after_all";
  readonly attempt?: number;
  readonly label?: string;
  readonly reason?: string;
  /** It spent an attempt, or was crowded past its deadline. Either counts as a failure, also if its outcome is unknown. */
  readonly hasFailed?: boolean;
  /** Set if it is a real failure, and no wait. */
  readonly failure?: Failure;
  /** An error that keeps the consumer from its work. One tenant's outage and a planned wait do not. */
  readonly isSetback?: boolean;
  /** A setback that spent no attempt, though a provider refused the call or did not answer it. */
  readonly isPutOff?: boolean;
}

export interface Decision {
  readonly job: Job;
  /** False if the job's row stays as it is, or stays absent. */
  readonly isChanged: boolean;
  readonly history: readonly HistoryNote[];
  readonly effects: readonly Effect[];
  readonly reports: readonly Report[];
  readonly next: Next;
  readonly tenant?: Tenant;
}

/** A decision while the machine makes it. */
export class Draft {
  #job: Job;
  #isChanged = false;
  readonly #now: Date;
  readonly history: HistoryNote[] = [];
  readonly effects: Effect[] = [];
  readonly reports: Report[] = [];
  /** The job's tenant, whose counts leave this job out until the decision is made. */
  tenant: Tenant | undefined;

  constructor(job: Job, now: Date, tenant?: Tenant) {
    this.tenant = tenant && without(tenant, job.id);
    this.#job = job;
    this.#now = now;
  }

  get job(): Job {
    return this.#job;
  }

  change(job: Job): void {
    this.#job = { ...job, updatedAt: this.#now };
    this.#isChanged = true;
  }

  finish(next: Next): Decision {
    const { job, history, effects, reports } = this;
    const decision = { job, isChanged: this.#isChanged, history, effects, reports, next };
    if (!this.tenant) return decision;
    const running = job.state === "running" ? [...this.tenant.running, job.id] : this.tenant.running;
    return { ...decision, tenant: { ...this.tenant, running } };
  }
}

export type EffectsOf<Kind extends Effect["kind"]> = (Effect & { kind: Kind; job: Job })[];

export function effectsOf<Kind extends Effect["kind"]>(
  decisions: readonly Decision[],
  kind: Kind,
): EffectsOf<Kind> {
  return decisions.flatMap(({ job, effects }) =>
    effects
      .filter((effect): effect is Effect & { kind: Kind } => effect.kind === kind)
      .map((effect) => ({ ...effect, job })),
  );
}
