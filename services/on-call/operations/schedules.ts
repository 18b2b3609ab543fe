import { type AuditSubject, lockSubject } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { storable } from "../../../db/values.ts";
import { eventsOfTicks, type OutgoingEvent, routesOf } from "../../app/outgoing.ts";
import { type Clock, dueTicks, nextTick } from "../../app/schedule.ts";
import type { Topology } from "../../app/topology.ts";
import { addToOutbox } from "../../events/outbox.ts";
import {
  markSchedulePaused,
  markScheduleResumed,
  type ScheduleState,
  scheduleState,
  settleTicks,
} from "../../events/schedules.ts";
import {
  findStoredSchedule,
  rowNameOf,
  storedSchedules,
  troubledSchedules,
} from "../../events/stored-schedules.ts";
import { eventsOfStoredTicks } from "../../events/stored-ticks.ts";
import { messageOf } from "../../runtime/outage-log.ts";
import { duration } from "../../runtime/quantities.ts";
import { lastManualRuns, type ManualRun } from "../queries/schedule-runs.ts";
import { type PauseResult, refuseChangedSubject, switchPause } from "./changes.ts";
import { type Author, type Context, recordChange, secondsBetween } from "./context.ts";
import { Refusal } from "./errors.ts";
import { timeWords } from "./words.ts";

/** A running supervisor publishes a tick within a second, and a restart takes less than this. */
const OVERDUE_SECONDS = 60;
/** A time that was read off another clock may be this far ahead, and still mean now. */
const CLOCK_SKEW_SECONDS = 60;

export interface ScheduleStatus {
  readonly name: string;
  readonly cron: string;
  readonly timeZone: string;
  readonly type: string;
  /** "overdue": no supervisor runs, or the schedule's `data` fails. */
  readonly state: "active" | "paused" | "overdue";
  /** The last of its own ticks. */
  readonly lastTickAt: Date | null;
  readonly lastManualRun: ManualRun | null;
  readonly nextTickAt: Date | null;
  readonly pausedAt: Date | null;
  readonly pausedReason: string | null;
  /** False for one that was set at run time. */
  readonly isDefined: boolean;
  /** Why the due tick of such a one cannot be published. */
  readonly failure: string | null;
}

export const scheduleSubject = (name: string): AuditSubject => ({
  actions: ["schedule pause", "schedule resume", "schedule run"],
  named: ["schedule", name],
});

/** One that the app defines, or has set at run time. */
interface Schedule extends Clock {
  readonly name: string;
  readonly rowName: string;
  readonly type: string;
  eventsOf(ticks: readonly Date[]): Promise<OutgoingEvent[]>;
}

export async function scheduleNamed({ pool, topology: { app } }: Context, name: string): Promise<Schedule> {
  const defined = app.schedules?.find((known) => known.name === name);
  if (defined)
    return {
      ...defined,
      rowName: name,
      type: defined.event.type,
      eventsOf: (ticks) => eventsOfTicks(app, defined, ticks),
    };
  const stored = await inTransaction(pool, (db) => findStoredSchedule(db, storable(name)));
  if (stored)
    return {
      ...stored,
      rowName: rowNameOf(stored.name),
      eventsOf: (ticks) => eventsOfStoredTicks(app, stored, ticks),
    };
  const names = app.schedules?.map((known) => known.name).join(", ") || "none";
  throw new Refusal(`"${app.name}" has no schedule "${name}". Its schedules: ${names}.`);
}

function statusOf(
  schedule: Clock & Pick<ScheduleStatus, "name" | "type" | "isDefined" | "failure">,
  { now, settledUntil, lastTickAt, pausedAt, pausedReason }: ScheduleState,
): Omit<ScheduleStatus, "lastManualRun"> {
  const { name, cron, timeZone = "UTC", type, isDefined, failure } = schedule;
  const nextTickAt = pausedAt ? null : nextTick(schedule, settledUntil ?? now);
  const isOverdue = failure !== null || (nextTickAt && secondsBetween(nextTickAt, now) > OVERDUE_SECONDS);
  const state = pausedAt ? "paused" : isOverdue ? "overdue" : "active";
  return {
    name,
    cron,
    timeZone,
    type,
    state,
    nextTickAt,
    lastTickAt,
    pausedAt,
    pausedReason,
    isDefined,
    failure,
  };
}

export interface ScheduleFilter {
  /** The start of the name. */
  readonly name?: string;
  /** Of those that were set at run time, only ones that are paused or overdue. */
  readonly troubled?: boolean;
}

/** All that the app defines, and then up to `limit` of those that it has set at run time. */
export function listSchedules(
  { pool, topology }: Pick<Context, "pool" | "topology">,
  { name = "", troubled }: ScheduleFilter = {},
  limit = 1000,
): Promise<ScheduleStatus[]> {
  return inTransaction(pool, async (db) => {
    const found: ReturnType<typeof statusOf>[] = [];
    for (const schedule of topology.app.schedules ?? []) {
      const facts = { type: schedule.event.type, isDefined: true, failure: null };
      found.push(statusOf({ ...schedule, ...facts }, await scheduleState(db, schedule.name)));
    }
    const stored = troubled
      ? await troubledSchedules(db, OVERDUE_SECONDS, limit)
      : await storedSchedules(db, storable(name), limit);
    for (const schedule of stored.slice(0, limit))
      found.push(statusOf({ ...schedule, isDefined: false }, schedule));
    const wanted = found.filter((schedule) => schedule.name.startsWith(name));
    const manualRuns = await lastManualRuns(
      db,
      wanted.map((schedule) => schedule.name),
    );
    return wanted.map((schedule) => ({ ...schedule, lastManualRun: manualRuns.get(schedule.name) ?? null }));
  });
}

