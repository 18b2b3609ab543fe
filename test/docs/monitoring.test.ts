import { once } from "node:events";
import { createServer } from "node:net";
import { expect, test } from "vitest";
import { createProject, ONCEWARD } from "../support/project.ts";
import { startStage } from "../support/stage.ts";
import { ordersApp, placed } from "../worker/orders.ts";
import { examplesOf, read } from "./pages.ts";

const PAGE = "docs/operate/monitoring.md";

const APP = `import { z } from "zod";
import { defineApp, defineConsumer, defineEvent } from ${ONCEWARD};
const placed = defineEvent({ type: "order.placed", topic: "orders", schema: z.object({ id: z.string() }) });
const orders = defineConsumer({ name: "orders", events: [placed], key: ({ id }) => id, handle() {} });
export default defineApp({ name: "shop", consumers: [orders] });`;

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

test.for([
  ["worker", "onceward_jobs_completed_total"],
  ["supervisor", "onceward_dead_letters"],
])("the page's SDK, loaded as it says, gets the metrics of onceward %s", async ([command, metric], t) => {
  const port = await freePort();
  const sdk = examplesOf(PAGE).find((code) => code.startsWith("// otel.mts"));
  const project = await createProject({
    "app.mjs": APP,
    "otel.mts": sdk.replace("port: 9464", `host: "127.0.0.1", port: ${port}`),
  });
  const system = await startStage(ordersApp({}), "dev", "postgres");
  t.onTestFinished(() => system.close().then(project.remove));
  const [, NODE_OPTIONS] = /NODE_OPTIONS="(.*?)"/.exec(read(PAGE));
  const variables = { ONCEWARD_APP: "app.mjs", ONCEWARD_CONSOLE_PORT: "", NODE_OPTIONS };
  const run = project.onceward([command], { ...system.environment, ...variables });
  system.onClose(() => run.kill("SIGKILL"));
  if (command === "worker") await system.supervisor();
  await system.publish(placed, { id: "a" });
  const scrape = async () => (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  await expect.poll(scrape, { timeout: 60_000 }).toContain(metric);
});
