import { type Database, inTransaction } from "../../db/connection.ts";
import { deadLetterParked } from "../../db/dead-letters.ts";
import { findOpenEvent, isHead, joinGroups } from "../../db/groups.ts";
import { addHistory, addHistoryOnce, finishJob, lockJobNow, saveJob, tryLockJob } from "../../db/jobs.ts";
import { moveToJob } from "../../db/parked.ts";
import type { Job, Step, WaitsFor } from "../../db/schema.ts";
import {
  blankJobOf,
  DELETE,
  type Delivery,
  type Disposition,
  hasWork,
  historyOf,
  release,
} from "./delivery.ts";
import { storableReason } from "./failure.ts";
import type { Runtime } from "./runtime.ts";
import type { Report } from "./tally.ts";
import { afterCrash, because, exhausted, leased } from "./transitions.ts";
import { growingWait, passingWait, wait } from "./waiting.ts";

/** The right to run one step of a job. */
export interface Lease {
  readonly step: Step;
  readonly fence: number;
  readonly attempt: number;
  readonly startedAt: Date;
  readonly firstCallAt: Date;
  /** For `record`. */
  readonly result: string | null;
}

/** What the worker has arranged before it asks. */
export interface Readiness {
  /** Set if the worker may start nothing now: how long a job that could run should wait. */
  readonly holdOffSeconds?: number;
  readonly alone?: boolean;
  readonly hasSlot?: boolean;
  /** The lease under which `reconcile` could not tell, and the policy said to call again. */
  readonly mayCallAgainAfter?: number;
}

export interface Ending {
  readonly disposition: Disposition;
  /** The group's parked message whose turn has come. */
  readonly next?: string;
  readonly report?: Report;
}

export type Admission = Ending | { readonly lease: Lease } | { readonly needs: "solitude" | "slot" };

const TOO_OLD = "The event is older than keyRetentionDays, so it is too old to deduplicate.";
const KEY_CHANGED =
  "The body now gives another key, and the job under its earlier key may have had an effect.";
const NEWER_WORKER_WAIT_SECONDS = 30;

/** Decides, under the job's lock, whether a message runs, waits, is a duplicate or is given up. */
class Admitter {
  readonly #runtime: Runtime;
  readonly #tx: Database;
  readonly #now: Date;
  readonly #isNew: boolean;
  #delivery: Delivery;
  #job: Job;

  constructor(runtime: Runtime, tx: Database, delivery: Delivery, job: Job | undefined, now: Date) {
    this.#runtime = runtime;
    this.#tx = tx;
    this.#delivery = delivery;
    this.#isNew = job === undefined;
    this.#job = job ?? blankJobOf(runtime.plan.name, delivery, now);
    this.#now = now;
  }

