import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { tryPort } from "../../services/local/ports.ts";
import { ROOT, spawnOnceward } from "../support/processes.ts";
import { printed } from "../support/project.ts";
import { until } from "../support/until.ts";
import { type Account, openAccount } from "./account.ts";
import { unexplained } from "./drift.ts";

const STACK = "minitickets-test";

let account: Account;
const services = async (): Promise<string[]> =>
  (await account.aws("ecs", "list-services", "--cluster", STACK)).serviceArns;
const secret = async (name: string) =>
  (await account.aws("secretsmanager", "get-secret-value", "--secret-id", `${STACK}/${name}`)).SecretString;

beforeAll(async () => {
  account = await openAccount(
    { "main.ts": `import ${JSON.stringify(join(ROOT, "main.ts"))};`, Dockerfile: "FROM scratch" },
    () => join(ROOT, "services/minitickets/app.ts"),
    {
      ONCEWARD_STAGE: "test",
      ONCEWARD_EMAIL_FROM: "MiniTickets <tickets@example.com>",
      ONCEWARD_ALERT_EMAIL: "oncall@example.com",
    },
  );
});
afterAll(() => account.close());

test("a migration that fails stops the deploy before any service exists", async () => {
  await account.database.pool.query("create table tickets ()");
  await expect(account.cdktf("deploy")).rejects.toThrow(/The migration failed \(exit code 1/);
  expect(await services()).toEqual([]);
  await account.database.pool.query("drop table tickets");
});

test("the next deploy completes, having built and pushed the image once", async () => {
  expect(await account.cdktf("deploy")).toContain(
    "Confirm the subscription that SNS mailed to oncall@example.com",
  );
  expect(await services()).toHaveLength(6);
  const { taskDefinition } = await account.aws(
    "ecs",
    "describe-task-definition",
    "--task-definition",
    `${STACK}-api`,
  );
  const { image } = taskDefinition.containerDefinitions[0];
  expect((await readFile(join(account.cwd, "cdktf.out/docker-calls"), "utf8")).trim().split("\n")).toEqual([
    `build --platform linux/amd64 --tag ${image} ${account.cwd}`,
    `login --username AWS --password-stdin ${image.split("/")[0]}`,
    `push ${image}`,
  ]);
});

test("generated secrets have values, and the state holds none of them", async () => {
  const values = await Promise.all(["API_TOKEN", "TICKET_SIGNING_KEY", "ONCEWARD_CONSOLE_TOKEN"].map(secret));
  expect(new Set(values).size).toBe(3);
  for (const value of values) {
    expect(value).toMatch(/^[A-Za-z0-9]{48}$/);
    expect((await account.state(STACK)).includes(value)).toBe(false);
  }
});

test("processes configured by the deployed task definitions complete a booking", async ({
  onTestFinished,
}) => {
  const described = await account.aws(
    "ecs",
    "describe-services",
    "--cluster",
    STACK,
    "--services",
    ...(await services()),
  );
  const running: Record<string, { port: number; process: ReturnType<typeof spawnOnceward> }> = {};
  for (const service of described.services) {
    const { taskDefinition } = await account.aws(
      "ecs",
      "describe-task-definition",
      "--task-definition",
      service.taskDefinition,
    );
    const [{ command, environment }] = taskDefinition.containerDefinitions;
    const env = Object.fromEntries(
      environment.map(({ name, value }: Record<string, string>) => [name, value]),
    );
    // Each task has an address of its own, but these processes share one.
    const port = await tryPort();
    env[env.PORT ? "PORT" : "ONCEWARD_HEALTH_PORT"] = `${port}`;
    env.ONCEWARD_CONSOLE_PORT &&= "0";
    const process = spawnOnceward(command, { ...env, ...account.swapped, ONCEWARD_HOST: "127.0.0.1" });
    onTestFinished(async () => void (await process.kill("SIGKILL")));
    running[command.at(-1)] = { port, process };
  }
  for (const name of ["api", "supervisor", "tickets", "email", "email-events"])
    await printed(running[name].process, /"started"/);

  const api = `http://127.0.0.1:${running.api.port}/bookings`;
  const headers = {
    authorization: `Bearer ${await secret("API_TOKEN")}`,
    "content-type": "application/json",
  };
  const body = JSON.stringify({ email: "ada@example.com", name: "Ada", show: "Hamlet", seats: 2 });
  const created = await fetch(api, { method: "POST", headers, body });
  expect(created.status).toBe(201);
  const { id } = await created.json();
  const booking = await until(
    "the booking has its tickets and its email",
    async () => {
      const read = await (await fetch(`${api}/${id}`, { headers })).json();
      const done = ["tickets", "email"].every((name) =>
        running[name].process.lines.some((line) => line.outcome === "done"),
      );
      if (done && read.tickets.length > 0) return read;
      throw new Error(
        Object.values(running)
          .map(({ process }) => process.output())
          .join("\n"),
      );
    },
    120_000,
  );
  expect(booking.tickets).toHaveLength(2);
  expect((await account.aws("ses", "get-send-quota")).SentLast24Hours).toBe(1);

  const { port, process: payments } = running.payments;
  await printed(payments, /STRIPE_KEY has no value/);
  const status = async (path: string) => (await fetch(`http://127.0.0.1:${port}/${path}`)).status;
  expect([await status("healthz"), await status("readyz")]).toEqual([200, 503]);
});

test("a second plan changes only what moto does not keep", async () => {
  expect(unexplained(await account.drift(STACK))).toEqual([]);
});

test("destroy leaves nothing", async () => {
  await account.cdktf("destroy");
  expect(JSON.parse(await account.state(STACK)).resources).toEqual([]);
  expect((await account.aws("sqs", "list-queues")).QueueUrls ?? []).toEqual([]);
});
