import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { ACTIONS } from "../../services/on-call/console/actions/index.ts";
import { href } from "../../services/on-call/console/fields.ts";
import { startConsole } from "../../services/on-call/console/index.ts";
import { startRedrive } from "../../services/on-call/operations/redrive.ts";
import { exportRequested, runningDesk } from "../console/desk.ts";
import { orderPlaced, world } from "../operations/shop.ts";
import { bodyOf } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { type Browser, openBrowser, type Tab } from "./browser.ts";
import { startSlowLine } from "./slow-line.ts";

// Each dialog is open in two tabs. One person submits it twice on a slow line, and then the other does.

const desk = runningDesk();
let served: Awaited<ReturnType<typeof startConsole>>;
let line: Awaited<ReturnType<typeof startSlowLine>>;
let first: Browser;
let late: Tab;

beforeAll(async () => {
  served = await startConsole({
    context: desk.system,
    host: "127.0.0.1",
    port: 0,
    log: desk.system.options.log,
  });
  line = await startSlowLine(served.port);
  first = await openBrowser(line.origin);
  late = await first.another("latecomer", `http://127.0.0.1:${served.port}`);
});

afterEach(() => expect(first.problems).toEqual([]));

afterAll(async () => {
  await first?.close();
  line?.close();
  await served?.close();
});

interface Dialog {
  /** Makes something for it to act on, and returns the query of its link. */
  arrange(): Promise<Record<string, string | number>>;
  fill?(page: Tab["page"]): Promise<unknown>;
  result: string | RegExp;
  /** True once the change has had its effect, and only if that was once. */
  happenedOnce(): Promise<unknown>;
  /** What the late tab is told. */
  stale: RegExp;
  /** A second pause is kept for its reason. */
  keepsBoth?: boolean;
}

const changed = (what: string) =>
  new RegExp(`This has changed since you looked, so nothing was done.*${what}`);
const isOne = async (count: Promise<number>) => (await count) === 1;
const TENANT = { consumer: "exports", tenant: "acme" };
const SCHEDULE = { schedule: "statements" };

function pauseAndResume(query: Record<string, string>, command: string[], paused: string): [Dialog, Dialog] {
  const name = command.at(-1);
  const shown = query.tenant ? `${name} in ${query.consumer}` : name;
  const isPaused = () => desk.count(`onceward.${paused} where name = $1 and paused_at is not null`, name);
  return [
    {
      arrange: async () => query,
      result: `Paused ${shown}.`,
      happenedOnce: isPaused,
      stale: /was paused already, by on-call at .* Both reasons are kept/,
      keepsBoth: true,
    },
    {
      arrange: () => desk.change(...command).then(() => query),
      result: `Resumed ${shown}.`,
      happenedOnce: async () => !(await isPaused()),
      stale: changed("on-call: .*resume"),
    },
  ];
}

const [pause, resume] = pauseAndResume({ consumer: "exports" }, ["pause", "exports"], "consumers");
const [pauseSchedule, resumeSchedule] = pauseAndResume(
  SCHEDULE,
  ["schedule", "pause", "statements"],
  "schedules",
);
const [pauseTenant, resumeTenant] = pauseAndResume(TENANT, ["tenant", "pause", "exports", "acme"], "tenants");

const headOf = async (group: string) => ({
  consumer: "charges",
  group,
  head: (await desk.pausedGroup(group)).id,
});
const batchOf = async (cause: string) => ({
  id: (await desk.deadInvoices(cause, 2, { isBatch: true })).batchId,
});

