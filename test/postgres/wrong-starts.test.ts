import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, test } from "vitest";
import { isAccessRefused } from "../../db/sessions.ts";
import {
  createLambdaHandler,
  defineApp,
  defineConsumer,
  migrate,
  startApp,
  startSupervisor,
  startWorker,
} from "../../services/index.ts";
import { connectOperations } from "../../services/on-call/index.ts";
import { moveTransport } from "../../services/transport/move.ts";
import { createDatabase, Pool } from "../support/database.ts";
import { createProject, ONCEWARD } from "../support/project.ts";
import { startStage } from "../support/stage.ts";
import { until } from "../support/until.ts";
import { placed } from "../worker/orders.ts";

const consumer = (name, more = {}) =>
  defineConsumer({ name, events: [placed], key: ({ id }) => id, handle: () => {}, ...more });

const NOTHING = [{ stage: null, transport: null, subscribers: null }];

/** A migrated database that no process has used. */
async function fresh(t, consumers = [consumer("orders")]) {
  const system = await startStage(defineApp({ name: "shop", consumers }), "dev", "postgres");
  t.onTestFinished(() => system.close());
  return Object.assign(system, {
    recorded: () => system.rows("select stage, transport, subscribers from onceward.owner"),
  });
}

const APP = `import { z } from "zod";
import { defineApp, defineConsumer, defineEvent } from ${ONCEWARD};
const placed = defineEvent({ type: "order.placed", topic: "orders", schema: z.object({ id: z.string() }) });
const consumer = (name, setup) => defineConsumer({ name, events: [placed], key: ({ id }) => id, handle() {}, setup });
const failLate = () => new Promise((_, reject) => setTimeout(() => reject(new Error("no key")), 500));
export default defineApp({
  name: "shop",
  consumers: [consumer("orders"), consumer("broken", failLate), consumer("slow", () => new Promise(() => {}))],
  api: { start: failLate },
});`;

async function commandsOn(t, system) {
  const project = await createProject({ "app.mjs": APP });
  t.onTestFinished(project.remove);
  return (args: string[], more = {}) => {
    const run = project.onceward(args, { ...system.environment, ONCEWARD_APP: "app.mjs", ...more });
    system.onClose(() => run.kill("SIGKILL"));
    return run;
  };
}

describe("a start that fails records nothing", () => {
  test("without AWS, and says how to choose Postgres alone", async (t) => {
    const system = await fresh(t);
    const noAws = { transport: "sqs", aws: { region: "eu-west-1", accountId: "" } } as const;
    for (const start of [
      () => startApp({ ...system.options, ...noAws }),
      () => startApp({ ...system.options, ...noAws, consumers: [] }),
      () => system.worker("orders", noAws),
      () => system.supervisor(noAws),
    ])
      await t.expect(start()).rejects.toThrow(/ACCOUNT_ID.*"sqs" by default.*transport: "postgres"/);
    t.expect(await system.recorded()).toEqual(NOTHING);
    await (await startApp(system.options)).stop();
    t.expect(await system.recorded()).toMatchObject([{ stage: "dev", transport: "postgres" }]);
  });

  test("when one consumer's setup fails after the others are ready", async (t) => {
    const setup = () => sleep(300).then(() => Promise.reject(new Error("no key")));
    const system = await fresh(t, [consumer("orders"), consumer("broken", { setup })]);
    await t.expect(startApp(system.options)).rejects.toThrow("no key");
    t.expect(await system.recorded()).toEqual(NOTHING);
  });

  test("not even its stage, when its transport is refused", async (t) => {
    const system = await fresh(t);
    await system.rows("update onceward.owner set transport = 'sqs'");
    await t.expect(system.worker("orders")).rejects.toThrow(/Its transport is "sqs"/);
    t.expect(await system.recorded()).toMatchObject([{ stage: null }]);
  });

  test("from a command", async (t) => {
    const system = await fresh(t);
    const onceward = await commandsOn(t, system);
    const taken = createServer().listen(0, "127.0.0.1");
    await once(taken, "listening");
    t.onTestFinished(() => void taken.close());
    const token = { ONCEWARD_CONSOLE_TOKEN: "a token" };
    for (const [args, variables, error] of [
      [["supervisor"], { ...token, ONCEWARD_TRANSPORT: "" }, /"sqs" by default/],
      [["supervisor"], { ...token, ONCEWARD_CONSOLE_PORT: String(taken.address().port) }, /EADDRINUSE/],
      [["service", "orders", "broken", "--supervisor"], token, /no key/],
      [["api"], { PORT: "0" }, /no key/],
    ] as const) {
      const run = onceward([...args], variables);
      t.expect((await run.exited).code).not.toBe(0);
      t.expect(run.output()).toMatch(error);
      t.expect(await system.recorded()).toEqual(NOTHING);
    }
  });

  test("and on a database that is in use, a slow setup holds up no other consumer", async (t) => {
    const system = await fresh(t);
    await (await system.supervisor()).stop();
    (await commandsOn(t, system))(["worker", "orders", "slow"]);
    await system.publish(placed, { id: "a" });
    await until("it is done", async () => (await system.job("orders", "a"))?.state === "done");
  });
});

