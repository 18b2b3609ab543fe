import { defineConfig } from "vitest/config";

/** Folders of test/ that need more than Node and PostgreSQL. `vitest --mode <folder>` runs one. */
const SEPARATE_SUITES = ["browser", "compose", "containers", "deploy", "package"];

const MINUTE = 60_000;

export default defineConfig(({ mode }) => {
  const separate = SEPARATE_SUITES.includes(mode);
  const timeout = separate ? 20 * MINUTE : 2 * MINUTE;
  return {
    test: {
      include: [`test/${separate ? `${mode}/` : ""}**/*.test.ts`],
      exclude: separate ? [] : SEPARATE_SUITES.map((suite) => `test/${suite}/**`),
      globalSetup: "test/support/global-setup.ts",
      env: { AWS_EC2_METADATA_DISABLED: "true" },
      testTimeout: timeout,
      hookTimeout: timeout,
      maxWorkers: separate ? 1 : 3,
    },
  };
});