const DIALOGS: Record<string, Dialog> = {
  redrive: {
    async arrange() {
      (await desk.deadInvoices("outage", 30)).repair();
      return { cause: "outage" };
    },
    fill: (page) => page.getByLabel("At most").fill("10"),
    result: "Of those: 10 done.",
    happenedOnce: async () => (await desk.letters("outage", 20)) && (await desk.invoiced("outage")) === 10,
    stale: changed("You saw 30 dead letters, and 20 of them still wait.*on-call: dlq redrive, sent 10 of 10"),
  },
  correct: {
    arrange: async () => ({ id: (await desk.deadInvoices("typo", 1)).letters[0].id }),
    async fill(page) {
      world.broken.delete("typo-0");
      await page.getByLabel("Body").fill(bodyOf(orderPlaced, { id: "typo-0", cents: 7 }));
    },
    result: "Of those: 1 done.",
    happenedOnce: () => isOne(desk.count("invoices where id = 'typo-0' and cents = 7")),
    stale: changed("on-call: dlq redrive"),
  },
  discard: {
    arrange: () => desk.deadInvoices("junk", 3).then(() => ({ cause: "junk" })),
    result: "Discarded 3 dead letters.",
    happenedOnce: () => desk.letters("junk", 0),
    stale: changed("on-call: dlq discard, 3 dead letters"),
  },
  stop: {
    async arrange() {
      (await desk.deadInvoices("trickle", 3)).repair();
      const run = await startRedrive(
        desk.system,
        { filter: { cause: "trickle" }, rate: 0.001 },
        { actor: "carol", reason: "Slowly" },
      );
      await until("the first is done", () => desk.invoiced("trickle"));
      return { run };
    },
    result: "Did not send 2 of the 3 that it selected.",
    happenedOnce: () => desk.letters("trickle", 2),
    stale: /it was stopped by on-call/,
  },
  "cancel-jobs": {
    arrange: () => desk.deadInvoices("unwanted", 1).then(() => ({ consumer: "invoices", key: "unwanted-0" })),
    result: "Cancelled 1 job.",
    happenedOnce: () => desk.count("onceward.jobs where key = 'unwanted-0' and state = 'cancelled'"),
    stale: /No open job matches/,
  },
  reconcile: {
    async arrange() {
      const { id } = await desk.heldCharge("asked", "lose the answer");
      world.silent.delete("asked");
      return { consumer: "charges", key: id };
    },
    result: "A worker will ask the provider now.",
    happenedOnce: () => isOne(desk.count("receipts where id = 'asked'")),
    stale: changed("It is now done"),
  },
  resolve: {
    async arrange() {
      const { id } = await desk.heldCharge("answered", "lose the request");
      world.faults.delete("answered");
      return { consumer: "charges", key: id };
    },
    fill: (page) => page.getByRole("radio", { name: "It did not happen" }).check(),
    result: "A worker will make the call again.",
    happenedOnce: async () =>
      (await desk.system.jobIs("charges", "answered", "done")) && desk.charged("answered").length === 1,
    stale: changed("resolved by on-call: not happened"),
  },
  // Its head fails again, so the late tab finds the same group paused behind the same job.
  "resume-group": {
    arrange: () => headOf("resumed"),
    result: "The head will run again",
    happenedOnce: () =>
      desk.count("peek.dead_letters where key = 'resumed' and redrives = 1 and redriven_at is null"),
    stale: changed("redriven by on-call"),
  },
  skip: {
    arrange: () => headOf("skipped"),
    result: "Skipped the head.",
    happenedOnce: async () => String(desk.charged("skipped")) === "skipped-next",
    stale: changed("skipped by on-call"),
  },
  pause,
  resume,
  abandon: {
    async arrange() {
      await desk.system.rows(
        "insert into peek.owed (consumer, event_id, group_id, position) values ('loyalty', gen_random_uuid(), null, 1)",
      );
      return { consumer: "loyalty" };
    },
    result: "Gave up what loyalty had left: 1 event with no result.",
    happenedOnce: async () => !(await desk.count("peek.owed where consumer = 'loyalty'")),
    stale: /No removed consumer "loyalty" has anything open/,
  },
  "replay-missing": {
    async arrange() {
      await desk.system.publish(orderPlaced, { id: "lost" });
      const { event_id } = await desk.system.jobIs("invoices", "lost", "done");
      await until("the relay has noted it", () =>
        desk.count(
          "peek.events where event_id = $1 and id not in (select id from onceward.outbox)",
          event_id,
        ),
      );
      await desk.system.rows(
        "insert into peek.owed (consumer, event_id, group_id, position) values ('invoices', $1, null, 1)",
        [event_id],
      );
      return { consumer: "invoices" };
    },
    result: "Replayed 1 event.",
    happenedOnce: () => isOne(desk.invoiced("lost")),
    stale: changed("on-call: replay, 1 event"),
  },
  "cancel-timer": {
    arrange: async () => ({ id: await desk.timer("never") }),
    result: "will never be sent.",
    happenedOnce: async () => !(await desk.count("onceward.timers where name = 'never'")),
    stale: /No pending timer .* any more.*on-call: timer cancel/,
  },
  "run-timer": {
    arrange: async () => ({ id: await desk.timer("early") }),
    result: "is being sent.",
    happenedOnce: () => isOne(desk.invoiced("early")),
    stale: /No pending timer .* any more.*on-call: timer run/,
  },
  "pause-schedule": pauseSchedule,
  "resume-schedule": resumeSchedule,
  "run-schedule": {
    arrange: async () => SCHEDULE,
    result: "Published a tick of statements",
    happenedOnce: () => isOne(desk.invoiced("statement-")),
    stale: changed("on-call: schedule run"),
  },
  "run-batch": {
    arrange: () => batchOf("hurried"),
    result: "It had 2 open events.",
    happenedOnce: () => isOne(desk.invoiced("summary-of-hurried")),
    stale: /is finished already/,
  },
  "cancel-batch": {
    arrange: () => batchOf("dropped"),
    result: "It had 2 open events.",
    happenedOnce: async () => !(await desk.invoiced("summary-of-dropped")),
    stale: /is cancelled already/,
  },
  "pause-tenant": pauseTenant,
  "resume-tenant": resumeTenant,
  "limit-tenant": {
    arrange: async () => TENANT,
    fill: (page) => page.getByLabel("Jobs at once").fill("2"),
    result: "acme may now run 2 at once",
    happenedOnce: () => desk.count("onceward.tenants where name = 'acme' and concurrency = 2"),
    stale: changed("on-call: tenant limit"),
  },
};

