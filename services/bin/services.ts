import type { Pool } from "pg";
import { inTransaction } from "../../db/connection.ts";
import { type MigrateOptions, migrateAndCount } from "../../db/migrate.ts";
import { budgetOf } from "../../db/pool-budget.ts";
import type { AppDefinition } from "../app/app.ts";
import { DefinitionError } from "../app/errors.ts";
import { POOL_SIZES } from "../app/settings.ts";
import { defaultPoolSize, smallestPoolSize } from "../app/shared-service.ts";
import { type ConsumerPlan, consumerNamed, LOCAL_STAGE, planApp, type Topology } from "../app/topology.ts";
import { claimStage, throwIfRefused } from "../runtime/database-check.ts";
import { asSentence, explain } from "../runtime/explain.ts";
import { counted } from "../runtime/quantities.ts";
import { createLogger, type Service } from "../runtime/service.ts";
import { planProcess } from "../transport/choice.ts";
import { host, isDeployedDatabase, openPool, port, stage } from "./configuration.ts";
import { prepareDeployment } from "./deployed/prepare.ts";
import { sharedProtection } from "./deployed/shared-protection.ts";
import { taskProtection } from "./deployed/task-protection.ts";
import { type MetricsPrinter, metricsPrinter, serviceMetrics } from "./metrics.ts";
import type { PartPlan } from "./part.ts";
import { runProcess } from "./process.ts";

// Each process loads only its own parts, so that it starts sooner and stays smaller.

const CONSOLE_TOKEN = "ONCEWARD_CONSOLE_TOKEN";

const asService = (stop: () => PromiseLike<unknown>): Service => ({
  stop: async () => {
    await stop();
  },
  health: () => ({ live: true, ready: true }),
});

const healthPort = (): number | undefined => port("ONCEWARD_HEALTH_PORT");

const consumersNamed = (topology: Topology, names: string[]): ConsumerPlan[] =>
  [...new Set(names)].map((name) => consumerNamed(topology, name));

function workerParts(
  { app, stage }: Topology,
  plans: readonly ConsumerPlan[],
  pool: Pool,
  printerFor: (plan: ConsumerPlan) => MetricsPrinter | undefined = metricsPrinter,
): PartPlan[] {
  const task = taskProtection(process.env);
  const protection = task && sharedProtection(task);
  return plans.map((plan) => ({
    name: plan.name,
    pool,
    secrets: plan.definition.secrets ?? [],
    async start(resources, ready) {
      const { startWorkerWhen } = await import("../worker/worker.ts");
      const worker = await startWorkerWhen(ready, {
        ...resources,
        app,
        stage,
        consumer: plan.name,
        pool,
        onMetrics: printerFor(plan),
        protection: protection?.(),
      });
      return [worker];
    },
  }));
}

function supervisorPart(topology: Topology): PartPlan {
  const { app, stage } = topology;
  const consolePort = port("ONCEWARD_CONSOLE_PORT");
  const needsToken = consolePort !== undefined && (stage !== LOCAL_STAGE || process.env[CONSOLE_TOKEN]);
  const pool = openPool(POOL_SIZES.supervisor);
  return {
    name: "supervisor",
    pool,
    secrets: needsToken ? [CONSOLE_TOKEN] : [],
    async start({ log, secrets }, ready) {
      const { startSupervisorWhen } = await import("../supervisor/supervisor.ts");
      const options = { app, stage, pool, log, onMetrics: metricsPrinter() };
      if (consolePort === undefined) return [await startSupervisorWhen(ready, options)];
      // The console first, since a port that is taken fails the start.
      const { startConsole } = await import("../on-call/console/index.ts");
      const { connectTransport } = await import("../transport/connect.ts");
      const context = { topology, pool, transport: await connectTransport({ topology, pool }) };
      const served = await startConsole({
        context,
        host: host(),
        port: consolePort,
        token: secrets[CONSOLE_TOKEN],
        log,
      });
      const supervisor = await startSupervisorWhen(ready, options).catch(async (error) => {
        await served.close();
        throw error;
      });
      return [supervisor, asService(() => served.close())];
    },
  };
}

