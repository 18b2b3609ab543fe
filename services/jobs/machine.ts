import {
  type EndedBy,
  ERASED,
  type JobRow,
  PLANNED_WAIT,
  type ResolvedState,
  type Step,
  UNREADABLE_HEAD,
} from "../../db/schema.ts";
import { storableKey } from "../../db/values.ts";
import { UNKNOWN_TYPE_SECONDS } from "../deliveries/parked.ts";
import type { LetterSource, WaitsFor } from "../deliveries/states.ts";
import type { Unusable } from "../runtime/content.ts";
import { after, secondsBetween } from "../runtime/dates.ts";
import {
  answered,
  attemptStarted,
  givesUpBefore,
  joinedLine,
  lookedAtNow,
  mayStart,
  waitOfUnansweredJob,
  wentUnanswered,
} from "../tenants/tenant.ts";
import { LONGEST_RELEASE_SECONDS } from "../transport/message.ts";
import { DELETE, type Decision, Draft, type HistoryNote, type Next, release } from "./decision.ts";
import type {
  Arrival,
  Delivery,
  Facts,
  Failure,
  Input,
  LateAnswer,
  Lease,
  PersonInput,
  Readiness,
} from "./inputs.ts";
import {
  holdsSingleton,
  isDead,
  isUnknown,
  type Job,
  type JobFields,
  type JobIdentity,
  mayHaveHadEffect,
  newJob,
  stateAfter,
} from "./job.ts";
import { because, hookFailure, MISSING_HEAD, REASONS } from "./reasons.ts";
import type { Rules } from "./rules.ts";
import { isSuspect, SUSPECTED } from "./suspicion.ts";
import { fitsInQueue, waitAfter, waitToReconcile } from "./waits.ts";

// Every change of a job is decided here. The machine does no I/O: it is given the job, what
// happened and the facts around it, and the store writes its decision in one transaction.
// job.ts lists the states, and docs/reference/architecture.md draws them.
//
// A job runs in steps, each under a lease whose number is the fence: an "attempt" (`handle` or
// `perform`), "reconcile", "record", and "give_up" (`onGiveUp`). `endedBy` is set once the job has
// been given up: while it waits, its hook is still to run, and if it is exhausted, the hook failed.
// Only a cancel sets it while a call is in doubt. That call is then settled first, and none follows.

/** One decision in the making, and what it is based on. */
interface Case {
  readonly draft: Draft;
  readonly rules: Rules;
  readonly facts: Facts;
}

type Told<Kind extends Input["kind"]> = Input & { readonly kind: Kind };

const FINISHED: Next = { kind: "end", disposition: DELETE };
const REFUSED: Next = { kind: "refused" };

export function decide(job: Job, input: Input, rules: Rules, facts: Facts): Decision {
  const { earlier } = facts;
  if (input.kind === "delivered" && earlier && !mayLoseMessage(earlier)) {
    const content: Unusable = { kind: "invalid", reason: REASONS.keyChanged };
    const delivery = { ...input.delivery, jobId: earlier.id, content };
    return decide(earlier, { ...input, delivery }, rules, { ...facts, isNew: false, earlier: undefined });
  }
  const draft = new Draft(job, facts.now, facts.tenant);
  const next = react({ draft, rules, facts }, input);
  if (job.singleton && holdsSingleton(job) && !holdsSingleton(draft.job))
    draft.effects.push({ kind: "free_singleton", singleton: job.singleton });
  return draft.finish(next);
}

function react(it: Case, input: Input): Next {
  switch (input.kind) {
    case "delivered":
      adoptMessage(it, input.delivery);
      return admit(it, input.delivery, input.readiness);
    case "committed":
      return committed(it, input);
    case "failed":
    case "reconciled":
      return stepEnded(it, input);
    case "answered_late":
      answeredLate(it, input.delivery, input.lease, input.answer);
      return FINISHED;
    case "collected":
      return collected(it, input);
    case "wake_lost":
      return wakeLost(it, input);
    case "head_missing":
    case "head_found":
      return standInForHead(it, input.kind);
    case "redriven":
      return redriven(it, input);
    case "reconcile_requested":
    case "resolved":
      return settledByPerson(it, input);
    case "discarded":
    case "skipped":
      return givenUpByPerson(it, input);
    case "cancelled":
      return cancelled(it, input);
    case "erased":
      return erased(it, input);
  }
}

// ── The states that a job can be put in ──

const IDLE = { step: null, resolvedAt: null } as const;

/** Between two steps. An unknown outcome outlives any later failure: only an answer clears it. */
function resting(job: JobFields, until: Date | null): Job {
  const { unknownAt, result } = job;
  return unknownAt && result === null
    ? { ...job, ...IDLE, state: "unknown", unknownAt, until }
    : { ...job, ...IDLE, state: "waiting", until };
}

const dead = (job: JobFields, state: "exhausted" | "invalid"): Job => ({
  ...job,
  ...IDLE,
  state,
  until: null,
});

/**
 * Fresh attempts for an exhausted or invalid job. Only two things lead here: a person's redrive,
 * resume, reconcile or answer (see "A person decides"), and a message that was sent after the job
 * failed, by a redrive in the transport or by its producer (see `isSentAgain`).
 */
const reopened = (job: JobFields): Job => ({
  ...job,
  ...IDLE,
  state: "waiting",
  attempts: 0,
  neverRetry: false,
  until: null,
});

