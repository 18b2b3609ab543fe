import type { ApiContext, ApiDefinition, AppDefinition } from "./app/app.ts";
import { DefinitionError } from "./app/errors.ts";
import type { AppPublisher, Publisher } from "./app/publisher.ts";
import { appProblems } from "./app/validate.ts";
import { erase } from "./erasure/erase.ts";
import { queryableOf } from "./events/caller-transaction.ts";
import { checkedName } from "./events/options.ts";
import { publisherFor } from "./events/publisher.ts";
import { pendingTimer } from "./events/timers.ts";
import { readJobStatus, waitForJob } from "./jobs/status.ts";
import { targetOf } from "./jobs/target.ts";

export interface App extends AppDefinition, AppPublisher {}

/** An app as it is written: its API's `start` also gets `publish`, so it need not import the app. */
interface AppOptions extends Omit<AppDefinition, "api"> {
  readonly api?: ApiDefinition<ApiContext & AppPublisher>;
}

function appPublisher(app: AppDefinition): AppPublisher {
  const on = (tx: unknown, method: string): Publisher => publisherFor(app, queryableOf(tx, method));
  return {
    publish: async (tx, event, data, options) => on(tx, "publish").publish(event, data, options),
    cancel: async (tx, name) => on(tx, "cancel").cancel(name),
    publishAll: async (tx, event, list, options) => on(tx, "publishAll").publishAll(event, list, options),
    batchCounts: async (tx, batchId) =>
      publisherFor(app, queryableOf(tx, "batchCounts", { onlyReads: true })).batchCounts(batchId),
    timer: async (db, name) =>
      pendingTimer(queryableOf(db, "timer", { onlyReads: true }), app.name, checkedName("timer", name)),
    job: async (db, consumer, key) =>
      readJobStatus(queryableOf(db, "job", { onlyReads: true }), targetOf(app, consumer, key).jobId),
    waitForJob: async (db, consumer, key, options) =>
      waitForJob(
        queryableOf(db, "waitForJob", { onlyReads: true }),
        targetOf(app, consumer, key).jobId,
        options,
      ),
    cancelJob: async (tx, consumer, key) => on(tx, "cancelJob").cancelJob(consumer, key),
    setSchedule: async (tx, name, schedule) => on(tx, "setSchedule").setSchedule(name, schedule),
    removeSchedule: async (tx, name) => on(tx, "removeSchedule").removeSchedule(name),
    async erase(tx, subject, { actor = app.name, reason = "app.erase" } = {}) {
      return erase(queryableOf(tx, "erase"), subject, { actor, reason });
    },
  };
}

export function defineApp(definition: AppOptions): App {
  const problems = appProblems(definition);
  if (problems.length > 0) throw new DefinitionError(`App "${definition.name}"`, problems);
  const publisher = appPublisher(definition);
  const { api } = definition;
  return {
    ...definition,
    ...publisher,
    // The context comes last, so that an app made from another app's `api` gives it its own publisher.
    ...(api && { api: { ...api, start: (context) => api.start({ ...publisher, ...context }) } }),
  };
}