function apiPart(topology: Topology): PartPlan {
  const { stage } = topology;
  const { api, name } = topology.app;
  if (!api) throw new DefinitionError(`App "${name}"`, ["it has no api to run. Add one to defineApp."]);
  const place = { host: process.env.ONCEWARD_API_HOST || host(), port: port("PORT") ?? 3000 };
  const pool = openPool(POOL_SIZES.api);
  return {
    name: "api",
    pool,
    secrets: api.secrets ?? [],
    server: place,
    async start(resources, ready) {
      const environment = { ...api.environment, ...process.env };
      const server = await api.start({ ...resources, ...place, stage, pool, environment });
      try {
        await ready();
        // Not the transport: `publish` works on either, so an API may well run without that setting.
        await inTransaction(pool, (tx) => claimStage(tx, topology)).catch(throwIfRefused);
      } catch (error) {
        await server.close();
        throw error;
      }
      return [asService(() => server.close())];
    },
  };
}

export function runWorkers(app: AppDefinition, names: string[]): Promise<never> {
  const topology = planProcess({ app, stage: stage() });
  const plans = names.length > 0 ? consumersNamed(topology, names) : topology.consumers;
  const pool = openPool(plans.reduce((sum, { settings }) => sum + settings.poolSize, 0));
  return runProcess(topology, workerParts(topology, plans, pool), healthPort());
}

export function runSupervisor(app: AppDefinition): Promise<never> {
  const topology = planProcess({ app, stage: stage() });
  return runProcess(topology, [supervisorPart(topology)], healthPort());
}

export function runApi(app: AppDefinition): Promise<never> {
  const topology = planProcess({ app, stage: stage() });
  return runProcess(topology, [apiPart(topology)]);
}

export interface SharedServiceOptions {
  readonly supervisor?: boolean;
  readonly api?: boolean;
  readonly poolSize?: number;
  /** Under which it reports its load. */
  readonly name?: string;
}

/** The supervisor and the API keep pools of their own, where no handler can starve them. */
export function runSharedService(
  app: AppDefinition,
  names: string[],
  { supervisor, api, name, ...options }: SharedServiceOptions,
): Promise<never> {
  const topology = planProcess({ app, stage: stage() });
  const consumers = consumersNamed(topology, names);
  const { poolSize = defaultPoolSize(consumers) } = options;
  const refuse = (problem: string): DefinitionError => new DefinitionError("The service", [problem]);
  if (consumers.length === 0 && !supervisor && !api)
    throw refuse("it has nothing to run. Name consumers, or add --supervisor or --api.");
  if (poolSize < smallestPoolSize(consumers))
    throw refuse(`--pool-size is ${poolSize}. Give these consumers ${smallestPoolSize(consumers)} or more.`);
  const printer = metricsPrinter();
  const printerFor =
    printer && name ? serviceMetrics(printer, { App: topology.prefix, Service: name }) : undefined;
  const pool = openPool(poolSize);
  const parts = [
    ...workerParts(topology, budgetOf(pool).divideAmong(consumers), pool, printerFor),
    ...(supervisor ? [supervisorPart(topology)] : []),
    ...(api ? [apiPart(topology)] : []),
  ];
  return runProcess(topology, parts, healthPort());
}

/** It never fails the deploy: the migrations have run, and the old tasks may yet finish that work. */
async function warnOfStrandedWork(app: AppDefinition, stage: string | undefined, pool: Pool): Promise<void> {
  const log = createLogger();
  try {
    const { strandedWork } = await import("../on-call/operations/stranded.ts");
    for (const { subject, text, fix } of await strandedWork(pool, planApp(app, stage ?? LOCAL_STAGE)))
      log.warn({ subject }, `${text} ${fix}`);
  } catch (error) {
    log.warn(
      `The definition was not compared with the open work: ${asSentence(explain(error))} Run \`onceward doctor\`.`,
    );
  }
}

export async function runMigrations(app: AppDefinition, given: MigrateOptions): Promise<void> {
  const options = { ...given, stage: process.env.ONCEWARD_STAGE ? planApp(app, stage()).stage : undefined };
  const migrateAndCompare = async (pool: Pool): Promise<void> => {
    for (const [owner, count] of await migrateAndCount(app, pool, options))
      console.log(`Applied ${counted(count, "migration")} of ${owner}.`);
    await warnOfStrandedWork(app, options.stage, pool);
  };
  if (isDeployedDatabase()) return prepareDeployment(process.env, migrateAndCompare);
  const pool = openPool(POOL_SIZES.migrate);
  await migrateAndCompare(pool).finally(() => pool.end());
}
