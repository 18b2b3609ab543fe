// The entry point `onceward/operations`.

import type { Pool } from "pg";
import type { Logger } from "pino";
import { surviveLostConnections } from "../../db/connection.ts";
import type { AppDefinition } from "../app/app.ts";
import { checkStartOptions } from "../app/start-options.ts";
import { refuseOthersDatabase } from "../runtime/database-check.ts";
import { createLogger } from "../runtime/service.ts";
import { planProcess } from "../transport/choice.ts";
import { connectTransport } from "../transport/connect.ts";
import type { TransportOptions } from "../transport/transport.ts";
import { type MountedConsole, mountConsole } from "./console/mount.ts";
import { listAudit } from "./operations/audit.ts";
import { batchStatus, endBatchNow, listBatches } from "./operations/batches.ts";
import { cancelMatching, planCancel } from "./operations/cancel.ts";
import { type Concern, concernsOf } from "./operations/concerns.ts";
import type { Context } from "./operations/context.ts";
import { listLetters, showLetter, summarizeLetters } from "./operations/dead-letters.ts";
import { discard, planDiscard } from "./operations/discard.ts";
import { diagnose } from "./operations/doctor.ts";
import { listPausedGroups, resumeGroup, skipHead } from "./operations/groups.ts";
import { listJobs } from "./operations/job.ts";
import { setPaused } from "./operations/pause.ts";
import {
  listRedrives,
  planRedrive,
  readRedrive,
  startRedrive,
  stopRedrive,
  watchRedrive,
} from "./operations/redrive.ts";
import { abandonConsumer } from "./operations/removed-consumers.ts";
import { countReplay, replay } from "./operations/replay.ts";
import { listSchedules, runScheduleNow, setSchedulePaused } from "./operations/schedules.ts";
import { readStatus, type Status } from "./operations/status.ts";
import { readStory } from "./operations/story.ts";
import { limitTenant, listTenants, pauseTenant, resumeTenant } from "./operations/tenants.ts";
import { cancelPendingTimer, listTimers, runTimerNow } from "./operations/timers.ts";
import { listUnknown, reconcileNow, resolveUnknown, showUnknown } from "./operations/unknown.ts";
import { verify } from "./operations/verify.ts";
import type { Operations } from "./signatures.ts";

export type { MountedConsole } from "./console/mount.ts";
export type { ConsoleUser } from "./console/visitor.ts";
export type { Author } from "./operations/context.ts";
export { Refusal } from "./operations/errors.ts";
export type { Operations } from "./signatures.ts";

async function status(context: Context): Promise<Status & { concerns: Concern[] }> {
  const current = await readStatus(context);
  return { ...current, concerns: concernsOf(current) };
}

function bindOperations(context: Context): Omit<Operations, "console" | "close"> {
  // Async, so that input which is refused at once still rejects instead of throwing.
  const bound =
    <Rest extends unknown[], Result>(operation: (context: Context, ...rest: Rest) => Promise<Result>) =>
    async (...rest: Rest): Promise<Result> =>
      operation(context, ...rest);
  return {
    status: bound(status),
    search: bound(readStory),
    listJobs: bound(listJobs),
    listAudit: bound(listAudit),
    doctor: bound(diagnose),
    verify: bound(verify),
    summarizeDeadLetters: bound(summarizeLetters),
    listDeadLetters: bound(listLetters),
    showDeadLetter: bound(showLetter),
    planRedrive: bound(planRedrive),
    startRedrive: bound(startRedrive),
    readRedrive: bound(readRedrive),
    watchRedrive: bound(watchRedrive),
    stopRedrive: bound(stopRedrive),
    listRedrives: bound(listRedrives),
    planDiscard: bound(planDiscard),
    discard: bound(discard),
    listUnknown: bound(listUnknown),
    showUnknown: bound(showUnknown),
    reconcile: bound(reconcileNow),
    resolveUnknown: bound(resolveUnknown),
    listPausedGroups: bound(listPausedGroups),
    resumeGroup: bound(resumeGroup),
    skipGroupHead: bound(skipHead),
    planCancel: bound(planCancel),
    cancelJobs: bound(cancelMatching),
    setPaused: bound(setPaused),
    countReplay: bound(countReplay),
    replay: bound(replay),
    abandonConsumer: bound(abandonConsumer),
    listTenants: bound(listTenants),
    pauseTenant: bound(pauseTenant),
    resumeTenant: bound(resumeTenant),
    limitTenant: bound(limitTenant),
    listTimers: bound(listTimers),
    cancelTimer: bound(cancelPendingTimer),
    runTimer: bound(runTimerNow),
    listSchedules: bound(listSchedules),
    setSchedulePaused: bound(setSchedulePaused),
    runSchedule: bound(runScheduleNow),
    listBatches: bound(listBatches),
    showBatch: bound(batchStatus),
    endBatch: bound(endBatchNow),
  };
}

export interface OperationsOptions extends TransportOptions {
  readonly app: AppDefinition;
  readonly stage: string;
  readonly pool: Pool;
  readonly log?: Logger;
}

/** The reads and actions of the `onceward` command. It rejects if the database is another app's or stage's. */
export async function connectOperations(options: OperationsOptions): Promise<Operations> {
  checkStartOptions("connectOperations", options);
  const { pool, log = createLogger() } = options;
  const topology = planProcess(options);
  surviveLostConnections(pool);
  await refuseOthersDatabase(pool, topology);
  const context = { topology, pool, transport: await connectTransport({ topology, pool }, options) };
  const consoles: MountedConsole[] = [];
  return {
    ...bindOperations(context),
    console({ basePath = "" } = {}) {
      const mounted = mountConsole(context, basePath, log);
      consoles.push(mounted);
      return mounted;
    },
    async close() {
      await Promise.all(consoles.map((one) => one.close()));
      context.transport.close();
    },
  };
}