/** Ticks that were due before the pause, and are not published yet. */
function ticksBeforePause(
  schedule: Schedule,
  { settledUntil, failedTickAt, pausedAt }: ScheduleState,
): { from: Date; ticks: Date[]; until: Date } | undefined {
  if (!settledUntil || !pausedAt) return undefined;
  const due = dueTicks(schedule, { settledUntil, failedTickAt }, pausedAt);
  return due.ticks.length > 0 ? { from: settledUntil, ...due } : undefined;
}

/** Resuming passes over all that is unsettled, so ticks that were due before the pause are published first. */
async function publishTicksBeforePause(
  pool: Context["pool"],
  { app }: Topology,
  schedule: Schedule,
): Promise<void> {
  const { name, rowName, type } = schedule;
  for (;;) {
    const due = ticksBeforePause(schedule, await inTransaction(pool, (db) => scheduleState(db, rowName)));
    if (!due) return;
    const { from, ticks, until } = due;
    const events = await schedule.eventsOf(ticks).catch((error) => {
      throw new Refusal(
        `"${name}" stays paused: a tick was due before the pause, and its data fails: ${messageOf(error)}. Mend that, then resume.`,
      );
    });
    const routes = routesOf(app, type);
    const settlement = { from, until, events, routes, lastTickAt: ticks.at(-1), paused: true };
    await inTransaction(pool, (tx) => settleTicks(tx, rowName, settlement));
  }
}

export async function setSchedulePaused(
  context: Context,
  name: string,
  paused: boolean,
  author: Author,
): Promise<PauseResult> {
  const { pool, topology } = context;
  const definition = await scheduleNamed(context, name);
  const { rowName } = definition;
  const subject = scheduleSubject(name);
  const action = paused ? "schedule pause" : "schedule resume";
  for (;;) {
    if (!paused) await publishTicksBeforePause(pool, topology, definition);
    const result = await inTransaction(pool, async (tx) => {
      await lockSubject(tx, subject);
      // Someone has paused it since the ticks were published, so there are more.
      if (!paused && ticksBeforePause(definition, await scheduleState(tx, rowName))) return undefined;
      return switchPause(tx, subject, { action, paused }, author, () =>
        paused ? markSchedulePaused(tx, rowName, author.reason) : markScheduleResumed(tx, rowName),
      );
    });
    if (result) return result;
  }
}

export interface ExtraTick {
  readonly name: string;
  /** What the schedule's `data` gets. Now, by default. */
  readonly time?: Date;
  /** False refuses a time that has yet to come, which from a person is most likely a slip. */
  readonly allowFuture?: boolean;
}

interface TickPlan {
  readonly time: Date;
  /** How far its time is in the future, or 0. */
  readonly secondsAhead: number;
  readonly type: string;
  readonly data: unknown;
}

export const futureWords = ({ time, secondsAhead }: Pick<TickPlan, "time" | "secondsAhead">): string =>
  `${timeWords(time)} is ${duration(secondsAhead)} from now. The event is published at once, and its job may take the key of the real tick, which then would not run.`;

async function prepareTick(
  db: Database,
  schedule: Schedule,
  wanted: Date | undefined,
): Promise<{ event: OutgoingEvent; time: Date; secondsAhead: number }> {
  const { now } = await scheduleState(db, schedule.rowName);
  const time = wanted ?? now;
  const [event] = (await schedule.eventsOf([time]).catch((error) => {
    throw new Refusal(`The data of "${schedule.name}" fails for ${timeWords(time)}: ${messageOf(error)}`);
  })) as [OutgoingEvent];
  const ahead = secondsBetween(now, time);
  return { event, time, secondsAhead: ahead > CLOCK_SKEW_SECONDS ? ahead : 0 };
}

/** The dry run. It calls the schedule's `data`, and publishes nothing. */
export async function planScheduleRun(context: Context, { name, time }: ExtraTick): Promise<TickPlan> {
  const schedule = await scheduleNamed(context, name);
  const { event, ...when } = await inTransaction(context.pool, (db) => prepareTick(db, schedule, time));
  return { ...when, type: event.type, data: JSON.parse(event.largeBody ?? event.body).data };
}

/** Publishes one extra tick, even if the schedule is paused. */
export async function runScheduleNow(
  context: Context,
  { name, time, allowFuture = true }: ExtraTick,
  author: Author,
): Promise<{ eventId: string; time: Date; secondsAhead: number }> {
  const { pool, topology } = context;
  const schedule = await scheduleNamed(context, name);
  return inTransaction(pool, async (tx) => {
    await refuseChangedSubject(tx, scheduleSubject(name), author);
    const { event, ...when } = await prepareTick(tx, schedule, time);
    if (when.secondsAhead > 0 && !allowFuture)
      throw new Refusal(`${futureWords(when)} If you mean that, allow it.`, "Add --future.");
    const { eventId } = event;
    const detail = { schedule: name, eventId, time: when.time };
    await recordChange(tx, author, { action: "schedule run", detail });
    await addToOutbox(tx.connection, [event], routesOf(topology.app, event.type));
    return { eventId, ...when };
  });
}