/** For good: nothing leaves a resolved state, and later messages with its key are duplicates. */
function resolve({ draft, facts }: Case, state: ResolvedState, eventId: string | null): void {
  const unknownAt = state === "done" ? null : draft.job.unknownAt;
  const cleared = { step: null, until: null, result: null, crashedStep: null, unknownAt };
  draft.change({ ...draft.job, ...cleared, state, resolvedAt: facts.now });
  draft.effects.push({ kind: "close", eventId });
}

/** So many jobs do not each have a problem of their own: a deploy or a dependency has failed them all. */
export const MOST_GIVEN_UP_IN_ROW = 10;

/** What `onGiveUp` does may not be undone, so trouble that is general leaves the decision to a person. */
function ranOutOfAttempts(it: Case, job: JobFields): Job {
  const given = failedForGood(it, job, "attempts");
  if (isDead(given) || it.facts.givenUpInRow < MOST_GIVEN_UP_IN_ROW) return given;
  return dead({ ...job, reason: `${job.reason}\n${REASONS.notGivenUp}` }, "exhausted");
}

/** It will not be tried again. `onGiveUp` runs next if it may; otherwise the job is a dead letter. */
function failedForGood({ rules }: Case, job: JobFields, endedBy: EndedBy): Job {
  const runsHook = rules.givesUp === "when_failed" && !job.endedBy && !mayHaveHadEffect(job);
  return runsHook
    ? resting({ ...job, endedBy }, null)
    : dead({ ...job, neverRetry: endedBy === "never_retry" }, "exhausted");
}

function note({ draft }: Case, { message }: Arrival, entry: HistoryNote): void {
  draft.history.push({ messageId: message.id, attempt: draft.job.attempts + 1, ...entry });
}

// ── A worker receives a message ──

/** The first rule that applies decides. */
function admit(it: Case, received: Delivery, readiness: Readiness): Next {
  const delivery = { ...received, groupId: it.facts.groupId };
  return (
    ifKeyIsFree(it, delivery) ??
    ifResolved(it, delivery) ??
    ifRunning(it, delivery) ??
    ifInvalid(it, delivery) ??
    ifNotItsTurn(it, delivery) ??
    ifForNewerWorker(it, delivery) ??
    ifSuperseded(it, delivery) ??
    ifExpired(it, delivery) ??
    ifStopped(it, delivery) ??
    start(it, delivery, readiness)
  );
}

/** The erased job never had an effect, so it makes way, and the message comes again as a new job. */
function ifKeyIsFree(it: Case, delivery: Delivery): Next | undefined {
  if (!it.facts.isKeyFree) return undefined;
  it.draft.effects.push({ kind: "forget" });
  return wait(it, delivery, 0, "time");
}

function ifResolved({ draft, rules }: Case, { eventId }: Delivery): Next | undefined {
  if (!draft.job.resolvedAt) return undefined;
  // This event could be replayed too, so the key's retention starts again from now.
  if (Number.isFinite(rules.keyRetentionDays)) draft.change(draft.job);
  draft.effects.push({ kind: "close", eventId });
  draft.reports.push({ outcome: "duplicate" });
  return FINISHED;
}

function ifRunning(it: Case, delivery: Delivery): Next | undefined {
  const { job } = it.draft;
  if (job.state !== "running") return undefined;
  const leaseEnd = it.facts.heartbeatUntil ?? job.until;
  const secondsLeft = secondsBetween(it.facts.now, leaseEnd);
  if (secondsLeft <= 0) {
    crashed(it, delivery, job.step, leaseEnd);
    return undefined;
  }
  // The running message itself comes back only if its worker is gone, so it waits out the lease.
  const { id, handover } = delivery.message;
  const soon = id === job.messageId ? secondsLeft : handover.backoffSeconds;
  it.draft.reports.push({ outcome: "deferred" });
  return wait(it, delivery, Math.min(soon, secondsLeft), "time");
}

/**
 * The lease ran out, so its worker died or froze. A crash during `perform` makes the outcome
 * unknown, and `reconcile` runs before any new call (see `nextStep` and `reconciled`). Any other
 * step left nothing behind, and is run again.
 *
 * Any job in that process may have been the cause. So the crash spends an attempt only if this job
 * ran alone, and a step that crashes again runs alone the next time.
 */
function crashed(it: Case, delivery: Delivery, step: Step, leaseEnd: Date): void {
  const { job } = it.draft;
  const wasCalling = step === "attempt" && it.rules.calls && !it.rules.isIdempotent && job.result === null;
  const reason = job.ranAlone ? REASONS.crashedAlone : REASONS.crashed;
  note(it, delivery, { kind: "crashed", reason, detail: { step, alone: job.ranAlone } });
  const suspect: JobFields = {
    ...job,
    ...because(step === "give_up" ? hookFailure(reason, job.reason) : reason),
    attempts: job.attempts + Number(job.ranAlone),
    crashedStep: job.crashedStep === step || isSuspect("crash", it.facts.suspicions) ? step : job.crashedStep,
    unknownAt: wasCalling ? leaseEnd : job.unknownAt,
  };
  const isLast = step === "give_up" || suspect.attempts >= it.rules.attempts;
  const isOver = job.ranAlone && !wasCalling && isLast && !(step === "attempt" && job.endedBy);
  it.draft.change(isOver ? ranOutOfAttempts(it, suspect) : resting(suspect, null));
}

