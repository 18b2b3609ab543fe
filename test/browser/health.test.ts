import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { defineEmailConsumer, emailEventsConsumer } from "../../services/email/index.ts";
import { defineApp, defineConsumer, defineEvent, defineSchedule, Unavailable } from "../../services/index.ts";
import { setSchedulePaused } from "../../services/on-call/operations/schedules.ts";
import { isolationGate } from "../../services/worker/protecting/isolation-gate.ts";
import { startSes } from "../email/providers.ts";
import { runCommand } from "../operations/running-shop.ts";
import { type System, startSystem } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { type Browser, openBrowser, serveConsole } from "./browser.ts";

// Green means that work keeps up, and a warning names its cause and the next step.

const eventFor = (name: string) =>
  defineEvent({ type: name, topic: name, schema: z.object({ id: z.string() }) });
const [throttled, hung, synced, exported] = ["throttled", "hung", "synced", "exported"].map(eventFor);

const mailer = (event: typeof hung) =>
  defineEmailConsumer({
    name: event.type,
    events: [event],
    key: ({ id }) => id,
    timeoutSeconds: 5,
    compose: ({ id }) => ({ to: `${event.type}-${id}@example.com`, subject: "Hi", text: "Hi" }),
  });

let syncError: Error | undefined;
const exportEnds = Promise.withResolvers<void>();

const app = defineApp({
  name: "health",
  schedules: [
    defineSchedule({ name: "nightly", cron: "0 2 1 1 *", event: synced, data: () => ({ id: "tick" }) }),
  ],
  consumers: [
    mailer(throttled),
    mailer(hung),
    emailEventsConsumer,
    defineConsumer({
      name: "sync",
      events: [synced],
      key: ({ id }) => id,
      idempotent: true,
      perform: () => syncError && Promise.reject(syncError),
    }),
    defineConsumer({
      name: "exports",
      events: [exported],
      key: ({ id }) => id,
      idempotent: true,
      timeoutSeconds: 3600,
      async perform(_, { progress }) {
        await progress({ page: 1 });
        await exportEnds.promise;
      },
    }),
  ],
});

let system: System;
let ses: Awaited<ReturnType<typeof startSes>>;
let tab: Browser;
const closes: (() => unknown)[] = [];

async function serve(pool: System["pool"]) {
  const { origin, close } = await serveConsole(system, pool);
  closes.push(close);
  return origin;
}

beforeAll(async () => {
  system = await startSystem(app);
  ses = await startSes(system);
  await Promise.all([system.supervisor(), system.worker("email-events"), system.worker("exports")]);
  tab = await openBrowser(await serve(system.pool));
});

afterAll(async () => {
  exportEnds.resolve();
  await tab?.close();
  await Promise.all(closes.map((close) => close()));
  await system?.close();
  await ses?.close();
});

/** What the overview says about the consumer, once that matches. */
async function warning(consumer: string, words: RegExp, timeout = 60_000) {
  const item = tab.page
    .locator(".notice.warn li")
    .filter({ has: tab.page.locator("b", { hasText: new RegExp(`^${consumer}$`) }), hasText: words });
  await item.waitFor({ timeout }).catch(async (cause) => {
    throw new Error(`Nothing like ${words}. The page says:\n${await tab.text()}`, { cause });
  });
  return item.innerText();
}

test("a paused schedule, and a long job with no progress, say why and since when", async () => {
  await system.publish(exported, { id: "all" });
  await until(
    "it has saved",
    async () => (await system.rows("select from onceward.heartbeats where checkpoint is not null")).length,
  );
  await tab.page.goto("/");
  await tab.sees("Nothing needs a person.");

  await system.rows(`with beat as (update onceward.heartbeats set progressed_at = progressed_at - interval '9 minutes')
    update onceward.open_jobs set updated_at = updated_at - interval '9 minutes'`);
  expect(await warning("exports", /1 long job running with no progress/)).toMatch(/Since \d{4}-/);
  const author = { actor: "ada", reason: "Month end" };
  await setSchedulePaused(system, "nightly", true, author);
  expect(await warning("", /the schedule nightly is paused by a person: Month end/)).toMatch(/Since \d{4}-/);
  await tab.inspect("health-waiting");

  exportEnds.resolve();
  await setSchedulePaused(system, "nightly", false, author);
  await tab.sees("Nothing needs a person.");
});