  async decide(readiness: Readiness): Promise<Admission> {
    if (this.#job.resolvedAt) {
      const next = await finishJob(this.#tx, this.#job.id, "done", this.#delivery.eventId);
      return { disposition: DELETE, next, report: { outcome: "duplicate" } };
    }
    const isOwed = await this.#takePlaceInGroup();
    return (
      (await this.#ifRunning()) ??
      (await this.#ifUnusable(isOwed)) ??
      (await this.#ifNotItsTurn()) ??
      (await this.#ifStopped()) ??
      (await this.#start(readiness))
    );
  }

  get #secondsLeft(): number {
    return ((this.#job.until ?? this.#now).getTime() - this.#now.getTime()) / 1000;
  }

  /** The group that `publish` recorded outranks the one read from the message. */
  async #takePlaceInGroup(): Promise<boolean> {
    const { name, definition } = this.#runtime.plan;
    const open = await findOpenEvent(this.#tx, name, this.#delivery.eventId);
    if (definition.ordered && open?.groupId) this.#delivery = { ...this.#delivery, groupId: open.groupId };
    else if (definition.ordered) await joinGroups(this.#tx, name, [this.#delivery]);
    return open?.isOurs === true;
  }

  async #ifRunning(): Promise<Ending | undefined> {
    if (this.#job.state !== "running") return undefined;
    const { message } = this.#delivery;
    if (this.#secondsLeft > 0) {
      // The running message itself comes back only if its worker is gone.
      const soon = message.id === this.#job.messageId ? this.#secondsLeft : growingWait(message);
      return this.#wait(Math.min(soon, this.#secondsLeft), "time", { outcome: "deferred" });
    }
    const { job, reason } = afterCrash(this.#job, this.#runtime.plan);
    const detail = { step: this.#job.step, alone: this.#job.ranAlone };
    await addHistory(this.#tx, [historyOf(this.#job, this.#delivery, "crashed", { reason, detail })]);
    await this.#save(job);
    return undefined;
  }

  async #ifUnusable(isOwed: boolean): Promise<Ending | undefined> {
    const { content } = this.#delivery;
    if (content.kind === "work")
      return this.#isTooOld(content.event.time) ? this.#refuse(TOO_OLD) : undefined;
    // An event of ours that `publish` meant for this consumer comes from a newer definition.
    const isNewer = content.kind === "newer" || (content.kind === "unknown_type" && isOwed);
    if (!isNewer) return this.#refuse(storableReason(content.reason));
    return this.#wait(NEWER_WORKER_WAIT_SECONDS, "newer_worker", {
      outcome: "deferred",
      reason: content.reason,
    });
  }

  #isTooOld(time: Date): boolean {
    const ageDays = (this.#now.getTime() - time.getTime()) / 86_400_000;
    return (
      ageDays > this.#runtime.plan.settings.keyRetentionDays && (this.#isNew || this.#job.reason === TOO_OLD)
    );
  }

  async #refuse(reason: string): Promise<Ending> {
    if (this.#job.state === "held") return this.#wait(null, "person");
    if (this.#job.state !== "invalid") {
      await this.#save({ ...this.#ranByThis(), ...because(reason), state: "invalid", until: null });
    }
    return this.#giveUp();
  }

  async #ifNotItsTurn(): Promise<Ending | undefined> {
    const { groupId, eventId } = this.#delivery;
    if (groupId === null || (await isHead(this.#tx, this.#job.consumer, groupId, eventId))) return undefined;
    return this.#wait(null, "turn", {
      outcome: "deferred",
      reason: "An earlier event of its group is unresolved.",
    });
  }

  async #ifStopped(): Promise<Ending | undefined> {
    const { state, result } = this.#job;
    if (state === "held" && result === null) return this.#wait(null, "person");
    if (state === "exhausted" || state === "invalid") {
      if (!this.#isRedrivenByAws()) return this.#giveUp();
      await addHistory(this.#tx, [historyOf(this.#job, this.#delivery, "reopened", { attempt: null })]);
      await this.#save({ ...this.#job, state: "waiting", attempts: 0, until: null });
    }
    return this.#secondsLeft > 0 ? this.#wait(this.#secondsLeft, "time") : undefined;
  }

  /** AWS's redrive gives a new ID and a new enqueue time. A copy that was already queued has neither right. */
  #isRedrivenByAws(): boolean {
    const { message, parked } = this.#delivery;
    return !parked && message.id !== this.#job.messageId && message.enqueuedAt > this.#job.updatedAt;
  }

  async #start({ alone = false, hasSlot, mayCallAgainAfter, holdOffSeconds }: Readiness): Promise<Admission> {
    const { plan } = this.#runtime;
    const { result, unknownAt, fence, attempts, crashedStep } = this.#job;
    const mustAsk = unknownAt !== null && mayCallAgainAfter !== fence;
    const step = result !== null ? "record" : mustAsk ? "reconcile" : "attempt";
    if (step === "attempt" && attempts >= plan.settings.attempts) {
      await this.#save(exhausted(this.#job));
      return this.#giveUp();
    }
    if (holdOffSeconds !== undefined) return this.#wait(holdOffSeconds, "time");
    if (step === "attempt" && !hasSlot) return { needs: "slot" };
    if (step === crashedStep && !alone) return { needs: "solitude" };
    if (step === "attempt" && unknownAt) {
      await addHistory(this.#tx, [historyOf(this.#job, this.#delivery, "possible_duplicate")]);
    }
    const job = leased(this.#ranByThis(), plan, step, alone, this.#now);
    await this.#save(job);
    const firstCallAt = job.firstCallAt ?? this.#now;
    return {
      lease: { step, fence: job.fence, attempt: attempts + 1, startedAt: this.#now, firstCallAt, result },
    };
  }

  /** Workers have no rights on a DLQ, so a message from the queue is released until SQS moves it. */
  async #giveUp(): Promise<Ending> {
    const { message, parked } = this.#delivery;
    const { reason, attempts } = this.#job;
    const outcome = this.#job.state === "invalid" ? "invalid" : "exhausted";
    // This entry is how the collector later finds the message's job.
    const entry = historyOf(this.#job, this.#delivery, outcome, { reason, attempt: attempts });
    const isNews = await addHistoryOnce(this.#tx, entry);
    const report: Report | undefined = isNews
      ? { outcome, attempt: attempts, reason: reason ?? undefined }
      : undefined;
    if (parked) {
      await deadLetterParked(this.#tx, this.#job, { ...parked, groupId: this.#delivery.groupId });
      return { disposition: DELETE, report };
    }
    // Past the limit, the queue evidently has a higher one or no DLQ. Do not spin on it.
    const past = message.receiveCount - this.#runtime.plan.maxReceiveCount;
    return { disposition: release(past > 0 ? growingWait({ receiveCount: past }) : 0), report };
  }

  #ranByThis(): Job {
    const { key, groupId, eventId, messageId } = blankJobOf(this.#job.consumer, this.#delivery, this.#now);
    return { ...this.#job, key: key ?? this.#job.key, groupId, eventId, messageId };
  }

  async #save(job: Job): Promise<void> {
    await saveJob(this.#tx, job);
    this.#job = { ...job, updatedAt: this.#now };
  }

  async #wait(seconds: number | null, waitsFor: WaitsFor, report?: Report): Promise<Ending> {
    const isLong = this.#job.state === "unknown";
    return {
      disposition: await wait(this.#runtime, this.#tx, this.#delivery, { seconds, waitsFor, isLong }),
      report,
    };
  }
}

export function admit(runtime: Runtime, delivery: Delivery, readiness: Readiness): Promise<Admission> {
  return inTransaction(runtime.pool, async (tx): Promise<Admission> => {
    const { parked, message } = delivery;
    const locked = await tryLockJob(tx, delivery.jobId);
    if (!locked)
      return { disposition: release(passingWait(runtime, message)), report: { outcome: "deferred" } };
    if (
      parked &&
      hasWork(delivery) &&
      parked.jobId !== delivery.jobId &&
      !(await moveToJob(tx, parked, delivery.jobId))
    ) {
      const refused: Delivery = {
        ...delivery,
        jobId: parked.jobId,
        content: { kind: "invalid", reason: KEY_CHANGED },
      };
      const earlier = await lockJobNow(tx, parked.jobId);
      return new Admitter(runtime, tx, refused, earlier.job, earlier.now).decide(readiness);
    }
    return new Admitter(runtime, tx, delivery, locked.job, locked.now).decide(readiness);
  });
}