/** Why no worker will ever be able to run the message, if none will. */
function problemOf({ draft, rules, facts }: Case, { content, parked }: Delivery): string | undefined {
  switch (content.kind) {
    case "work": {
      // While an event is known to be owed, `pruneKeys` keeps every key that could be its own.
      const known = Math.min(...[facts.owedSince, parked?.parkedAt].map((at) => (at ?? facts.now).getTime()));
      const isTooOld = secondsBetween(content.event.time, new Date(known)) > rules.keyRetentionDays * 86_400;
      return isTooOld && (facts.isNew || draft.job.reason === REASONS.tooOld) ? REASONS.tooOld : undefined;
    }
    case "invalid":
      return content.reason;
    case "newer":
      return undefined;
    case "unknown_type": {
      // If `publish` meant it for this consumer, a rollout is adding the type, or has dropped it.
      const waited = parked ? secondsBetween(parked.parkedAt, facts.now) : 0;
      return facts.isOwed && waited < UNKNOWN_TYPE_SECONDS ? undefined : content.reason;
    }
  }
}

const CHOSEN_ENDINGS: readonly EndedBy[] = ["discard", "skip", "cancel"];

function ifInvalid(it: Case, delivery: Delivery): Next | undefined {
  const { job } = it.draft;
  const problem = problemOf(it, delivery);
  if (problem === undefined) return undefined;
  if (job.state === "held") return wait(it, delivery, null, "person");
  if (job.state === "waiting" && job.result === null && job.endedBy && CHOSEN_ENDINGS.includes(job.endedBy)) {
    // There is no data to give to `onGiveUp`, and the decision stands.
    resolve(it, stateAfter(job.endedBy), delivery.eventId);
    return FINISHED;
  }
  if (job.state !== "invalid")
    it.draft.change(dead({ ...ranBy(job, delivery), ...because(problem) }, "invalid"));
  return deadLetter(it, delivery);
}

function ifNotItsTurn(it: Case, delivery: Delivery): Next | undefined {
  if (it.facts.isHead) return undefined;
  it.draft.reports.push({ outcome: "deferred", reason: REASONS.notItsTurn });
  return wait(it, delivery, null, "turn");
}

/** It costs nothing while it waits: only a process whose definition can read it wakes it. */
function ifForNewerWorker(it: Case, delivery: Delivery): Next | undefined {
  const { content, groupId } = delivery;
  if (content.kind === "work") return undefined;
  const { reason } = content;
  // It holds up its group, so it gets a job that on-call can see and skip.
  if (groupId !== null && it.facts.isNew && it.rules.canPark)
    it.draft.change({ ...ranBy(it.draft.job, delivery), reason, cause: UNREADABLE_HEAD });
  it.draft.reports.push({ outcome: "deferred", reason });
  return wait(it, delivery, null, "newer_worker");
}

/** Its next step would be an attempt. */
const awaitsAttempt = (job: Job): boolean => job.state === "waiting" && !job.endedBy && job.result === null;

/** The later job does its work, so `onGiveUp` has nothing to make up for. */
function ifSuperseded(it: Case, delivery: Delivery): Next | undefined {
  const { draft, facts } = it;
  const successor = facts.singleton?.chosen;
  if (!successor || successor === draft.job.id || !awaitsAttempt(draft.job)) return undefined;
  draft.change({ ...ranBy(draft.job, delivery), ...because(REASONS.superseded), successor });
  draft.reports.push({ outcome: "superseded" });
  resolve(it, "superseded", delivery.eventId);
  return FINISHED;
}

/** Infinity once the job has started. A wait that spent no attempt, as in an outage, is no start unless it saved progress. */
function secondsToExpiry({ draft: { job }, rules, facts }: Case, { content }: Delivery): number {
  const hasStarted = job.attempts > 0 || facts.checkpoint !== null || (rules.isIdempotent && job.firstCallAt);
  if (rules.expiresAfterSeconds === undefined || content.kind !== "work" || hasStarted || !awaitsAttempt(job))
    return Number.POSITIVE_INFINITY;
  return rules.expiresAfterSeconds - secondsBetween(content.event.time, facts.now);
}

/** It only gives the job up. `start` then runs `onGiveUp`, or closes the job. */
function ifExpired(it: Case, delivery: Delivery): undefined {
  if (secondsToExpiry(it, delivery) > 0) return;
  note(it, delivery, { kind: "expired", attempt: null });
  it.draft.change(
    resting({ ...ranBy(it.draft.job, delivery), ...because(REASONS.expired), endedBy: "expired" }, null),
  );
}

function ifStopped(it: Case, delivery: Delivery): Next | undefined {
  const { job } = it.draft;
  if (job.state === "held" && job.result === null) return wait(it, delivery, null, "person");
  if (isDead(job)) {
    if (!isSentAgain(job, delivery)) return deadLetter(it, delivery);
    note(it, delivery, { kind: "reopened", attempt: null });
    it.draft.change(reopened(job));
    return undefined;
  }
  const secondsLeft = job.until ? secondsBetween(it.facts.now, job.until) : 0;
  return secondsLeft > 0
    ? wait(it, delivery, Math.min(secondsLeft, secondsToExpiry(it, delivery)), "time")
    : undefined;
}

/**
 * An older duplicate must not reopen the job: only a redrive has a new ID and a later enqueue
 * time. A producer that sends the key again after the job failed looks the same, and counts too.
 */
const isSentAgain = (job: Job, { message, parked }: Delivery): boolean =>
  !parked && message.id !== job.messageId && message.enqueuedAt > job.updatedAt;

