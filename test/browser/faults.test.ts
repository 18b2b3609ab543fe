import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { emailEventsConsumer } from "../../services/email/index.ts";
import { defineApp, defineConsumer, defineEvent } from "../../services/index.ts";
import { startSesStandIn } from "../../services/local/ses/index.ts";
import minitickets from "../../services/minitickets/app.ts";
import { emailConsumer } from "../../services/minitickets/confirmation.ts";
import { startStripeStandIn } from "../../services/minitickets/local/stripe/index.ts";
import { paymentsConsumer } from "../../services/minitickets/payments/consumer.ts";
import { ticketsConsumer } from "../../services/minitickets/tickets.ts";
import { setPaused } from "../../services/on-call/operations/pause.ts";
import { startMiniTickets } from "../minitickets/setup.ts";
import { Pool } from "../support/database.ts";
import type { System } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { type Browser, openBrowser, serveConsole } from "./browser.ts";
import { startStopwatch } from "./stopwatch.ts";

// All faults share one minute: each strikes its own copy of MiniTickets' email or payments consumer,
// through its own stand-in. One tab stays on the overview, and the tests judge what it showed.

/** Each fault of a stand-in, with what the overview must say about it. */
const SES = {
  reject: /Message rejected by policy|dead letters?/,
  "bad-address": /Illegal address|dead letters?/,
  throttle: /stalled.*Last error: .*Maximum sending rate exceeded/s,
  "daily-quota":
    /the provider is down\s+Since .* UTC\s+Last error: .*Daily message quota exceeded.*ask AWS for a higher quota/s,
  paused: /Sending paused/,
  suspended: /Sending suspended/,
  "sending-disabled": /Email sending is disabled/,
  "expired-token": /token in the request is expired/,
  "unverified-sender": /not verified/,
  "unverified-recipient": /not verified|dead letters?/,
  outage: /Last error: .*unavailable/s,
  hang: /Last error/,
  "send-then-hang": /Last error/,
  "lose-events": /SES has reported none of the latest emails of ses-lose-events/,
};
const STRIPE = {
  hang: /Last error/,
  "charge-then-hang": /Last error/,
  "charge-slowly": /Last error/,
  "fail-before-charging": /Last error/,
  "fail-and-replay": /Last error/,
  "charge-then-fail": /Last error/,
  "rate-limit": /stalled.*Last error: .*limiting the rate/s,
  outage: /Last error/,
  "account-restricted": /cannot currently make live charges/,
  "no-search": /Last error/,
  "stay-processing": /Last error/,
};

const BOOKINGS = 6;
const MINUTE = 60_000;
const BACKLOG = { size: 300, perSecond: 6 };

const queued = defineEvent({ type: "queued", topic: "backlog", schema: z.object({ id: z.string() }) });
const { publish: _, publishAll: __, ...definition } = minitickets;
const { email: emailSettings, payments: paymentSettings, tickets } = minitickets.stages.local;

// The copies share each booking, so none of them records on it.
const copies = (consumer: object, settings: object, prefix: string, modes: object) =>
  [...Object.keys(modes), "well"].map((mode) =>
    defineConsumer({ ...consumer, ...settings, name: `${prefix}-${mode}`, record() {} } as never),
  );

const COPIES = [
  ...copies(emailConsumer, emailSettings, "ses", SES),
  ...copies(paymentsConsumer, paymentSettings, "stripe", STRIPE),
];

const app = defineApp({
  ...definition,
  // At the stage's own 1 s, the empty polls of so many queues and DLQs would fill a slow core.
  stages: { local: { tickets, ...Object.fromEntries(COPIES.map(({ name }) => [name, { pollSeconds: 5 }])) } },
  consumers: [
    ticketsConsumer,
    emailEventsConsumer,
    ...COPIES,
    defineConsumer({
      name: "backlog",
      events: [queued],
      key: ({ id }) => id,
      rateLimitPerSecond: BACKLOG.perSecond,
      handle() {},
    }),
  ],
});