describe("options", () => {
  const lambda = async (options) => createLambdaHandler(options);

  test("that are misspelt are refused by each function", async (t) => {
    const system = await fresh(t);
    const { transport, ...options } = { ...system.options, consumer: "orders" };
    for (const start of [startApp, startWorker, startSupervisor, connectOperations])
      await t
        .expect(start({ ...options, trasport: transport }))
        .rejects.toThrow('"trasport" is not an option. Did you mean transport?');
    for (const [start, wrong, meant] of [
      [startApp, { consumrs: ["orders"] }, "consumers"],
      [startApp, { consumer: ["orders"] }, "consumers"],
      [startWorker, { secret: { TOKEN: "x" } }, "secrets"],
      [startSupervisor, { aws: { endpont: "http://127.0.0.1:1" } }, "endpoint"],
      [lambda, { reportBatchItemFailure: true }, "reportBatchItemFailures"],
    ] as const)
      await t.expect(start({ ...options, transport, ...wrong })).rejects.toThrow(`Did you mean ${meant}?`);
    t.expect(await system.recorded()).toEqual(NOTHING);
  });

  test("of another function, and the app's own fields, are let through", async (t) => {
    const system = await fresh(t);
    const own = { production: true, metrics: {}, secret: "s", clientId: "c", state: "x", ws: {}, port: 1 };
    const options = { ...system.options, ...own, consumer: "orders", consumers: [], secrets: undefined };
    for (const start of [startApp, startWorker, startSupervisor]) await (await start(options)).stop();
    await (await connectOperations(options)).close();
  });

  test("with a URL for a pool say what to pass, and do not quote it", async (t) => {
    const app = defineApp({ name: "shop", consumers: [consumer("orders")] });
    const options = { app, stage: "dev", consumer: "orders", pool: "postgres://me:hunter2@127.0.0.1/shop" };
    const migrating = ({ pool }) => migrate(app, pool);
    for (const start of [startApp, startWorker, startSupervisor, connectOperations, lambda, migrating])
      await t.expect(start(options)).rejects.toMatchObject({
        problems: ["pool is a string. Pass new pg.Pool({ connectionString })."],
      });
  });
});

describe("a login that is refused is no outage", () => {
  test.for([
    ["pathname", "shpo", /database "shpo" does not exist/],
    ["username", "nobody_at_all", /"nobody_at_all"/],
  ] as const)("with a wrong %s", async ([part, value, cause], t) => {
    const system = await fresh(t);
    const url = new URL(system.database.url);
    url[part] = value;
    const pool = new Pool({ connectionString: url.href });
    system.onClose(() => pool.end());
    const operations = await connectOperations({ ...system.options, pool });
    const status = await operations.status();
    t.expect(status.isDatabaseDown).toBe(false);
    t.expect(status.concerns).toMatchObject([{ kind: "database", text: t.expect.stringMatching(cause) }]);
    t.expect(JSON.stringify([status, await operations.doctor()])).not.toMatch(/network|not answering/);
    const worker = await system.worker("orders", { pool });
    t.expect(worker.health().reason).toMatch(/^the database refuses access: /);
  });

  test.for([
    [true, "28P01", 'password authentication failed for user "me"'],
    [true, "42501", 'permission denied for database "shop"'],
    [true, "08P01", "no such database: shpo"],
    [true, undefined, "SASL: SCRAM-SERVER-FIRST-MESSAGE: client password must be a string"],
    [false, "08P01", "query_wait_timeout"],
    [false, "57P03", "the database system is starting up"],
    [false, "53300", "sorry, too many clients already"],
    [false, "ECONNREFUSED", "connect ECONNREFUSED 127.0.0.1:5432"],
  ] as const)("%s: %s %s", ([isRefused, code, message], t) => {
    t.expect(isAccessRefused(Object.assign(new Error(message), { code }))).toBe(isRefused);
  });
});

test("a start before migrate says so, and runs once that is done", async (t) => {
  const system = await fresh(t);
  const empty = await createDatabase();
  const running = await startApp({ ...system.options, pool: empty.pool });
  t.onTestFinished(() => running.stop().then(empty.drop));
  const warnings = system.logs.filter(({ level }) => level === 40).map(({ msg, reason }) => reason ?? msg);
  t.expect(warnings).toHaveLength(2);
  for (const words of [...warnings, running.health().reason]) {
    t.expect(words).toContain("Run `onceward migrate`");
    t.expect(words).not.toMatch(/down|relation/);
  }
  await migrate(system.app, empty.pool);
  await until("it is ready", () => running.health().ready && running.health().reached);
});

test("the migrate command says what it applied", async (t) => {
  const onceward = await commandsOn(t, await fresh(t));
  const empty = await createDatabase();
  t.onTestFinished(empty.drop);
  async function printed() {
    const run = onceward(["migrate"], { DATABASE_URL: empty.url });
    await run.exited;
    return run.output();
  }
  const first = await printed();
  const { rowCount } = await empty.pool.query("table onceward.migrations");
  t.expect(first).toBe(`Applied ${rowCount} migrations of onceward.\nThe database is up to date.\n`);
  t.expect(await printed()).toBe("The database is up to date.\n");
});

test("a move that is refused ends each error of AWS with a full stop", async (t) => {
  const system = await fresh(t);
  const client = { send: () => Promise.reject(new Error("no route")) };
  const aws = { region: "eu-west-1", accountId: "111122223333", sqs: client, sns: client };
  for (const [from, to] of [
    ["sqs", "postgres"],
    ["postgres", "sqs"],
  ] as const) {
    await system.rows("update onceward.owner set transport = $1", [from]);
    const author = { actor: "tester", reason: "a test" };
    const { message } = await moveTransport({ ...system.options, aws, to }, author).catch((error) => error);
    t.expect(message).toMatch(to === "sqs" ? /no route\.$/ : /cannot be listed: .*\. To move/);
    t.expect(message).not.toMatch(/no route[^.]/);
  }
});
