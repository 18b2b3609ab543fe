import { drizzle, type NodePgDatabase } from "drizzle-orm/node-postgres";
import type { Pool } from "pg";
import type { Logger } from "pino";
import type { Queryable } from "../../../db/queryable.ts";
import type { AppDefinition } from "../../app/app.ts";
import { markBeforeCall } from "../../app/before-call.ts";
import type { CallContext, JobContext } from "../../app/consumer.ts";
import { DefinitionError, NotPerformed } from "../../app/errors.ts";
import type { EventDefinition } from "../../app/event.ts";
import type { StepName } from "../../app/hooks.ts";
import { idempotencyKeyOf } from "../../app/identity.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import type { Delivery, Lease } from "../../jobs/inputs.ts";
import { givenUpFor } from "../../jobs/reasons.ts";
import { addOutcomes } from "../../jobs/store/outcomes.ts";
import { keepResult } from "../../jobs/store/results.ts";
import type { Work } from "../../runtime/content.ts";
import { stackOf } from "../../runtime/stack.ts";
import type { WorkerInstruments } from "../instruments.ts";
import { currentWaits } from "../waiting/waits.ts";
import { runAround } from "./around.ts";
import { type Deadline, withDeadline } from "./deadline.ts";
import { labelOf } from "./failure.ts";
import { jobLog } from "./job-log.ts";
import { resultAsJson } from "./result.ts";
import { traced } from "./tracing.ts";
import { contextProvider, type WithContext } from "./transaction-context.ts";
import type { Session } from "./transactions.ts";

type Tables = Record<string, unknown>;

export interface HandlerOptions {
  readonly app: AppDefinition;
  readonly stage: string;
  readonly pool: Pool;
  readonly log: Logger;
  readonly instruments: WorkerInstruments;
  /** `process.env` by default. */
  readonly environment?: Readonly<Record<string, string | undefined>>;
  /** By default they are read from `environment`. */
  readonly secrets?: Readonly<Record<string, string>>;
  /** By consumer: what its handlers get as `client`. Its `setup` then does not run, and needs no secrets. */
  readonly clients?: Readonly<Record<string, unknown>>;
}

const PROBE_SECONDS = 5;

const jobContext = (
  { content: { event, key }, jobId }: Delivery<Work>,
  attempt: number,
): JobContext<EventDefinition> => ({
  event,
  key,
  jobId,
  attempt,
});

/** The only place that calls a consumer's functions. */
export class Handlers {
  /** What `setup` returned. */
  client: unknown;
  readonly #options: HandlerOptions;
  readonly #plan: ConsumerPlan;
  readonly #stopping: AbortSignal;
  readonly #withContext: WithContext;
  readonly #db: NodePgDatabase<Tables>;
  #probing: Promise<unknown> | undefined;

  constructor(options: HandlerOptions, plan: ConsumerPlan, stopping: AbortSignal) {
    this.#options = options;
    this.#plan = plan;
    this.#stopping = stopping;
    this.#withContext = contextProvider(options.app, plan.definition, options.log);
    this.#db = drizzle({ client: options.pool, ...plan.definition.drizzle });
  }