let office: Awaited<ReturnType<typeof startMiniTickets>>;
let tab: Browser;
let frozen: ReturnType<typeof office.system.spawn>;
let stopwatch: ReturnType<typeof startStopwatch>;
let watching: Promise<void>;
let isOver = false;
const closes: (() => unknown)[] = [];
const modes: Record<string, string[]> = {};

/** The overview, as it was each second. */
const views: {
  at: number;
  elapsedMs: number;
  concerns: [consumer: string, text: string][];
  lanes: Record<string, string>;
}[] = [];

async function watch() {
  for (; !isOver; await sleep(1000)) {
    const view = await tab.page.evaluate(`({
      concerns: [...document.querySelectorAll(".notice.warn li")].map((li) => [li.querySelector("b").textContent, li.textContent]),
      lanes: Object.fromEntries([...document.querySelectorAll(".lane")].map((lane) => [lane.ariaLabel, lane.textContent])),
    })`);
    views.push({ ...(view as (typeof views)[number]), at: Date.now(), elapsedMs: stopwatch.elapsedMs() });
  }
}

/** Starts a copy's worker on a stand-in of its own, and returns the switch for its fault. */
async function startCopy(name: string) {
  const [, provider, mode] = /^(ses|stripe)-(.*)/.exec(name);
  const standIn = await (provider === "ses"
    ? startSesStandIn({ onEvent: office.ses.publish })
    : startStripeStandIn());
  closes.push(standIn.close);
  modes[provider] = (await (await fetch(`${standIn.endpoint}/faults`)).json()).modes;
  const own = { [provider === "ses" ? "AWS_ENDPOINT_URL_SES" : "STRIPE_URL"]: standIn.endpoint };
  await office.system.worker(name, { environment: { ...office.environment, ...own } });
  // Search is only used to look for a lost call.
  const faults = mode === "no-search" ? [mode, "hang"] : mode === "well" ? [] : [mode];
  return () => standIn.faults.set(...(faults.map((mode) => ({ mode })) as never[]));
}

async function serve(pool: System["pool"]) {
  const { origin, close } = await serveConsole(office.system, pool);
  closes.push(close);
  return origin;
}

beforeAll(async () => {
  office = await startMiniTickets(app);
  const { system } = office;
  frozen = system.spawn(["--app", "services/minitickets/app.ts", "worker", "tickets"], office.environment);
  const switches = await Promise.all(COPIES.map(({ name }) => startCopy(name)));
  await Promise.all([office.work("email-events"), system.supervisor()]);
  // The workers keep the system's own pool busy.
  const pool = new Pool({ connectionString: system.database.url }).on("error", () => {});
  tab = await openBrowser(await serve(pool));
  await until("the tickets worker has started", () => /started/.test(frozen.output()));
  await tab.page.goto("/");
  await tab.sees("Nothing needs a person.");

  const author = { actor: "tester", reason: "To queue a backlog" };
  await setPaused(system, "backlog", true, author);
  const list = Array.from({ length: BACKLOG.size }, (_, id) => ({ id: String(id) }));
  await inTransaction(system.pool, (tx) => app.publishAll(tx as never, queued, list));
  await office.work("backlog");
  await until("the backlog is queued", async () => (await system.queued("backlog")) === BACKLOG.size);
  await setPaused(system, "backlog", false, author);

  for (const strike of switches) strike();
  frozen.child.kill("SIGSTOP");
  stopwatch = startStopwatch();
  closes.push(stopwatch.stop);
  for (let count = 0; count < BOOKINGS; count += 1) await office.pay((await office.book()).id, "authorize");
  watching = watch();
});

afterAll(async () => {
  isOver = true;
  await watching;
  await tab?.close();
  await Promise.all(closes.map((close) => close()));
  await office?.close();
});

