import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { ROOT } from "../support/processes.ts";

test("loading the SQS transport leaves the app's fetch with Node's own agent", async () => {
  const program = `
    import { createRequire } from "node:module";
    await import("./services/transport/sqs/aws.ts");
    const handler = createRequire(import.meta.url).resolve("@smithy/undici-http-handler");
    const { Agent, getGlobalDispatcher } = createRequire(handler)("undici");
    console.log(getGlobalDispatcher() instanceof Agent);`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
    cwd: ROOT,
  });
  expect(stdout.trim()).toBe("false");
});