function nextStep({ draft: { job }, rules }: Case, { mayCallAgainAfter }: Readiness): Step {
  if (job.result !== null) return "record";
  if (job.unknownAt) return mayCallAgainAfter === job.fence ? "attempt" : "reconcile";
  return job.endedBy && rules.givesUp !== "never" ? "give_up" : "attempt";
}

function start(it: Case, delivery: Delivery, readiness: Readiness): Next {
  const { draft, rules, facts } = it;
  const { job } = draft;
  const { holdOffSeconds, isAlone, isWithinRate, mayCallAgainAfter } = readiness;
  const step = nextStep(it, readiness);
  if (step === "attempt" && job.endedBy) {
    // It was given up, and the consumer has no `onGiveUp`, or no longer has one.
    if (job.endedBy === "cancel" || job.endedBy === "expired")
      draft.reports.push({ outcome: job.endedBy === "cancel" ? "cancelled" : "expired" });
    resolve(it, stateAfter(job.endedBy), delivery.eventId);
    return FINISHED;
  }
  if (step === "attempt" && job.attempts >= rules.attempts) {
    draft.change(ranOutOfAttempts(it, job));
    return isDead(draft.job) ? deadLetter(it, delivery) : start(it, delivery, readiness);
  }
  if (holdOffSeconds !== undefined) return wait(it, delivery, holdOffSeconds, "time");
  const behindOthers = ifSingletonIsBusy(it, delivery, step) ?? ifTenantCannot(it, delivery, step, readiness);
  if (behindOthers) return behindOthers;
  if (step === "attempt" && !isWithinRate) return { kind: "await_rate", mayCallAgainAfter };
  if (step === job.crashedStep && !isAlone) return { kind: "await_isolation", mayCallAgainAfter };
  if (step === "attempt" && job.unknownAt) note(it, delivery, { kind: "possible_duplicate" });

  // For an outside call, this lease is also the committed intent to make it.
  const { now, checkpoint } = facts;
  const fence = job.fence + 1;
  const firstCallAt = job.firstCallAt ?? (rules.calls ? now : null);
  const until = after(now, rules.stepSeconds);
  const singleton = facts.singleton?.id ?? null;
  const leased = { state: "running", step, until, resolvedAt: null } as const;
  draft.change({ ...ranBy(job, delivery), ...leased, fence, firstCallAt, singleton, ranAlone: isAlone });
  const attempt = job.attempts + 1;
  const lease = {
    step,
    fence,
    attempt,
    startedAt: now,
    firstCallAt: firstCallAt ?? now,
    isFirstCall: !job.firstCallAt,
    job,
    checkpoint,
  };
  if (!draft.tenant || !rules.perTenant) return { kind: "run", lease };
  if (step === "attempt") draft.tenant = attemptStarted(draft.tenant, rules.perTenant, now);
  return { kind: "run", lease: { ...lease, tenant: draft.tenant } };
}

/** Whoever lets go of a singleton wakes those that wait. They also look again by themselves, ever less often. */
const SINGLETON_LOOK_SECONDS = 600;

function ifSingletonIsBusy(it: Case, delivery: Delivery, step: Step): Next | undefined {
  const { draft, facts } = it;
  if (!facts.singleton?.isBusy || step !== "attempt" || mayHaveHadEffect(draft.job)) return undefined;
  const waited = delivery.parked ? secondsBetween(delivery.parked.parkedAt, facts.now) : 0;
  const seconds = Math.min(Math.max(SINGLETON_LOOK_SECONDS, waited), secondsToExpiry(it, delivery));
  draft.reports.push({ outcome: "deferred" });
  return wait(it, delivery, seconds, "singleton");
}

/**
 * A step that calls the tenant waits in its line while it is at a limit, paused or down (see tenant.ts).
 * A job that has waited through `maxDownSeconds` of an outage is given up.
 */
function ifTenantCannot(it: Case, delivery: Delivery, step: Step, readiness: Readiness): Next | undefined {
  const { draft, rules, facts } = it;
  const { tenant } = draft;
  const callsTenant = step === "attempt" || (step === "reconcile" && rules.canReconcile);
  if (!tenant || !rules.perTenant || !callsTenant) return undefined;
  const { parked } = delivery;
  const before = givesUpBefore(tenant, rules.perTenant);
  if (before && parked && parked.parkedAt <= before) {
    draft.tenant = lookedAtNow(tenant, facts.now);
    // Without the tenant's last error, which is another job's and may quote another person.
    const reason = REASONS.tenantDown;
    note(it, delivery, { kind: "deferred", reason });
    draft.change(failedForGood(it, { ...ranBy(draft.job, delivery), ...because(reason) }, "attempts"));
    return isDead(draft.job) ? deadLetter(it, delivery) : start(it, delivery, readiness);
  }
  if (mayStart(tenant, rules.perTenant, facts.now, parked?.waitsFor === "tenant")) return undefined;
  draft.tenant = joinedLine(tenant, 1, facts.now);
  draft.reports.push({ outcome: "in_line" });
  return wait(it, delivery, null, "tenant");
}

/** A short wait leaves the message with the transport. A long one parks it in Postgres. Null seconds means until woken. */
function wait(it: Case, delivery: Delivery, seconds: number | null, waitsFor: WaitsFor): Next {
  const { draft, rules, facts } = it;
  const { message, parked } = delivery;
  const knownSeconds = waitsFor === "time" ? seconds : null;
  const isShort =
    knownSeconds !== null &&
    draft.job.state !== "unknown" &&
    draft.job.cause !== PLANNED_WAIT &&
    fitsInQueue(message, knownSeconds, facts.now);
  if (!parked && (isShort || !rules.canPark)) {
    const hidden = Math.min(LONGEST_RELEASE_SECONDS, knownSeconds ?? message.handover.backoffSeconds);
    return { kind: "end", disposition: release(hidden) };
  }
  draft.effects.push({ kind: "park", delivery, waitsFor, seconds });
  return FINISHED;
}

