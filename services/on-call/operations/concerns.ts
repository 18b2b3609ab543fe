import { counted, duration, number } from "../../runtime/quantities.ts";
import { CHECK_LOGIN, DATABASE_DOWN } from "./database-down.ts";
import type { Growth } from "./growth.ts";
import { leftoverWords } from "./removed-consumers.ts";
import type { Stall } from "./stalls.ts";
import type { ConsumerStatus, Status } from "./status.ts";
import type { TenantStatus } from "./tenants.ts";

/** The relay normally publishes within a second. */
const OUTBOX_STUCK_SECONDS = 60;

export interface Concern {
  readonly kind:
    | "dead_letters"
    | "uncollected"
    | "unknown"
    | "paused_groups"
    | "missing"
    | "lost"
    | "removed"
    | "stranded"
    | "newer_version"
    | "paused"
    | "breaker"
    | "stalled"
    | "growing"
    | "failing"
    | "no_progress"
    | "tenants"
    | "schedule"
    | "outbox"
    | "database"
    | "supervisor";
  readonly consumer?: string;
  readonly text: string;
  /** When it began, if that is known. */
  readonly since?: Date;
  /** The latest error of this trouble that kept one of its jobs from a result. */
  readonly lastError?: string;
  readonly lastErrorAt?: Date;
  /** What to do, where no command says it. */
  readonly advice?: string;
  /** The command to run next, without "onceward". */
  readonly command?: string;
}

const WHY = "--reason '…'";
const TENANTS_NAMED = 3;
const FIX_CAUSE = "Fix the cause of the error. Jobs with attempts left are tried again by themselves.";

function stallWords(stall: Stall): Pick<Concern, "text" | "advice" | "since"> {
  switch (stall.kind) {
    case "no_worker":
      return {
        text: `stalled: no worker has taken or finished any of ${counted(stall.messages, "message")} for 30 s`,
        advice: "Its workers are stopped, frozen or waiting for a secret. Read their logs, and restart them.",
      };
    case "blocked":
      return {
        text: `stalled: jobs wait for ${stall.lock}`,
        advice:
          "They spend no attempts, and go on once it is released. If its holder is stuck, end it with pg_terminate_backend.",
      };
    case "isolated":
      return {
        text: "stalled: jobs wait behind one that runs alone, because it may have crashed or frozen a worker",
        since: stall.since,
        advice:
          "They spend no attempts, and go on when it ends. Another worker process would take new jobs meanwhile.",
      };
    case "no_result":
      return {
        text: "stalled: its jobs meet errors, and none has had a result for 30 s",
        advice: FIX_CAUSE,
      };
    case "old":
      return {
        text: `behind: some work has waited ${duration(stall.seconds)}`,
        advice: "If jobs fail, fix the cause. Otherwise raise its concurrency, tasks or rate limit.",
      };
    case "backlog": {
      const waiting = `behind: ${counted(stall.messages, "message")} in its queue`;
      return stall.hasWorkers
        ? {
            text: `${waiting}, and its workers do not take them as they come`,
            advice:
              "With no supervisor, nothing records whether the queue grows. If it does, raise its concurrency, tasks or rate limit.",
          }
        : {
            text: `${waiting}, and no worker has been at work for 30 s`,
            advice: "See that its workers run. If they do, an earlier job of the same group may be waiting.",
          };
    }
    case "no_reports":
      return {
        text: `stalled: SES has reported none of the latest emails of ${stall.sender}`,
        advice: "Bounces go unseen meanwhile. Check the configuration set's event destination and its topic.",
      };
  }
}

const errorWords = (error?: { text: string; at: Date } | null): Pick<Concern, "lastError" | "lastErrorAt"> =>
  error ? { lastError: error.text, lastErrorAt: error.at } : {};