  async setUp(): Promise<void> {
    const { name: consumer, definition } = this.#plan;
    const { clients = {} } = this.#options;
    if (Object.hasOwn(clients, consumer)) {
      this.client = clients[consumer];
      return;
    }
    const environment = { ...definition.environment, ...(this.#options.environment ?? process.env) };
    const secrets: Record<string, string> = {};
    const problems = [];
    for (const name of definition.secrets ?? []) {
      const value = this.#options.secrets?.[name] ?? environment[name];
      if (value) secrets[name] = value;
      else problems.push(`the secret ${name} has no value. Set the variable ${name}.`);
    }
    if (problems.length > 0) throw new DefinitionError(`Consumer "${definition.name}"`, problems);
    this.client = await definition.setup?.({ stage: this.#options.stage, secrets, environment });
  }

  /** Throws if the consumer's probe does. Jobs that fail together share one call. */
  probe(): Promise<unknown> {
    this.#probing ??= withDeadline(PROBE_SECONDS, this.#stopping, (deadline) =>
      this.#plan.definition.probe?.({
        client: this.client,
        signal: deadline.signal(),
        log: this.#options.log,
      }),
    ).finally(() => {
      this.#probing = undefined;
    });
    return this.#probing;
  }

  /** `handleBatch` with all the deliveries, or `handle` with the only one. */
  handle(deliveries: Delivery<Work>[], attempt: number, session: Session): Promise<unknown> {
    const { client } = this;
    const { definition } = this.#plan;
    const jobs = deliveries.map((delivery) => jobContext(delivery, attempt));
    const handled = this.#run("handle", deliveries, attempt, session.deadline, () => {
      const [job] = jobs;
      if (job && definition.handle)
        return this.#withContext(session, deliveries, { client, ...job }, (context) =>
          definition.handle?.(job.event.data, context),
        );
      const data = jobs.map(({ event }) => event.data);
      return this.#withContext(session, deliveries, { client, jobs }, (context) =>
        definition.handleBatch?.(data, context),
      );
    });
    const saves = definition.outcome || definition.keepResult;
    return saves ? handled.then((result) => this.#saveResult(jobs, result, session)) : handled;
  }

  async #saveResult(jobs: JobContext<EventDefinition>[], result: unknown, session: Session): Promise<void> {
    const { name, definition } = this.#plan;
    if (definition.outcome) await this.#saveOutcomes(jobs, result, session);
    if (!definition.keepResult || result === undefined) return;
    const client: Queryable = { query: (config) => session.transaction.ownQuery(config) };
    for (const { jobId } of jobs) {
      const { json, isWhole } = resultAsJson(result);
      if (!((await keepResult(client, name, jobId, json)) && isWhole))
        this.#options.log.warn({ jobId }, "a result is too large or not JSON, so it is not kept whole");
    }
  }

  #run(
    step: StepName,
    deliveries: Delivery<Work>[],
    attempt: number,
    deadline: Pick<Deadline, "signal">,
    handler: () => unknown,
  ): Promise<unknown> {
    const { app, log, instruments } = this.#options;
    const waits = currentWaits();
    if (waits) waits.jobId = deliveries[0]?.jobId;
    const { around } = app;
    const wrapped = (hook: NonNullable<typeof around>): Promise<unknown> => {
      const { key, tenant } = (deliveries.length === 1 && deliveries[0]?.content) || {};
      const signal = deadline.signal();
      markBeforeCall(signal, true);
      function inTime(): unknown {
        // A wrapper that calls `next` after the deadline must not start a call that was given up on.
        if (signal.aborted) throw new NotPerformed("It was too late to start.");
        markBeforeCall(signal, false);
        return handler();
      }
      return runAround(hook, { consumer: this.#plan.name, key, tenant, step, attempt }, inTime, (error) =>
        log.warn({ error: labelOf(error), stack: stackOf(error)?.text }, "around failed after its step"),
      );
    };
    return instruments.timeStep(step, () =>
      traced(step, instruments.attributes, deliveries, around ? () => wrapped(around) : handler),
    );
  }

  /** Words that cannot be made must not cost a job its result. */
  async #saveOutcomes(
    jobs: JobContext<EventDefinition>[],
    result: unknown,
    { transaction }: Session,
  ): Promise<void> {
    const outcomes = jobs.flatMap((job) => {
      try {
        const outcome = this.#plan.definition.outcome?.(job.event.data, result, job);
        if (outcome === undefined) return [];
        if (typeof outcome.text !== "string" || typeof outcome.good !== "boolean") throw new TypeError();
        return { jobId: job.jobId, text: outcome.text, good: outcome.good };
      } catch (error) {
        this.#options.log.warn(
          { jobId: job.jobId, error: labelOf(error) },
          "outcome() gave no { text, good }",
        );
        return [];
      }
    });
    if (outcomes.length > 0) await addOutcomes({ query: (config) => transaction.ownQuery(config) }, outcomes);
  }

  async record(delivery: Delivery<Work>, lease: Lease, result: string, session: Session): Promise<void> {
    const { definition } = this.#plan;
    const job = jobContext(delivery, lease.attempt);
    await this.#run("record", [delivery], lease.attempt, session.deadline, () =>
      this.#withContext(session, [delivery], { client: this.client, ...job }, (context) =>
        definition.record?.(job.event.data, JSON.parse(result), context),
      ),
    );
    if (definition.outcome || definition.keepResult)
      await this.#saveResult([job], JSON.parse(result), session);
  }

  giveUp(
    delivery: Delivery<Work>,
    { attempt, job: { reason, endedBy } }: Lease,
    session: Session,
  ): Promise<unknown> {
    const why = { reason: givenUpFor(reason), endedBy: endedBy ?? "attempts" };
    const job = { client: this.client, ...jobContext(delivery, attempt), ...why };
    return this.#run("onGiveUp", [delivery], attempt, session.deadline, () =>
      this.#withContext(session, [delivery], job, (context) =>
        this.#plan.definition.onGiveUp?.(job.event.data, context),
      ),
    );
  }

  callProvider(
    handler: "perform" | "reconcile",
    delivery: Delivery<Work>,
    lease: Lease,
    { signal, progress }: Pick<CallContext<unknown, Tables>, "signal" | "progress">,
  ): Promise<unknown> {
    const { app, stage } = this.#options;
    const context: CallContext<unknown, Tables> & JobContext<EventDefinition> = {
      ...jobContext(delivery, lease.attempt),
      idempotencyKey: idempotencyKeyOf(app.name, stage, this.#plan.name, delivery.content.key),
      firstCallAt: lease.firstCallAt,
      checkpoint: lease.checkpoint === null ? undefined : JSON.parse(lease.checkpoint),
      client: this.client,
      db: this.#db,
      signal,
      progress,
      log: jobLog(this.#options.log, [delivery]),
    };
    return this.#run(handler, [delivery], lease.attempt, { signal: () => signal }, () =>
      this.#plan.definition[handler]?.(context.event.data, context),
    );
  }
}