/** A parked message becomes a dead letter at once. Any other is released until the transport collects it, if it does. */
function deadLetter(it: Case, delivery: Delivery): Next {
  const { draft, facts } = it;
  const { id, state, reason, neverRetry, attempts: attempt } = draft.job;
  const outcome = state === "invalid" ? "invalid" : "exhausted";
  // The collector finds the message's job by this entry. The message comes by many times.
  if (!facts.noted.some(({ jobId, kind }) => jobId === id && kind === outcome)) {
    note(it, delivery, { kind: outcome, reason, attempt, detail: neverRetry ? { neverRetry } : undefined });
    draft.reports.push({ outcome, attempt, reason: reason ?? undefined });
  }
  if (delivery.parked) return storeDeadLetter(it, delivery, "parked");
  const { deadWaitSeconds } = delivery.message.handover;
  if (deadWaitSeconds === null) return storeDeadLetter(it, delivery, "claim");
  return { kind: "end", disposition: release(deadWaitSeconds) };
}

function storeDeadLetter(it: Case, delivery: Arrival, source: LetterSource): Next {
  if (source === "parked" && it.facts.isParkedNoMore) return FINISHED;
  it.draft.effects.push({ kind: "dead_letter", delivery, source });
  note(it, delivery, { kind: "dead_lettered", attempt: null, reason: it.draft.job.reason });
  return FINISHED;
}

export const identityOf = (consumer: string, delivery: Arrival & Partial<Delivery>): JobIdentity => ({
  id: delivery.jobId,
  consumer,
  key: delivery.content?.kind === "work" ? storableKey(delivery.content.key) : null,
  groupId: delivery.groupId,
  tenant: delivery.content?.kind === "work" ? delivery.content.tenant : undefined,
  eventId: delivery.eventId,
  messageId: delivery.message.id,
});

function ranBy(job: Job, delivery: Delivery): Job {
  const { key, groupId, tenant, eventId, messageId } = identityOf(job.consumer, delivery);
  return { ...job, key: key ?? job.key, groupId, tenant: tenant ?? job.tenant, eventId, messageId };
}

// A message can turn out to belong to another job: its key could not be read before, or a
// person has corrected its body.

/** Not if the earlier job may have had an effect, and not if a person has given it up. */
const mayLoseMessage = (earlier: Job): boolean =>
  !mayHaveHadEffect(earlier) && !["running", "skipped", "discarded", "cancelled"].includes(earlier.state);

function adoptMessage({ draft, facts }: Case, { parked, jobId, eventId }: Delivery): void {
  const from = parked?.jobId ?? facts.earlier?.id;
  if (from === undefined || from === jobId) return;
  draft.effects.push({ kind: "adopt", from, eventId });
  const { endedBy, reason } = facts.earlier ?? {};
  if (facts.isNew && endedBy) draft.change({ ...draft.job, endedBy, reason: reason ?? null });
}

// ── A step ends ──

const holds = (job: Job, lease: Lease): boolean => job.state === "running" && job.fence === lease.fence;

/** The step's transaction commits. The store does this in SQL, inside that very transaction. */
function committed(it: Case, { delivery, lease }: Told<"committed">): Next {
  const { job } = it.draft;
  if (!holds(job, lease)) return REFUSED;
  const state = lease.step === "give_up" && job.endedBy ? stateAfter(job.endedBy) : "done";
  if (state !== "done") note(it, delivery, { kind: "given_up", attempt: null, messageId: undefined });
  resolve(it, state, null);
  return FINISHED;
}

/** Records how it ended and decides what follows, so a failure and its wait are one transaction. */
function stepEnded(it: Case, input: Told<"failed" | "reconciled">): Next {
  const { draft } = it;
  const { job } = draft;
  const { delivery, lease, readiness } = input;
  const result = input.kind === "failed" ? input.result : undefined;
  if (lease ? !holds(job, lease) : job.state !== "waiting" || job.endedBy) {
    // Another worker has the job by now, or this is being told again because an answer was lost.
    const isFinishedByUs = job.resolvedAt !== null && job.fence === lease?.fence;
    if (lease && result !== undefined && !isFinishedByUs) answeredLate(it, delivery, lease, { result });
    return admit(it, delivery, readiness);
  }
  // The step came back, so it is no longer suspected of a crash.
  const ended: JobRow = {
    ...job,
    crashedStep: lease && job.crashedStep === job.step ? null : job.crashedStep,
    ranAlone: lease !== undefined && job.ranAlone,
    ...(result !== undefined && { result, unknownAt: null }),
  };
  let mayCallAgain = false;
  if (input.kind === "failed") failed(it, ended, input);
  else mayCallAgain = reconciled(it, ended, input);
  const mayCallAgainAfter = mayCallAgain ? job.fence : undefined;
  return admit({ ...it, facts: { ...it.facts, isNew: false } }, delivery, {
    ...readiness,
    mayCallAgainAfter,
  });
}

/** Between two of them the database worked, so a job that meets more is what breaks its connection. */
const FREE_INTERRUPTIONS = 4;

/** Under "retry" each lost call may be one more effect, so a lock excuses four: each has a lease, and one to reconcile. */
const FREE_LEASES_OF_BLOCKED_CALL = 8;