function growthWords(
  { from, to, seconds, cause }: Growth,
  error: Pick<Concern, "lastError" | "lastErrorAt">,
): Pick<Concern, "text" | "advice" | "lastError" | "lastErrorAt"> {
  const grew = `falling behind: waiting work grew from ${number(from)} to ${number(to)} in ${duration(seconds)}`;
  switch (cause.kind) {
    case "tenant":
      return {
        text: `${grew}, and most of it is for the tenant ${cause.tenant}`,
        ...errorWords(cause.error),
        advice: cause.error
          ? FIX_CAUSE
          : "Its jobs arrive faster than its own limits let them finish. Raise those if it can take more.",
      };
    case "errors":
      return {
        text: `${grew}, and ${number(cause.setbacks)} of ${counted(cause.of, "run")} met an error or were put off`,
        ...error,
        advice: FIX_CAUSE,
      };
    case "rate_limit":
      return {
        text: `${grew}, at its rate limit of ${number(cause.perSecond)} a second`,
        advice: "Raise the limit if the provider allows it, or let the work wait.",
      };
    case "busy": {
      const each = cause.secondsEach === null ? "" : `, at ${number(cause.secondsEach)} s each`;
      return {
        text: `${grew}, while its workers finished ${number(cause.perSecond)} jobs a second${each}`,
        advice:
          "If a job is slower than usual, look at what it calls. Otherwise raise its concurrency or tasks, or see whether a group, singleton or quota holds it back.",
      };
    }
  }
}

/** The tenant's own concern says so, and higher limits would not help. */
const isFromPause = ({ cause }: Growth, stopped: readonly TenantStatus[]): boolean =>
  cause.kind === "tenant" &&
  stopped.some(({ tenant, state }) => tenant === cause.tenant && state === "paused");

/** Whether its work is getting done. */
function* progressConcerns({ name: consumer, work }: ConsumerStatus): Iterable<Concern> {
  if (!work) return;
  const { stall, growth, failing, withoutProgress, breaker, stoppedTenants } = work;
  const error = errorWords(work.lastError && work.lastError.at >= work.errorsSince ? work.lastError : null);
  const command = `jobs --consumer ${consumer}`;
  const whose =
    work.waitingTenant === null ? "" : `, and most waiting work is for the tenant ${work.waitingTenant}`;
  if (breaker) {
    const advice =
      "Its workers probe, and resume by themselves once the cause is fixed. Do not restart them.";
    // The reason ends with the error's class names, which say less than the error's own words.
    const reason = error.lastError ? breaker.reason?.split(": ")[0] : breaker.reason;
    const since = breaker.since ?? undefined;
    yield { kind: "breaker", consumer, text: `circuit breaker open: ${reason}`, since, ...error, advice };
  } else if (stall) {
    const isFromErrors = ["no_result", "old", "backlog"].includes(stall.kind);
    const words = stallWords(stall);
    yield {
      kind: "stalled",
      consumer,
      ...words,
      ...(isFromErrors && { text: words.text + whose, ...error }),
      command,
    };
  } else if (growth && !isFromPause(growth, stoppedTenants)) {
    yield { kind: "growing", consumer, ...growthWords(growth, error), command };
  } else if (failing) {
    const span = failing.seconds > 60 ? `${failing.seconds / 60} minutes` : "minute";
    const text = `${number(failing.failed)} of ${counted(failing.of, "attempt")} failed in the last ${span}${whose}`;
    yield { kind: "failing", consumer, text, ...error, advice: FIX_CAUSE, command };
  }
  if (withoutProgress) {
    const text = `${counted(withoutProgress.count, "long job")} running with no progress`;
    const advice =
      "The checkpoint has not changed for minutes. If a job is stuck, cancel it, or let its timeout end the attempt.";
    yield { kind: "no_progress", consumer, text, since: withoutProgress.since, advice, command };
  }
  if (stoppedTenants.length > 0) {
    const named = stoppedTenants
      .slice(0, TENANTS_NAMED)
      .map(({ tenant, state, waiting }) => `${tenant} is ${state} with ${number(waiting)} waiting`);
    const text = `${named.join(", ")}${stoppedTenants.length > TENANTS_NAMED ? ", and more tenants" : ""}`;
    yield {
      kind: "tenants",
      consumer,
      text,
      since: stoppedTenants[0]?.pausedAt ?? stoppedTenants[0]?.downSince ?? undefined,
      lastError: stoppedTenants[0]?.lastError ?? undefined,
      command: `tenant list --failing --consumer ${consumer}`,
    };
  }
}