test("jobs behind one that runs alone say so, and since when", async () => {
  const suspect = Promise.withResolvers<void>();
  onTestFinished(() => suspect.resolve());
  void isolationGate.run(true, () => suspect.promise);
  await system.publish(exported, { id: "behind" });
  expect(await warning("exports", /jobs wait behind one that runs alone/)).toMatch(/Since \d{4}-/);
  suspect.resolve();
  await system.jobIs("exports", "behind", "done");
  await tab.sees("Nothing needs a person.");
});

test("a new outage shows its own error, with its time, and not an old one", async () => {
  await system.rows(`insert into onceward.consumers (name, last_error, last_error_at)
    values ('sync', 'An old refusal', now() - interval '5 minutes')`);
  await system.publish(synced, { id: "0" });
  expect(await warning("sync", /stalled: no worker/)).not.toContain("Last error");

  syncError = new Unavailable("The CRM is being moved");
  await system.worker("sync");
  for (const id of "12345") await system.publish(synced, { id });
  expect(await warning("sync", /circuit breaker open/)).toMatch(
    /Last error: The CRM is being moved \(\d{4}-.* UTC\)/,
  );
  syncError = undefined;
});

test("SES throttling three emails in four, and SES hanging, are each named within a minute", async () => {
  const throttling = await startSes(system);
  closes.push(throttling.close);
  let requests = 0;
  throttling.faults.choose = () => (++requests % 4 === 0 ? [] : ["throttle"]);
  ses.faults.set({ mode: "hang" });
  await system.worker("throttled", { environment: throttling.environment });
  await system.worker("hung", { environment: ses.environment });
  let isSending = true;
  const sending = (async () => {
    for (let id = 0; isSending; id += 1) {
      await Promise.all([throttled, hung].map((event) => system.publish(event, { id: String(id) })));
      await sleep(500);
    }
  })();
  onTestFinished(() => {
    isSending = false;
    return sending;
  });

  await Promise.all([
    warning("throttled", /Last error: .*Maximum sending rate exceeded/),
    warning("hung", /circuit breaker open.*SES is not answering/s),
  ]);
  const lane = tab.page.getByLabel("throttled", { exact: true });
  await until("the lane counts the refusals", async () => /[1-9][\d.]*\/s fail/.test(await lane.innerText()));
  expect(await lane.innerText()).not.toContain("drains in");
  await tab.inspect("health-ses");
  expect(await runCommand(system, "status", "--check")).toMatchObject({
    code: 3,
    out: expect.stringMatching(/throttled: .*\n +Last error: .*Maximum sending rate exceeded/),
  });

  await until("a hundred are owed", async () => {
    const [{ count }] = await system.rows("select count(*) from onceward.deliveries where consumer = 'hung'");
    return count >= 100;
  });
  // Those that were on their way, and one trial each time that the breaker closed.
  expect(ses.requests.length).toBeLessThan(30);
  expect(await system.rows("select from onceward.deliveries where dead_at is not null")).toEqual([]);
});

test("while PostgreSQL is down each page says what is safe and what to do, and it comes back by itself", async () => {
  const postgres = await system.postgresProxy();
  postgres.pool.on("error", () => {});
  const origin = await serve(postgres.pool);
  const [overview, opened, left] = await Promise.all(
    ["a", "b", "c"].map((name) => tab.another(name, origin)),
  );
  await left.page.goto("/jobs");
  postgres.goDown();
  await Promise.all([overview.page.goto("/"), opened.page.goto("/audit")]);
  for (const [name, one] of Object.entries({ overview, opened })) {
    await one.sees("PostgreSQL is not answering.");
    const words = await one.page.locator("body").innerText();
    expect(words).toMatch(/Nothing is lost.*Do not restart the workers/s);
    expect(words.match(/Connection terminated|ECONNRESET/g)).toHaveLength(1);
    await one.inspect(`health-down-${name}`);
  }
  await left.page.locator("#stale", { hasText: "Cannot read the database." }).waitFor();

  postgres.isDown = false;
  await opened.page.getByRole("heading", { name: "Audit" }).waitFor();
  await overview.sees("Throughput and backlog");
  for (const one of [overview, opened, left]) await one.page.locator("#stale").waitFor({ state: "hidden" });
  expect(tab.problems).toEqual([]);
});