/** Tells the tenant's breaker. While that is open, a call that gets no answer is not the job's fault. */
function blameWithTenant(
  { draft, rules, facts }: Case,
  { parked }: Arrival,
  failure: Failure,
): Failure["blame"] {
  const { tenant } = draft;
  if (!tenant || !rules.perTenant || !failure.tenantWas) return failure.blame;
  draft.tenant =
    failure.tenantWas === "silent"
      ? wentUnanswered(tenant, failure.reason, facts.now)
      : answered(tenant, rules.perTenant, facts.now);
  // Its tenant is not down, so nothing else would end a job that alone gets no answer.
  const isOverdue = parked && secondsBetween(parked.parkedAt, facts.now) >= rules.perTenant.maxDownSeconds;
  if (isOverdue && !draft.tenant.downSince && failure.blame === "dependency") return "own";
  // Under "retry" each such call may be one more effect, and only the attempts put an end to that.
  const mayRepeatEffect = failure.unknown && rules.whenUnknown === "retry";
  return draft.tenant.downSince && failure.blame === "own" && !mayRepeatEffect ? "dependency" : failure.blame;
}

/** Only the job's own failures spend an attempt. Outages, conflicts, waiting for others and stops spend none. */
function failed(it: Case, job: JobRow, { delivery, lease, failure: told, result }: Told<"failed">): void {
  const { draft, rules, facts } = it;
  const failure = rules.isIdempotent ? { ...told, unknown: false } : told;
  const { unknown, interrupted, label } = failure;
  const blame =
    interrupted && facts.interruptions >= FREE_INTERRUPTIONS ? "own" : blameWithTenant(it, delivery, failure);
  const mayBeCause = blame === "stall" || blame === "crowded";
  const repeatsCall = blame === "blocked" && unknown && rules.whenUnknown === "retry";
  const spent =
    blame === "own" ||
    blame === "hopeless" ||
    (mayBeCause && job.ranAlone) ||
    (repeatsCall && job.fence > FREE_LEASES_OF_BLOCKED_CALL);
  const isHook = job.step === "give_up";
  const reason = isHook && spent ? hookFailure(failure.reason, job.reason) : failure.reason;
  const kind = unknown ? "unknown" : spent ? "failed" : interrupted ? "interrupted" : "deferred";
  const isReal = spent || (told.unknown && blame !== "stop");
  const stack = isReal ? failure.stack : undefined;
  note(it, delivery, { kind, reason, detail: mayBeCause ? SUSPECTED : undefined, stack: stack?.text });
  const isSetback = !failure.isPlanned && failure.tenantWas !== "silent" && blame !== "stop";
  const outcome = kind === "interrupted" ? "deferred" : kind;
  const hasFailed = spent || blame === "crowded";
  draft.reports.push({
    outcome,
    attempt: job.attempts + 1,
    hasFailed,
    label,
    reason,
    isSetback,
    isPutOff: isSetback && !hasFailed && (blame === "dependency" || blame === "later"),
    ...(isReal && { failure }),
  });

  if (job.step === "attempt" && result === undefined && job.result !== null) {
    // An earlier call answered late while this one ran. That result stands, so `record` is next.
    draft.change(resting(job, null));
    return;
  }
  // Of an idempotent job, `firstCallAt` is all that says whether a call may have happened.
  const hasNotCalled = rules.isIdempotent && lease?.isFirstCall && !told.unknown && job.result === null;
  const firstCallAt = hasNotCalled ? null : job.firstCallAt;
  if (job.step === "attempt" && job.endedBy && job.result === null) {
    // It was cancelled while it ran, so no attempt follows, and none is counted.
    draft.change(resting({ ...job, firstCallAt, unknownAt: unknown ? facts.now : job.unknownAt }, null));
    return;
  }
  const charged: JobFields = {
    ...job,
    firstCallAt,
    // A hook that merely waits must still get the reason for which the job was given up.
    ...((spent || !isHook) && because(reason, stack?.thrownFrom)),
    ...(failure.isPlanned && !isHook && { cause: PLANNED_WAIT }),
    attempts: job.attempts + Number(spent),
    unknownAt: unknown ? facts.now : job.unknownAt,
    crashedStep: mayBeCause && isSuspect(blame, facts.suspicions) ? (job.step ?? "attempt") : job.crashedStep,
  };
  const isLast = spent && !unknown && (isHook || charged.attempts >= rules.attempts);
  const isAloneSilent = failure.tenantWas === "silent" && !spent && !unknown && !draft.tenant?.downSince;
  const tries = { attempt: spent ? charged.attempts : undefined, fence: job.fence };
  const seconds =
    (isAloneSilent ? waitOfUnansweredJob(job.fence) : undefined) ??
    waitAfter({ ...failure, blame }, tries, rules, facts.random);
  // A batch's outage also befalls copies of jobs that were waiting. It must not cut their waits short.
  const secondsLeft = job.state === "waiting" && job.until ? secondsBetween(facts.now, job.until) : 0;
  if (blame === "hopeless") draft.change(failedForGood(it, charged, "never_retry"));
  else if (isLast) draft.change(ranOutOfAttempts(it, charged));
  else draft.change(resting(charged, after(facts.now, Math.max(seconds, secondsLeft))));
}

/**
 * The provider was asked about an unknown outcome. "happened" leads to `record`, and
 * "not_happened" to a new attempt, once the lost call can no longer be on its way. If nobody can
 * tell in time, the job is held for a person or, under "retry", this returns true: call again.
 */
