import type { AuditSubject } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { storable } from "../../../db/values.ts";
import { tenantIdOf } from "../../app/identity.ts";
import { ruleProblems, TENANT_RULES, type TenantLimits } from "../../app/settings.ts";
import { consumerNamed } from "../../app/topology.ts";
import { changeTenant } from "../../tenants/store.ts";
import { limitsOf, lookedAtNow, recentRate, type Tenant } from "../../tenants/tenant.ts";
import { databaseNow } from "../queries/activity.ts";
import { selectTenants, type TenantLoad } from "../queries/tenants.ts";
import { type PauseResult, pauseWords, refuseChangedSubject, switchPause } from "./changes.ts";
import { type Author, type Context, consumerNames, recordChange } from "./context.ts";
import { Refusal } from "./errors.ts";

export interface TenantName {
  readonly consumer: string;
  readonly tenant: string;
}

export interface TenantStatus
  extends TenantName,
    Pick<
      TenantLoad,
      | "running"
      | "waiting"
      | "waitingSince"
      | "pausedAt"
      | "pausedReason"
      | "downSince"
      | "probeAt"
      | "deadLetters"
      | "givenUp"
    > {
  /** "failing": its jobs fail for good, or its calls go unanswered while its breaker is still closed. */
  readonly state: "well" | "failing" | "down" | "recovering" | "paused";
  readonly lastError: string | null;
  /** Over about the last minute. */
  readonly attemptsPerSecond: number;
  readonly concurrency: number;
  /** Null for no limit. */
  readonly rateLimitPerSecond: number | null;
  /** A person has set one of those two. */
  readonly hasOwnLimits: boolean;
  /** What that person set. Null where the consumer's limit applies. */
  readonly ownLimits: {
    readonly concurrency: number | null;
    readonly rateLimitPerSecond: number | "unlimited" | null;
  };
}

export interface TenantFilter extends Partial<TenantName> {
  /** Only those that are failing, down or paused. */
  readonly failing?: boolean;
}

function limitsFor({ topology }: Context, consumer: string): TenantLimits {
  const { perTenant } = consumerNamed(topology, consumer);
  if (!perTenant) throw new Refusal(`${consumer} has no tenants. Give its events a tenant.`);
  return perTenant;
}

function stateOf({
  pausedAt,
  downSince,
  failures,
  isLosingJobs,
  allowance,
}: TenantLoad): TenantStatus["state"] {
  if (pausedAt) return "paused";
  if (downSince) return "down";
  if (failures > 0 || isLosingJobs) return "failing";
  return allowance === null ? "well" : "recovering";
}

/** Busiest first. */
export function listTenants(context: Context, filter: TenantFilter, limit: number): Promise<TenantStatus[]> {
  const { topology, pool } = context;
  const consumers = consumerNames(topology, filter.consumer).filter(
    (name) => consumerNamed(topology, name).perTenant,
  );
  if (consumers.length === 0) return Promise.resolve([]);
  const name = filter.tenant === undefined ? undefined : tenantIdOf(filter.tenant);
  return inTransaction(pool, async (db) => {
    const now = await databaseNow(db);
    return (await selectTenants(db, { consumers, name, troubled: filter.failing }, limit)).map((row) => {
      const { consumer, running, waiting, waitingSince, pausedAt, pausedReason, downSince, probeAt } = row;
      const { concurrency, rateLimitPerSecond: rate } = limitsOf(row, limitsFor(context, consumer));
      return {
        consumer,
        tenant: row.name,
        state: stateOf(row),
        running,
        waiting,
        waitingSince,
        attemptsPerSecond: recentRate(row, now),
        concurrency,
        rateLimitPerSecond: Number.isFinite(rate) ? rate : null,
        hasOwnLimits: row.concurrency !== null || row.rateLimit !== null,
        ownLimits: {
          concurrency: row.concurrency,
          rateLimitPerSecond: row.rateLimit === Number.POSITIVE_INFINITY ? "unlimited" : row.rateLimit,
        },
        deadLetters: row.deadLetters,
        givenUp: row.givenUp,
        lastError: row.reason ?? (row.isLosingJobs ? row.lastLoss : null),
        downSince,
        probeAt,
        pausedAt,
        pausedReason,
      };
    });
  });
}

