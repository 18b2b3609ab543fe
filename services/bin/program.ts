import { createRequire, findPackageJSON } from "node:module";
import { Command } from "commander";
import type { AppDefinition } from "../app/app.ts";
import { planApp } from "../app/topology.ts";
import { registerOperations } from "../cli/index.ts";
import { registerDev } from "../local/command.ts";
import { isBug, messageOf } from "../runtime/outage-log.ts";
import { openPool, stage } from "./configuration.ts";
import { adoptLocalRun, loadApp } from "./project.ts";

const COMMAND_POOL_SIZE = 3;
const WRONG_USE = 2;

const program = new Command("onceward")
  .description("Background jobs on SNS, SQS and Postgres that take effect once.")
  .version(createRequire(import.meta.url)(findPackageJSON(import.meta.url) as string).version)
  .option(
    "--app <file>",
    "the module that exports the app (default: ONCEWARD_APP, or onceward.app in package.json)",
  )
  .showHelpAfterError("Add --help to see the options and some examples.")
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : WRONG_USE));

const projectApp = (): Promise<AppDefinition> => loadApp(program.opts().app);

function app(): Promise<AppDefinition> {
  adoptLocalRun();
  return projectApp();
}

/** Loaded on demand, so that on-call's commands start sooner. */
const services = (): Promise<typeof import("./services.ts")> => import("./services.ts");

registerDev(program, projectApp);

program
  .command("worker")
  .description("run consumers until SIGTERM")
  .argument("[consumers...]", "which ones (default: all)")
  .addHelpText("after", "\nExample:\n  onceward worker tickets")
  .action(async (names: string[]) => (await services()).runWorkers(await app(), names));

program
  .command("supervisor")
  .description("run the outbox relay, the waker, the dead-letter collector, retention and the console")
  .action(async () => (await services()).runSupervisor(await app()));

program
  .command("api")
  .description("run the app's own HTTP service")
  .action(async () => (await services()).runApi(await app()));

program
  .command("migrate")
  .description("apply Onceward's migrations and then the app's, under a lock")
  .action(async () => {
    await (await services()).runMigrations(await app());
    console.log("The database is up to date.");
  });

registerOperations(program, async () => {
  const topology = planApp(await app(), stage());
  const aws = (await import("../aws/aws.ts")).connectAws();
  const pool = openPool(COMMAND_POOL_SIZE);
  const close = (): Promise<void> => pool.end().finally(() => aws.close());
  return { topology, pool, aws, close };
});

try {
  await program.parseAsync();
} catch (error) {
  console.error(isBug(error) ? error : `onceward: ${messageOf(error)}`);
  process.exit(error instanceof Error && error.name === "DefinitionError" ? WRONG_USE : 1);
}