function reconciled(
  it: Case,
  job: JobFields,
  { delivery, lease, answer, failure }: Told<"reconciled">,
): boolean {
  const { draft, rules, facts } = it;
  const { outcome } = answer;
  const { unknownAt } = job;
  const reason = failure && `${REASONS.reconcileFailed} ${failure.reason}`;
  if (failure) draft.reports.push({ outcome: "reconcile_failed", label: failure.label, reason, failure });
  // An answer is only as fresh as its question.
  const waited = unknownAt ? secondsBetween(unknownAt, lease?.startedAt ?? facts.now) : 0;
  // With no `reconcile`, only a late answer can still come.
  const window = outcome === "cannot_tell" && rules.canReconcile ? rules.reconcileWindowSeconds : 0;
  const secondsLeft = Math.max(rules.settleSeconds, window) - waited;

  if (answer.outcome === "happened" || (outcome === "not_happened" && secondsLeft <= 0)) {
    note(it, delivery, { kind: "reconciled", detail: { outcome } });
    const result = answer.outcome === "happened" ? answer.result : job.result;
    draft.change(resting({ ...job, result, unknownAt: null }, null));
  } else if (job.result !== null || !unknownAt) {
    // A late answer came while the provider was being asked.
    draft.change(resting(job, null));
  } else if (secondsLeft > 0) {
    draft.change(resting(job, after(facts.now, Math.min(secondsLeft, waitToReconcile(waited)))));
  } else if (rules.whenUnknown === "retry" && !job.endedBy) {
    draft.change(resting(job, null));
    return true;
  } else {
    note(it, delivery, {
      kind: "held",
      reason: [REASONS.cannotTell, reason].filter(Boolean).join(" "),
      stack: failure?.stack?.text,
    });
    draft.reports.push({ outcome: "held", attempt: job.attempts + 1, reason: REASONS.cannotTell });
    draft.change({ ...job, ...IDLE, state: "held", until: null, unknownAt });
  }
  return false;
}

/** `perform` came back after its deadline. A result proves the call, so only `record` is left to do. */
function answeredLate(it: Case, delivery: Delivery, { attempt }: Lease, answer: LateAnswer): void {
  const { draft } = it;
  const { job } = draft;
  const told = "result" in answer ? { detail: { result: JSON.parse(answer.result) } } : answer;
  note(it, delivery, { kind: "late_answer", attempt, ...told });
  if (!("result" in answer)) return;
  if (job.resolvedAt && job.state !== "done") draft.reports.push({ outcome: "happened_after_all", attempt });
  if (job.resolvedAt || job.result !== null) return;
  const answered = { result: answer.result, unknownAt: null, endedBy: null };
  // A running `onGiveUp` loses its lease, since the effect happened after all. A dead letter waits for its redrive.
  if (job.state === "running" && job.step !== "give_up") draft.change({ ...job, ...answered });
  else if (job.state === "exhausted" || job.state === "invalid")
    draft.change(dead({ ...job, ...answered }, job.state));
  else draft.change(resting({ ...job, ...answered }, null));
  draft.effects.push({ kind: "wake" });
}

// ── The supervisor finds something ──

/** The transport has given up on a message, or would soon lose it. */
function collected(it: Case, { delivery: arrived, source, reason }: Told<"collected">): Next {
  const { draft, facts } = it;
  const delivery = { ...arrived, groupId: draft.job.groupId ?? arrived.groupId };
  if (source === "subscription" && facts.isNew) {
    draft.change(dead({ ...draft.job, ...because(reason ?? REASONS.undelivered) }, "exhausted"));
  }
  if (facts.isKeyFree) {
    // The worker that it is woken for starts a new job (see `ifKeyIsFree`).
    draft.effects.push({ kind: "park", delivery, waitsFor: "time", seconds: 0 });
    return FINISHED;
  }
  if (draft.job.resolvedAt) draft.effects.push({ kind: "close", eventId: delivery.eventId });
  if (draft.job.resolvedAt || isDead(draft.job)) return storeDeadLetter(it, delivery, source);
  // The transport gave up before the job had used its attempts.
  draft.effects.push({ kind: "park", delivery, waitsFor: "time", seconds: 0 });
  return FINISHED;
}

/** Each stands for many handovers in which no worker got as far as recording anything. */
const LOST_WAKES_LIMIT = 3;

/** The transport has given up on a wake message. */
function wakeLost(it: Case, { delivery }: Told<"wake_lost">): Next {
  const { draft } = it;
  if (delivery.parked.lostWakes + 1 < LOST_WAKES_LIMIT || draft.job.state !== "waiting") {
    draft.effects.push({ kind: "wake_again", parkedId: delivery.parked.id });
    return FINISHED;
  }
  const { job } = draft;
  const reason = job.endedBy ? hookFailure(REASONS.neverTaken, job.reason) : REASONS.neverTaken;
  draft.change(dead({ ...job, ...because(reason) }, "exhausted"));
  return storeDeadLetter(it, delivery, "parked");
}

/** A group whose head is nowhere would wait unseen. An exhausted job stands in for it until it turns up. */
function standInForHead({ draft, facts }: Case, kind: "head_missing" | "head_found"): Next {
  const { job } = draft;
  if (kind === "head_missing" && facts.isNew)
    draft.change(dead({ ...newJob(job, facts.now), ...MISSING_HEAD }, "exhausted"));
  else if (kind === "head_found" && isDead(job) && job.cause === MISSING_HEAD.cause)
    draft.effects.push({ kind: "forget" });
  else return REFUSED;
  return FINISHED;
}

