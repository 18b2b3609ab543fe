import type { QuotaShare } from "../../app/quota.ts";
import { number } from "../../runtime/quantities.ts";
import { HISTORY_SHOWN, type JobStory } from "./job.ts";
import type { Settled } from "./status.ts";
import type { TenantStatus } from "./tenants.ts";
import type { Verdict } from "./unknown.ts";
import type { Wait } from "./waits.ts";
import { stateWords, timestamp } from "./words.ts";

// Words for what the operations return. The operations themselves use words.ts, so it cannot hold these.

export const VERDICT_WORDS: Record<Verdict["outcome"], string> = {
  happened: "A worker will record the result. Nothing is sent again.",
  not_happened: "A worker will make the call again.",
  discarded: "The job is given up, with its outcome still unknown. Nothing is sent or recorded.",
};

/** Empty if no unknown outcome was settled. */
export function settledWords({ happened, notHappened, byPerson, possibleDuplicates }: Settled): string {
  const counts = {
    "reconciled as happened": happened,
    "reconciled as not happened": notHappened,
    "resolved by a person": byPerson,
    "sent again as a possible duplicate": possibleDuplicates,
  };
  return Object.entries(counts)
    .flatMap(([how, count]) => (count > 0 ? `${number(count)} ${how}` : []))
    .join(", ");
}

export function limitWords({ concurrency, rateLimitPerSecond: rate, ownLimits }: TenantStatus): string {
  const whose = (own: unknown): string => (own === null ? "" : " (its own)");
  const atOnce = `${number(concurrency)} at once${whose(ownLimits.concurrency)}`;
  if (rate === null && ownLimits.rateLimitPerSecond === null) return atOnce;
  return `${atOnce}, ${rate === null ? "at any rate" : `${number(rate)}/s`}${whose(ownLimits.rateLimitPerSecond)}`;
}

export function tenantStateWords({ state, pausedReason, downSince, lastError }: TenantStatus): string {
  if (state === "paused") return `paused: ${pausedReason}`;
  return [downSince ? `down since ${timestamp(downSince)}` : state, lastError].filter(Boolean).join(": ");
}

export const quotaWords = ({ name, perSecond, priority }: QuotaShare): string =>
  `shares the ${number(perSecond)}/s of ${name}, at priority ${priority}`;

export const limitedWords = (status: TenantStatus): string =>
  `${status.tenant} may now run ${limitWords(status)}.`;

/** A history that is as long as any that is read may have lost its start. */
export const historyCutWords = (history: JobStory["history"]): string | undefined =>
  history.length >= HISTORY_SHOWN ? `Only its latest ${HISTORY_SHOWN} entries are shown.` : undefined;

export const waitWords = ({ because, since, until }: Wait): string =>
  `${because}${until ? `, at ${timestamp(until)}` : ""} (since ${timestamp(since)})`;

/** Where a job stands: its outcome, or else its state with the reason for any wait. */
export function standingWords(job: JobStory): string {
  if (job.outcome) return `${stateWords(job)}: ${job.outcome.text}`;
  const state = job.isCancelling ? `cancelled, and still ${stateWords(job)}` : stateWords(job);
  return job.waiting ? `${state}: ${waitWords(job.waiting)}` : state;
}