async function expectNamed(consumer: string, words: RegExp) {
  const about = ({ concerns }: (typeof views)[number]) =>
    concerns.flatMap(([name, text]) => (name === consumer ? text : [])).join("\n");
  const said = () => views.filter(({ elapsedMs }) => elapsedMs <= MINUTE).map(about);
  await until(
    "it is named, or the minute is over",
    () => said().some((text) => words.test(text)) || stopwatch.elapsedMs() > MINUTE,
    6 * MINUTE,
  );
  expect([...new Set(said())].join("\n")).toMatch(words);
}

test("the tables have every fault of the stand-ins", () => {
  expect(modes).toEqual({ ses: Object.keys(SES), stripe: Object.keys(STRIPE) });
});

test("a page whose request hangs says that it is out of date", async () => {
  const postgres = await office.system.postgresProxy();
  postgres.pool.on("error", () => {});
  const watcher = await tab.another("watcher", await serve(postgres.pool));
  await watcher.page.goto("/audit");
  postgres.isSilent = true;
  await watcher.page.locator("#stale", { hasText: "out of date" }).waitFor();
  await watcher.page.close();
  postgres.goDown();
});

test.for(Object.entries(SES))("SES's %s is named within a minute", ([mode, words]) =>
  expectNamed(mode === "lose-events" ? "email-events" : `ses-${mode}`, words),
);

test.for(Object.entries(STRIPE))("Stripe's %s is named within a minute", ([mode, words]) =>
  expectNamed(`stripe-${mode}`, words),
);

test("a frozen worker is named within a minute", () => expectNamed("tickets", /stalled: no worker.*frozen/s));

test("a payment that stays processing is held for a person", async () => {
  await tab.sees(/stripe-stay-processing \d unknown outcomes? held for a person/);
});

test("the time to drain a resumed backlog is close to the truth, or is being measured", async () => {
  // The first views may be from before the backlog.
  const lastWaiting = () => views.findLastIndex(({ lanes }) => /Queue[1-9]/.test(lanes.backlog));
  const drained = () =>
    lastWaiting() >= 0 && views.slice(lastWaiting()).find(({ lanes }) => /Queue0/.test(lanes.backlog));
  await until("it has drained", drained, 5 * MINUTE);
  // A busy emulator may not give a queue's depth in time.
  const notes = views.flatMap(({ at, lanes }) => {
    const [, waiting, note] = /Queue(\d+) waiting(.*)/.exec(lanes.backlog) ?? [];
    return note ? { note, fastest: waiting / BACKLOG.perSecond, taken: (drained().at - at) / 1000 } : [];
  });
  expect(notes.map(({ note }) => note)).toContain("measuring");
  for (const { note, fastest, taken } of notes) {
    expect(note).toMatch(/^(measuring|empty|drains in \d+ s)$/);
    const told = /\d+/.exec(note);
    if (!told) continue;
    expect(Number(told), note).toBeGreaterThan(fastest / 2 - 1);
    expect(Number(told), note).toBeLessThan(Math.max(fastest, taken) * 2 + 3);
  }
});

test("retries are not arrivals", () => {
  // A consumer has no rate until its queue has been sampled twice.
  const rates = views
    .map(({ lanes }) =>
      ["ses-throttle", "ses-well"].map((name) => /([\d.]+)\/s arrive/.exec(lanes[name])?.[1]),
    )
    .filter((pair) => pair.every(Boolean));
  expect(rates.length).toBeGreaterThan(0);
  for (const [throttled, well] of rates) expect(throttled).toBe(well);
  expect(rates.at(-1)[0]).toMatch(/^0/);
});

test("consumers with nothing wrong are never named", async () => {
  const named = views.flatMap(({ concerns }) => concerns.filter(([name]) => name.endsWith("-well")));
  expect(named).toEqual([]);
  expect(tab.problems).toEqual([]);
  await tab.inspect("faults");
});