// ── A person decides ──

function noteDecision({ draft }: Case, kind: HistoryNote["kind"], { author, detail }: PersonInput): void {
  draft.history.push({ kind, reason: author.reason, detail: { actor: author.actor, ...detail } });
}

function handBack({ draft }: Case, job: Job, corrected?: { id: number; body: string }): Next {
  draft.change(job);
  draft.effects.push({ kind: "requeue", corrected }, { kind: "wake" });
  return FINISHED;
}

/**
 * `dlq redrive` or `group resume`. An unknown outcome or a kept result stays on the job, so the
 * worker reconciles or records before it would call again. A job whose `onGiveUp` failed runs that.
 */
function redriven(it: Case, input: Told<"redriven">): Next {
  const { job } = it.draft;
  if (job.resolvedAt || job.state === "held") return REFUSED;
  if (input.corrected && (mayHaveHadEffect(job) || job.state === "running")) return REFUSED;
  noteDecision(it, "redriven", input);
  return handBack(it, isDead(job) ? reopened(job) : job, input.corrected);
}

/** `unknown reconcile` has the provider asked now. `unknown resolve` answers in its place. */
function settledByPerson(it: Case, input: Told<"reconcile_requested" | "resolved">): Next {
  const { job } = it.draft;
  if (!isUnknown(job) || job.state === "running") return REFUSED;
  if (input.kind === "reconcile_requested")
    return handBack(it, resting(isDead(job) ? reopened(job) : job, null));
  if (job.result !== null) return REFUSED;
  noteDecision(it, "resolved_by_person", input);
  return handBack(it, reopened({ ...job, unknownAt: null, result: input.result }));
}

/**
 * `dlq discard` or `group skip`. A worker runs `onGiveUp` first, unless the effect may have
 * happened, there is no event to give it, or it has failed already.
 */
function givenUpByPerson(it: Case, input: Told<"discarded" | "skipped">): Next {
  const { job } = it.draft;
  const isRunning = job.state === "running" && (it.facts.heartbeatUntil ?? job.until) > it.facts.now;
  if (job.resolvedAt || isRunning) return REFUSED;
  // A lease that ran out may have been for a call, and the record must not say that none was made.
  if (job.state === "running" && job.firstCallAt && job.result === null)
    it.draft.change({ ...job, unknownAt: job.until });
  noteDecision(it, input.kind, input);
  const hasEvent = it.rules.canPark && job.state === "exhausted" && job.cause !== MISSING_HEAD.cause;
  if (it.rules.givesUp !== "never" && hasEvent && !mayHaveHadEffect(job) && !job.endedBy) {
    const endedBy = input.kind === "skipped" ? "skip" : "discard";
    return handBack(it, resting({ ...job, endedBy, reason: input.author.reason }, null));
  }
  resolve(it, input.kind, null);
  return FINISHED;
}

/**
 * No attempt starts after this. A call that is under way or in doubt is still settled, and recorded if it happened.
 * A `handle` that is running loses its lease, so its transaction cannot commit.
 */
function cancelled(it: Case, input: Told<"cancelled">): Next {
  const { draft, rules } = it;
  const { job } = draft;
  if (it.facts.isKeyFree) {
    // The erased job makes way for a later event's, which the caller then cancels (see `ifKeyIsFree`).
    if (input.eventIds.length === 0) return REFUSED;
    draft.effects.push({ kind: "forget" });
    return FINISHED;
  }
  if (job.resolvedAt || job.endedBy || job.result !== null || job.step === "record") return REFUSED;
  noteDecision(it, "cancelled", input);
  const given: Job = { ...job, ...because(input.author.reason), endedBy: "cancel" };
  if (job.unknownAt || (job.state === "running" && rules.calls)) {
    draft.change(given);
    return FINISHED;
  }
  for (const moved of input.unread ?? []) draft.effects.push({ kind: "adopt", ...moved });
  // Moving a group or a singleton on takes a lock, which the caller's transaction would keep from the workers.
  const needsWorker = rules.givesUp !== "never" || rules.isOrdered || rules.hasSingletons;
  if (needsWorker && (rules.canPark || !isDead(job))) return handBack(it, resting(given, null));
  draft.change(given);
  resolve(it, "cancelled", null);
  for (const eventId of input.eventIds)
    if (eventId !== job.eventId) draft.effects.push({ kind: "close", eventId });
  return FINISHED;
}

/**
 * Its event's data is being erased, so there is none for another attempt or for `onGiveUp`. A job keeps
 * its data until it ends if it runs, if its call may have happened, or if its hook is due already.
 */
function erased(it: Case, { heir }: Told<"erased">): Next {
  const { job } = it.draft;
  const isHookDue = job.state === "waiting" && job.endedBy !== null;
  if (job.resolvedAt || job.state === "running" || mayHaveHadEffect(job) || isHookDue) return REFUSED;
  it.draft.history.push({ kind: "erased" });
  if (heir) {
    // The job is the other event's from here on. A dead letter still waits for its redrive.
    const inherited = {
      ...job,
      ...heir,
      ...because(REASONS.sharedWithErased),
      messageId: null,
      tenant: null,
    };
    it.draft.change(isDead(job) ? inherited : reopened(inherited));
    it.draft.effects.push({ kind: "wake" });
    return FINISHED;
  }
  it.draft.change({ ...job, cause: ERASED });
  resolve(it, "discarded", null);
  return FINISHED;
}
