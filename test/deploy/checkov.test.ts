import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, spawnProcess } from "../support/processes.ts";
import { createProject } from "../support/project.ts";

const AWS_KEY =
  "It is encrypted under AWS's own key. One of ours would add cost and rights, and no reader is kept out.";
const BILLED = "It is billed, and no alarm or scaling rule reads it.";

/** Every check that fails, and why that is accepted. One that no longer fails must leave the list. */
const EXCEPTIONS = {
  CKV_AWS_158: `A log group has no key of ours. ${AWS_KEY}`,
  CKV_AWS_136: `The image repository has no key of ours. ${AWS_KEY}`,
  CKV_AWS_149: `A secret has no key of ours. ${AWS_KEY}`,
  CKV_AWS_65: `Container Insights is off. ${BILLED}`,
  CKV_AWS_118: `The database's enhanced monitoring is off. ${BILLED}`,
  CKV_AWS_353: "Performance Insights is off. It is no safeguard, and can be turned on without a restart.",
  CKV_AWS_129: "PostgreSQL's log is not exported, because its errors quote customers' rows.",
  CKV_AWS_91:
    "The load balancer keeps no access log. It would need a bucket, and would hold callers' addresses.",
};

test("checkov finds nothing in production but the listed exceptions", async ({ onTestFinished }) => {
  const { cwd, remove } = await createProject({});
  onTestFinished(remove);
  const synth = spawnProcess(process.execPath, ["main.ts"], {
    CDKTF_OUTDIR: cwd,
    ONCEWARD_STAGE: "production",
    ONCEWARD_CERTIFICATE_ARN: "arn:aws:acm:us-east-1:111122223333:certificate/1",
  });
  expect((await synth.exited).code, synth.output()).toBe(0);
  const file = join(cwd, "stacks/minitickets-production/cdk.tf.json");
  const options = "--framework terraform_json --skip-download --skip-results-upload --output json".split(" ");
  const checkov = spawnProcess(join(ROOT, ".tools/checkov/bin/checkov"), ["--file", file, ...options], {
    CKV_SKIP_PACKAGE_UPDATE_CHECK: "true",
  });
  await checkov.exited;
  const { summary, results } = JSON.parse(checkov.output());
  // With the wrong framework it scans nothing, and passes.
  expect(summary.passed).toBeGreaterThan(200);
  const failed = new Set(results.failed_checks.map(({ check_id }: { check_id: string }) => check_id));
  expect(failed).toEqual(new Set(Object.keys(EXCEPTIONS)));
});
