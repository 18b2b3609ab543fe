import { migrate } from "../../db/migrate.ts";
import type { AppDefinition } from "../app/app.ts";
import { DefinitionError } from "../app/errors.ts";
import { POOL_SIZES } from "../app/settings.ts";
import { consumerNamed, LOCAL_STAGE, planApp } from "../app/topology.ts";
import type { Service } from "../runtime/service.ts";
import { host, isDeployedDatabase, metricsPrinter, openPool, port, stage } from "./configuration.ts";
import { prepareDeployment } from "./deployed/prepare.ts";
import { taskProtection } from "./deployed/task-protection.ts";
import { runProcess } from "./process.ts";

// Each process loads only its own part, so that it starts sooner and stays smaller.

const CONSOLE_TOKEN = "ONCEWARD_CONSOLE_TOKEN";

const asService = (stop: () => PromiseLike<unknown>): Service => ({
  stop: async () => void (await stop()),
  health: () => ({ live: true, ready: true }),
});

export function runWorkers(app: AppDefinition, names: string[]): Promise<never> {
  const topology = planApp(app, stage());
  const plans = names.length > 0 ? names.map((name) => consumerNamed(topology, name)) : topology.consumers;
  return runProcess({
    poolSize: plans.reduce((sum, { settings }) => sum + settings.poolSize, 0),
    secrets: plans.flatMap(({ definition }) => definition.secrets ?? []),
    healthPort: port("ONCEWARD_HEALTH_PORT"),
    async start(resources) {
      const { startWorker } = await import("../worker/worker.ts");
      const shared = { ...resources, app, stage: topology.stage, onMetrics: metricsPrinter() };
      const protection = taskProtection(process.env);
      return Promise.all(plans.map(({ name }) => startWorker({ ...shared, consumer: name, protection })));
    },
  });
}

export function runSupervisor(app: AppDefinition): Promise<never> {
  const topology = planApp(app, stage());
  const consolePort = port("ONCEWARD_CONSOLE_PORT");
  const needsToken =
    consolePort !== undefined && (topology.stage !== LOCAL_STAGE || process.env[CONSOLE_TOKEN]);
  return runProcess({
    poolSize: POOL_SIZES.supervisor,
    secrets: needsToken ? [CONSOLE_TOKEN] : [],
    healthPort: port("ONCEWARD_HEALTH_PORT"),
    async start({ pool, log, secrets }) {
      const { startSupervisor } = await import("../supervisor/supervisor.ts");
      const supervisor = await startSupervisor({
        app,
        stage: topology.stage,
        pool,
        log,
        onMetrics: metricsPrinter(),
      });
      if (consolePort === undefined) return [supervisor];
      const { startConsole } = await import("../console/index.ts");
      const context = { topology, pool, aws: (await import("../aws/aws.ts")).connectAws() };
      const served = await startConsole({
        context,
        host: host(),
        port: consolePort,
        token: secrets[CONSOLE_TOKEN],
        log,
      });
      return [supervisor, asService(() => served.close())];
    },
  });
}

export function runApi({ api, name }: AppDefinition): Promise<never> {
  if (!api) throw new DefinitionError(`App "${name}"`, ["it has no api to run. Add one to defineApp."]);
  const place = { stage: stage(), host: host(), port: port("PORT") ?? 3000 };
  return runProcess({
    poolSize: POOL_SIZES.api,
    secrets: api.secrets ?? [],
    // While it waits for a secret, the load balancer must still find it alive.
    healthPort: api.secrets?.some((secret) => !process.env[secret]) ? place.port : undefined,
    takesOverPort: true,
    async start(resources) {
      const server = await api.start({
        ...resources,
        ...place,
        environment: { ...api.environment, ...process.env },
      });
      return [asService(() => server.close())];
    },
  });
}

export async function runMigrations(app: AppDefinition): Promise<void> {
  if (isDeployedDatabase()) return prepareDeployment(process.env, (pool) => migrate(app, pool));
  const pool = openPool(POOL_SIZES.migrate);
  await migrate(app, pool).finally(() => pool.end());
}