/** One that has had no job yet can be changed too. */
export function tenantSubject(context: Context, { consumer, tenant }: TenantName): Required<AuditSubject> {
  limitsFor(context, consumer);
  if (tenant === "") throw new Refusal("Name the tenant.");
  return {
    actions: ["tenant pause", "tenant resume", "tenant limit"],
    consumer,
    named: ["tenant", tenantIdOf(tenant)],
  };
}

/** Returns the tenant as it was. */
const change = (
  tx: Database,
  { consumer, named }: Required<AuditSubject>,
  changed: (tenant: Tenant, now: Date) => Tenant,
): Promise<Tenant> =>
  changeTenant(tx, consumer, named[1], (found, now) => lookedAtNow(changed(found, now), now));

/** Its started jobs finish, and the rest wait in its line. */
export async function pauseTenant(context: Context, name: TenantName, author: Author): Promise<PauseResult> {
  const subject = tenantSubject(context, name);
  const paused = (tenant: Tenant, now: Date): Tenant => ({
    ...tenant,
    pausedAt: tenant.pausedAt ?? now,
    pausedReason: [tenant.pausedReason, storable(author.reason)].filter(Boolean).join("; "),
  });
  return inTransaction(context.pool, (tx) =>
    switchPause(
      tx,
      subject,
      { action: "tenant pause", paused: true },
      author,
      async () => !(await change(tx, subject, paused)).pausedAt,
    ),
  );
}

/** Ends its pause and, if it is down, has it probed now. */
export async function resumeTenant(context: Context, name: TenantName, author: Author): Promise<PauseResult> {
  const subject = tenantSubject(context, name);
  const resumed = (tenant: Tenant, now: Date): Tenant => ({
    ...tenant,
    pausedAt: null,
    pausedReason: null,
    // Nobody probed it during the pause, so that time must not count towards giving its jobs up.
    ...(tenant.downSince && { probeAt: now, downSince: tenant.pausedAt ? now : tenant.downSince }),
  });
  return inTransaction(context.pool, (tx) =>
    switchPause(tx, subject, { action: "tenant resume", paused: false }, author, async () => {
      const { pausedAt, downSince } = await change(tx, subject, resumed);
      return Boolean(pausedAt ?? downSince);
    }),
  );
}

/** A pause is one consumer's, though people think of a tenant as a whole. */
export function otherConsumersWords(
  { topology }: Context,
  { consumer }: TenantName,
  paused: boolean,
): string {
  const others = topology.consumers
    .filter(({ name, definition }) => name !== consumer && definition.events.some((event) => event.tenant))
    .map(({ name }) => name);
  return others.length > 0
    ? `This does not ${paused ? "pause" : "resume"} it in ${others.join(" or ")}.`
    : "";
}

export const tenantPauseWords = (
  context: Context,
  name: TenantName,
  paused: boolean,
  result: PauseResult,
): string =>
  `${pauseWords("tenant", `${name.tenant} in ${name.consumer}`, paused, result)} ${otherConsumersWords(context, name, paused)}`.trim();

/** Null returns a limit to the consumer's `perTenant`, and one that is left out stays as it is. */
export interface LimitChange {
  readonly concurrency?: number | null;
  readonly rateLimitPerSecond?: number | null;
}

/** It applies to the tenant's next job, in every worker. */
export async function limitTenant(
  context: Context,
  name: TenantName,
  { concurrency, rateLimitPerSecond: rate }: LimitChange,
  author: Author,
): Promise<void> {
  if (concurrency === undefined && rate === undefined)
    throw new Refusal("Give a concurrency, a rate or both.");
  const [problem] = ruleProblems(
    { concurrency: concurrency ?? undefined, rateLimitPerSecond: rate ?? undefined },
    TENANT_RULES,
  );
  if (problem) throw new Refusal(problem);
  const shown = (limit: number | null | undefined): unknown =>
    limit === null ? "default" : limit === Number.POSITIVE_INFINITY ? "unlimited" : limit;
  const subject = tenantSubject(context, name);
  await inTransaction(context.pool, async (tx) => {
    await refuseChangedSubject(tx, subject, author);
    await change(tx, subject, (tenant, now) => ({
      ...tenant,
      ...(concurrency !== undefined && { concurrency }),
      // A raised limit must not wait out the gap of the old one.
      ...(rate !== undefined && { rateLimit: rate, nextSlotMs: Math.min(tenant.nextSlotMs, now.getTime()) }),
    }));
    const detail = { tenant: subject.named[1], concurrency: shown(concurrency), rate: shown(rate) };
    await recordChange(tx, author, { action: "tenant limit", consumer: name.consumer, detail });
  });
}
