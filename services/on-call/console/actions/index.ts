import type { Action } from "./action.ts";
import { cancelJobsAction } from "./cancel.ts";
import { abandonAction, replayMissingAction } from "./consumers.ts";
import { correctAction, discardAction, redriveAction } from "./dead-letters.ts";
import * as pauses from "./pauses.ts";
import { stopAction } from "./stop.ts";
import { limitTenantAction } from "./tenants.ts";
import * as time from "./time.ts";
import { reconcileAction, resolveAction, resumeGroupAction, skipAction } from "./waiting-work.ts";

/** By the name in /confirm/<name>. */
export const ACTIONS: Record<string, Action> = {
  redrive: redriveAction,
  correct: correctAction,
  discard: discardAction,
  stop: stopAction,
  reconcile: reconcileAction,
  resolve: resolveAction,
  "resume-group": resumeGroupAction,
  skip: skipAction,
  "cancel-jobs": cancelJobsAction,
  pause: pauses.pauseAction,
  resume: pauses.resumeAction,
  abandon: abandonAction,
  "replay-missing": replayMissingAction,
  "cancel-timer": time.cancelTimerAction,
  "run-timer": time.runTimerAction,
  "pause-schedule": pauses.pauseScheduleAction,
  "resume-schedule": pauses.resumeScheduleAction,
  "run-schedule": time.runScheduleAction,
  "run-batch": time.runBatchAction,
  "cancel-batch": time.cancelBatchAction,
  "pause-tenant": pauses.pauseTenantAction,
  "resume-tenant": pauses.resumeTenantAction,
  "limit-tenant": limitTenantAction,
};
