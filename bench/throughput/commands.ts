import { execFile } from "node:child_process";
import { mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { TransportName } from "../../services/index.ts";
import { localAwsEnvironment } from "../../services/local/emulator.ts";
import { type Section, shown, spreadOf } from "./report.ts";
import type { Rig } from "./rig.ts";
import { benchApp, STAGE } from "./work.ts";

// How soon the built command answers, for a small app in TypeScript.

const PROJECT = join(import.meta.dirname, "../..");
const COMMANDS = [["--help"], ["status"], ["job", "a-key"], ["dlq", "list"], ["doctor"]];
const RUNS = 7;
const WANTED_MS = 500;

const APP = `
  import { z } from "zod";
  import { defineApp, defineConsumer, defineEvent } from ${JSON.stringify(join(PROJECT, "dist/services/index.js"))};
  const placed = defineEvent({ type: "order.placed", topic: "orders", schema: z.object({ id: z.string() }) });
  const handle = defineConsumer({ name: "handle", events: [placed], key: ({ id }): string => id, handle() {} });
  export default defineApp({ name: "bench", consumers: [handle] });`;

const run = promisify(execFile);

/** Some of them report by their exit code, so only a failure's message counts as one. */
async function millisecondsOf(words: string[], cwd: string, env: NodeJS.ProcessEnv): Promise<number> {
  const began = performance.now();
  await run(process.execPath, [join(PROJECT, "scripts/onceward.js"), ...words], { cwd, env }).catch(
    (error) => {
      if (error.stderr.startsWith("onceward:") || error.code === 2) throw error;
    },
  );
  return performance.now() - began;
}

export async function commandStart(rig: Rig): Promise<Section> {
  await run(join(PROJECT, "scripts/build"));
  const folder = await mkdtemp(join(tmpdir(), "onceward-commands-"));
  await symlink(join(PROJECT, "node_modules"), join(folder, "node_modules"));
  await writeFile(join(folder, "package.json"), '{ "type": "module" }');
  await writeFile(join(folder, "app.ts"), APP);
  const app = benchApp(undefined, { only: ["handle"] });
  const pools = { sqs: await rig.newDatabase(app), postgres: await rig.newDatabaseOnPostgres(app) };
  async function medianMs(words: string[], transport: TransportName): Promise<number> {
    const env = {
      ...localAwsEnvironment(rig.endpoint),
      DATABASE_URL: pools[transport].options.connectionString,
      ONCEWARD_APP: "app.ts",
      ONCEWARD_STAGE: STAGE,
      ONCEWARD_TRANSPORT: transport,
    };
    const all = [];
    for (let at = 0; at < RUNS; at += 1) all.push(await millisecondsOf(words, folder, env));
    return spreadOf(all).median;
  }
  const times = [];
  for (const words of COMMANDS)
    times.push({ words, sqs: await medianMs(words, "sqs"), postgres: await medianMs(words, "postgres") });
  await rm(folder, { recursive: true });
  const slowest = Math.max(...times.flatMap(({ sqs, postgres }) => [sqs, postgres]));
  return {
    title: "From a command's start to its end",
    rows: times.map(({ words, sqs, postgres }) => ({
      Command: words.join(" "),
      "ms on SQS": shown(sqs),
      "ms on Postgres": shown(postgres),
    })),
    targets: [
      {
        name: "The slowest of five commands",
        wanted: `${WANTED_MS} ms`,
        measured: `${shown(slowest)} ms`,
        met: slowest <= WANTED_MS,
      },
    ],
  };
}