const COMMAND_FLAG = /\s--[a-z]/;

test("the table has every dialog", () => {
  expect(Object.keys(DIALOGS).sort()).toEqual(Object.keys(ACTIONS).sort());
});

test.for(Object.entries(DIALOGS))(
  "%s happens once, and a stale tab is told why not",
  async ([name, dialog]) => {
    const reason = `Trying ${name}`;
    const link = href(`/confirm/${name}`, await dialog.arrange());
    await Promise.all(
      [first, late].map(async (tab) => {
        await tab.page.goto(link);
        await dialog.fill?.(tab.page);
        await tab.explain(reason);
      }),
    );
    await first.inspect(`confirm-${name}`);
    const question = await first.text();

    // By the mouse, since a click on a locator would wait for the first answer.
    await first.submit.scrollIntoViewIfNeeded();
    const { x, y } = await first.submit.boundingBox();
    const release = line.hold();
    for (const count of [1, 2]) {
      await first.page.mouse.click(x + 10, y + 10);
      await until(`the form is sent ${count} times`, () => line.forms.length === count);
    }
    release();
    const [one, two] = await Promise.all(line.forms.map(({ answer }) => answer));
    expect(one).toMatch(/^303 \/runs\//);
    expect(two).toBe(one);
    await first.page.waitForURL(/\/runs\//);
    await first.sees(dialog.result);
    await until("it has happened", dialog.happenedOnce);

    // As a browser does when it is told to go back and send the form again.
    const [{ path, body }] = line.forms;
    const headers = { origin: line.origin };
    const again = await fetch(line.origin + path, { method: "POST", body, headers, redirect: "manual" });
    expect(`${again.status} ${again.headers.get("location")}`).toBe(one);

    await late.submit.click();
    await late.sees(dialog.stale);
    expect(question + (await first.text()) + (await late.text())).not.toMatch(COMMAND_FLAG);
    expect(await dialog.happenedOnce()).toBeTruthy();
    expect((await desk.audited(reason)).map(({ actor }) => actor)).toEqual(
      dialog.keepsBoth ? ["on-call", "latecomer"] : ["on-call"],
    );
    if (name === "redrive") await late.inspect("stale");
  },
);

test("the audit list names consumers and keys, and no raw ID", async () => {
  await first.page.goto("/audit");
  expect(await first.text()).not.toMatch(/[0-9a-f]{8}-[0-9a-f]{4}-/);
  const rowOf = (name: string) =>
    first.page
      .getByRole("row")
      .filter({ hasText: `Trying ${name}` })
      .innerText();
  expect(await rowOf("discard")).toMatch(/3 dead letters.*invoices/s);
  expect(await rowOf("skip")).toMatch(/key skipped.*charges/s);
  await first.inspect("full-audit");
});

test("timers, schedules, batches, long jobs and tenants show where they stand, and lead to their actions", async () => {
  await desk.timer("trial-ends:acme");
  const { batchId } = await desk.deadInvoices("unbilled", 3, { isBatch: true });
  await desk.system.publish(exportRequested, { id: "export-7", tenant: "acme" });
  for (const [name, path, shown, action, title] of [
    ["timers", "/timers", "trial-ends:acme", "Send now", "Send a timer"],
    ["schedules", "/schedules", /-02-29 02:00:00 UTC/, "Run now", "Run a schedule now"],
    ["batches", "/batches", "0 done, 0 given up and 3 open, of 3", "Finish now", "Finish a batch now"],
    ["batch", `/batch?id=${batchId}`, "unbilled-2", "Cancel", "Cancel a batch"],
    ["long-jobs", "/long-jobs", '{"page":3,"of":10}', "export-7", "What happened to"],
    ["tenants", "/tenants", "2 at once", "Limits", "Set a tenant's limits"],
    ["jobs", "/jobs?tenant=acme", "export-7", "export-7", "What happened to"],
    ["overview", "/", "Needs a person", "See groups", "Paused groups of charges"],
  ] as const) {
    await first.page.goto(path);
    await first.sees(shown);
    await first.inspect(`full-${name}`);
    await first.follow(action);
    await first.sees(title);
  }
});
