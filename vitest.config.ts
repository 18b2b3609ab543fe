import { defineConfig } from "vitest/config";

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
      env: { AWS_EC2_METADATA_DISABLED: "true" },
      testTimeout: timeout,
      hookTimeout: timeout,
      maxWorkers: folders.length === 1 && separate ? 1 : 3,
    },
  };
});
