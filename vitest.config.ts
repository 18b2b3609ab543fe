import { join } from "node:path";
import { defineConfig } from "vitest/config";
import { SlowestFirst } from "./test/support/slowest-first.ts";

/** Folders of test/ that need more than Node and PostgreSQL. `vitest --mode <folder>` runs one. */
const SEPARATE_SUITES = ["browser", "compose", "containers", "deploy", "package"];

/** These run again on a PostgreSQL from testcontainers. */
const INTEGRATION_SUITES = ["worker", "supervisor"];

const MINUTE = 60_000;

export default defineConfig(({ mode }) => {
  const separate = SEPARATE_SUITES.includes(mode);
  const timeout = separate ? 20 * MINUTE : 2 * MINUTE;
  const folders = mode === "containers" ? [mode, ...INTEGRATION_SUITES] : [separate ? mode : "**"];
  return {
    test: {
      include: folders.map((folder) => `test/${folder}/**/*.test.ts`),
      exclude: separate ? [] : SEPARATE_SUITES.map((suite) => `test/${suite}/**`),
      globalSetup: "test/support/global-setup.ts",
      setupFiles: "test/support/between-files.ts",
      env: {
        AWS_EC2_METADATA_DISABLED: "true",
        NODE_COMPILE_CACHE: join(import.meta.dirname, "node_modules/.cache/compiled"),
      },
      testTimeout: timeout,
      hookTimeout: timeout,
      maxWorkers: folders.length === 1 && separate ? 1 : 4,
      // Loading the AWS SDK, Drizzle and CDKTF anew for each file would take a quarter of `npm test`.
      isolate: separate,
      sequence: { sequencer: SlowestFirst },
    },
  };
});
