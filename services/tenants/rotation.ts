import type { Pool } from "pg";
import { inTransaction } from "../../db/connection.ts";
import type { TenantLimits } from "../app/settings.ts";
import type { Topology } from "../app/topology.ts";
import {
  callFrontsStatements,
  type Front,
  joinLinesStatement,
  type Lines,
  readCalled,
  readLines,
} from "../deliveries/tenant-lines.ts";
import { type DueMessage, takeThese } from "../deliveries/wakes.ts";
import { changeTenants } from "./store.ts";
import { calledOnTheirWay, givesUpBefore, joinedLine, opensAt, roomOf, type Tenant } from "./tenant.ts";

// Work that waits for a tenant comes back through the queue, a few wake messages at a time. So the
// queue stays short, and a new message of a quiet tenant has little in front of it. Tenants with
// room are called longest unserved first. A worker that finishes a called job goes on with that
// tenant's line for 100 ms, or for as long as the queue is empty, which saves a wake message a job.

/** For all of a consumer's tenants together. */
const MOST_CALLED = 50;
const MOST = { tenants: 100, due: 2000 };
const WAKES_A_ROUND = 200;

export interface RotationRound {
  /** Send a wake message for each. */
  readonly due: DueMessage[];
  /** "more" means that it left work which it could do at once. */
  readonly pace: "more" | "waiting" | "idle";
  readonly nextInMs: number | null;
}

/** Deals `total` wake messages one at a time, in order, to those that want more. */
function deal(wanted: readonly number[], total: number): number[] {
  const dealt = wanted.map(() => 0);
  for (let round = 0, left = total; left > 0 && wanted.some((count) => count > round); round += 1) {
    for (const [at, count] of wanted.entries()) {
      if (count <= round || left === 0) continue;
      dealt[at] = round + 1;
      left -= 1;
    }
  }
  return dealt;
}

async function callFronts(
  pool: Pool,
  consumer: string,
  limits: TenantLimits,
  lines: Lines,
): Promise<DueMessage[]> {
  const results = await changeTenants(pool, consumer, lines.ready, (locked, now) => {
    const ready = locked.toSorted((a, b) => Number(a.turnAt) - Number(b.turnAt));
    const starting = ready.map((tenant) =>
      Math.min(tenant.waiting, Math.max(0, roomOf(tenant, limits, now) - calledOnTheirWay(tenant))),
    );
    // A job that is to be given up calls nobody, so it needs no room.
    const wanted = ready.map((tenant, at) =>
      givesUpBefore(tenant, limits) ? tenant.waiting : (starting[at] ?? 0),
    );
    const dealt = deal(wanted, MOST_CALLED - lines.calledAndUntaken);
    const fronts: Front[] = [];
    const tenants = ready.map((tenant, at): Tenant => {
      if (tenant.waiting === 0 || tenant.pausedAt) return { ...tenant, turnAt: null };
      const count = dealt[at] ?? 0;
      const parkedBy = givesUpBefore(tenant, limits);
      if (count > 0) fronts.push({ tenant: tenant.name, count, parkedBy });
      // Its probe goes out whether or not any job has waited that long.
      if (count > 0 && parkedBy && starting[at]) fronts.push({ tenant: tenant.name, count: 1 });
      // A tenant keeps its place in the rotation when others got all the wake messages. So does one
      // that only waits for its own running jobs, unless this round had no room to look at every tenant.
      const turnAt = new Date(Math.max(opensAt(tenant).getTime(), now.getTime()));
      const isPassedOver = count === 0 && Boolean(wanted[at]);
      const isJustFull = count === 0 && turnAt <= now && ready.length < MOST.tenants;
      return isPassedOver || isJustFull ? tenant : { ...tenant, turnAt };
    });
    return { tenants, statements: fronts.length > 0 ? callFrontsStatements(consumer, fronts) : [] };
  });
  return readCalled(results);
}

/** A tenant's retries, redrives and replays may all be due at once, so they join its line too. */
async function joinLines(pool: Pool, consumer: string, due: { id: string; tenant: string }[]): Promise<void> {
  await changeTenants(pool, consumer, [...new Set(due.map(({ tenant }) => tenant))], (tenants, now) => ({
    tenants: tenants.map((tenant) => joinedLine(tenant, 1, now)),
    statements: [joinLinesStatement(due.map(({ id }) => id))],
  }));
}

/** One round of waking for a consumer that has tenants. It also wakes up to `mostDue` messages that are in no line. */
export async function takeDueInRotation(
  pool: Pool,
  consumer: string,
  limits: TenantLimits,
  mostDue: number = MOST.due,
): Promise<RotationRound> {
  const lines = await readLines(pool, consumer, { ...MOST, due: mostDue });
  if (!lines) return { due: [], pace: "idle", nextInMs: null };
  const joining = lines.due.flatMap(({ id, tenant }) => (tenant === null ? [] : { id, tenant }));
  if (joining.length > 0) await joinLines(pool, consumer, joining);
  const others = lines.due.flatMap(({ id, tenant }) => (tenant === null ? id : [])).slice(0, WAKES_A_ROUND);
  const hasRoom = lines.ready.length > 0 && lines.calledAndUntaken < MOST_CALLED;
  const due = [
    ...(hasRoom ? await callFronts(pool, consumer, limits, lines) : []),
    ...(others.length > 0 ? await inTransaction(pool, (db) => takeThese(db, others)) : []),
  ];
  const hasMore = joining.length > 0 || others.length === WAKES_A_ROUND;
  return {
    due,
    pace: hasMore ? "more" : lines.ready.length > 0 ? "waiting" : "idle",
    nextInMs: lines.nextInMs,
  };
}

/** The same where workers claim all other due messages for themselves. */
export const callFromLines = (pool: Pool, consumer: string, limits: TenantLimits): Promise<RotationRound> =>
  takeDueInRotation(pool, consumer, limits, 0);

const ROTATION_MS = { more: 0, waiting: 30, idle: 100 };

export const msUntilNext = ({ pace, nextInMs }: RotationRound): number =>
  Math.min(ROTATION_MS[pace], Math.max(ROTATION_MS.waiting, nextInMs ?? Number.POSITIVE_INFINITY));

/** The consumers that have no rotation, whose messages are woken as soon as they are due. */
export const namesWithoutTenants = ({ consumers }: Topology): string[] =>
  consumers.flatMap(({ name, perTenant }) => (perTenant ? [] : name));