function* consumerConcerns({ name, queue, work }: ConsumerStatus): Iterable<Concern> {
  const concern = (kind: Concern["kind"], text: string, command?: string): Concern => ({
    kind,
    consumer: name,
    text,
    command,
  });
  if (queue?.uncollected) {
    yield concern("uncollected", `${counted(queue.uncollected, "message")} in an SQS DLQ, not yet collected`);
  }
  if (!work) return;
  const only = `--consumer ${name}`;
  if (work.paused) {
    const { reason, since } = work.paused;
    yield { ...concern("paused", `paused by a person: ${reason}`, `resume ${name} ${WHY}`), since };
  }
  if (work.deadLetters) {
    yield concern("dead_letters", counted(work.deadLetters, "dead letter"), `dlq summary ${only}`);
  }
  if (work.held) {
    const text = `${counted(work.held, "unknown outcome")} held for a person`;
    yield concern("unknown", text, `unknown list ${only}`);
  }
  if (work.pausedGroups) {
    yield concern("paused_groups", counted(work.pausedGroups, "paused group"), `group list ${only}`);
  }
  if (work.missing) {
    const text = `${counted(work.missing, "published event")} with no result and in no queue`;
    yield concern("missing", text, `replay ${name} --missing ${WHY}`);
  }
  if (work.lostEvents) {
    yield concern(
      "lost",
      `${counted(work.lostEvents, "lost event")} sent again, and not yet taken by a worker`,
    );
  }
  if (work.waitingForNewerWorker) {
    const text = `${counted(work.waitingForNewerWorker, "message")} waiting for a newer worker`;
    yield concern("newer_version", text);
  }
}

/** What in a status needs a person. */
export function concernsOf(status: Status): Concern[] {
  const { supervisorSeen, outbox, consumers, removedConsumers, overdueSchedules } = status;
  const concerns: Concern[] = [];
  if (status.isDatabaseDown) {
    const { text, safe, next } = DATABASE_DOWN;
    concerns.push({ kind: "database", text, advice: `${safe} ${next}` });
  }
  if (status.accessRefused) {
    const text = `PostgreSQL refuses access: ${status.accessRefused}`;
    concerns.push({ kind: "database", text, advice: CHECK_LOGIN });
  }
  if (supervisorSeen === false) {
    const lack =
      status.transport === "postgres"
        ? "timers, schedules, batches, tenants' lines and redrives wait for one"
        : "nothing is published, woken or collected without one";
    concerns.push({ kind: "supervisor", text: `no supervisor seen for a minute: ${lack}` });
  }
  if (outbox && (outbox.refusal || outbox.lagSeconds >= OUTBOX_STUCK_SECONDS)) {
    const waiting = `${counted(outbox.waiting, "event")} in the outbox for up to ${duration(outbox.lagSeconds)}`;
    concerns.push({ kind: "outbox", text: outbox.refusal ? `${waiting}: ${outbox.refusal}` : waiting });
  }
  for (const name of overdueSchedules) {
    const advice = "The list of schedules or the supervisor's log says why its data failed.";
    concerns.push({
      kind: "schedule",
      text: `a tick of the schedule ${name} is overdue`,
      advice,
      command: "schedule list",
    });
  }
  for (const { name, since, reason } of status.pausedSchedules) {
    const text = `the schedule ${name} is paused by a person: ${reason}`;
    concerns.push({ kind: "schedule", text, since, command: "schedule list" });
  }
  for (const text of status.strandedTimers) {
    const advice = "Bring back the event and its consumer, or cancel them.";
    concerns.push({ kind: "stranded", text: text.replace(/\.$/, ""), advice, command: "timer list" });
  }
  for (const removed of removedConsumers) {
    const text = `no longer in the app, and left ${leftoverWords(removed)}`;
    const command = `abandon ${removed.name} ${WHY}`;
    concerns.push({ kind: "removed", consumer: removed.name, text, command });
  }
  return [
    ...concerns,
    ...consumers.flatMap((consumer) => [...progressConcerns(consumer), ...consumerConcerns(consumer)]),
  ];
}
