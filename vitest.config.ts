import { join } from "node:path";
import { defineConfig } from "vitest/config";
import { SlowestFirst } from "./test/support/slowest-first.ts";

/** Folders of test/ that need more than Node and PostgreSQL. `vitest --mode <folder>` runs one. */
const SEPARATE_SUITES = ["browser", "compose", "containers", "deploy", "package", "surroundings", "upgrade"];

/** These run again on a PostgreSQL from testcontainers. */
const INTEGRATION_FILES = ["test/supervisor/outbox.test.ts", "test/worker/commit.test.ts"];

/** These start many processes or databases, or stall on purpose. With them, `npm test` would take over five minutes. */
const SLOW_FILES = [
  "test/cli/events-and-status.test.ts",
  "test/cli/waiting-work.test.ts",
  "test/clients/clients.test.ts",
  "test/data/erasure.test.ts",
  "test/data/large-events.test.ts",
  "test/database/format.test.ts",
  "test/database/migrate.test.ts",
  "test/database/ownership.test.ts",
  "test/database/url.test.ts",
  "test/definitions/keys.test.ts",
  "test/everyday/races.test.ts",
  "test/local/dev.test.ts",
  "test/local/emulators.test.ts",
  "test/local/loader.test.ts",
  "test/minitickets/kill-points.test.ts",
  "test/minitickets/payments.test.ts",
  "test/minitickets/thousand-bookings.test.ts",
  "test/minitickets/time.test.ts",
  "test/operations/partial-faults.test.ts",
  "test/postgres/move.test.ts",
  "test/stacks/refusals.test.ts",
  "test/stacks/topology.test.ts",
  "test/stacks/variants.test.ts",
  "test/tenants/breaker.test.ts",
  "test/tenants/limits.test.ts",
  "test/testing/template.test.ts",
  "test/testing/test-app.test.ts",
  "test/time/race.test.ts",
  "test/worker/crowding.test.ts",
  "test/worker/deadly-schema.test.ts",
  "test/worker/polling.test.ts",
  "test/worker/processes.test.ts",
  "test/worker/stalls.test.ts",
];

const MINUTE = 60_000;

export default defineConfig(({ mode }) => {
  const separate = SEPARATE_SUITES.includes(mode);
  // These only end a test that hangs, so they leave room for a machine several times slower.
  const timeout = separate ? 30 * MINUTE : 5 * MINUTE;
  const files = [
    `test/${separate ? mode : "**"}/**/*.test.ts`,
    ...(mode === "containers" ? INTEGRATION_FILES : []),
  ];
  // The runs on other servers choose their own folders, and take all that is in them.
  const leftToSlow = process.env.ONCEWARD_TEST_VERSIONS ? [] : SLOW_FILES;
  return {
    test: {
      include: mode === "slow" ? SLOW_FILES : files,
      exclude:
        separate || mode === "slow"
          ? []
          : [...SEPARATE_SUITES.map((suite) => `test/${suite}/**`), ...leftToSlow],
      globalSetup: "test/support/global-setup.ts",
      setupFiles: "test/support/between-files.ts",
      env: {
        AWS_EC2_METADATA_DISABLED: "true",
        NODE_COMPILE_CACHE: join(import.meta.dirname, "node_modules/.cache/compiled"),
      },
      testTimeout: timeout,
      hookTimeout: timeout,
      maxWorkers: separate ? 1 : mode === "slow" ? 2 : 4,
      // Loading the AWS SDK, Drizzle and CDKTF anew for each file would take a quarter of `npm test`.
      isolate: separate,
      sequence: { sequencer: SlowestFirst },
    },
  };
});
