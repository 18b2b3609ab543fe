import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { jobIdOf } from "../../services/app/identity.ts";
import { endBatchNow } from "../../services/on-call/operations/batches.ts";
import { pauseTenant } from "../../services/on-call/operations/tenants.ts";
import { exportRequested, runningDesk } from "../console/desk.ts";
import { startMiniTickets } from "../minitickets/setup.ts";
import { runCommand } from "../operations/running-shop.ts";
import { chargeRequested, orderPlaced, world } from "../operations/shop.ts";
import { until } from "../support/until.ts";
import { gate, ids, placed, start } from "../worker/fixture.ts";
import { minifiedHandler } from "../worker/minified-handler.ts";
import { type Browser, openBrowser, serveConsole, type Tab } from "./browser.ts";

// Whatever waits says what for, and a story has no gaps.

const AUTHOR = { actor: "carol", reason: "a test" };
const SINCE = String.raw`since \d{4}-\d\d-\d\d.\d\d:\d\d:\d\d`;

let browser: Browser;

beforeAll(async () => {
  browser = await openBrowser("http://127.0.0.1");
});
afterEach(() => expect(browser.problems).toEqual([]));
afterAll(() => browser?.close());

async function consoleOf(system) {
  const { origin, close } = await serveConsole(system, system.pool);
  const tab = await browser.another("on-call", origin);
  await tab.page.goto("/");
  return { ...tab, close: () => tab.page.close().then(close) };
}

async function search({ page }: Tab, text: string) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
  await page.waitForURL((url) => url.searchParams.get("key") === text);
}

/** The row that has all of these texts, once there is one. */
async function rowWith(tab: Tab, ...texts: (string | RegExp)[]) {
  const row = texts.reduce((rows, hasText) => rows.filter({ hasText }), tab.page.getByRole("row")).first();
  await row.waitFor().catch(async (cause) => {
    throw new Error(`No row has ${texts.join(" and ")}. The page says:\n${await tab.text()}`, { cause });
  });
  return row;
}

const rowCount = ({ page }: Tab) => page.locator("tbody").last().locator("tr").count();

describe("MiniTickets", () => {
  let shop: Awaited<ReturnType<typeof startMiniTickets>>;
  let tab: Awaited<ReturnType<typeof consoleOf>>;

  beforeAll(async () => {
    shop = await startMiniTickets();
    await Promise.all([shop.work("tickets", "email", "payments"), shop.system.supervisor()]);
    tab = await consoleOf(shop.system);
  });
  afterAll(async () => {
    await tab?.close();
    await shop?.close();
  });

  test.for([
    ["o’brien@example.com", "O'Brien@example.com", "mailto:o’brien@example.com"],
    ["anna@müller.de", "anna@xn--mller-kva.de", " ANNA@MÜLLER.DE "],
    ["Ada <ada@example.com>", "ada@example.com", '"Lovelace, Ada" <Ada@Example.com>'],
  ])("who booked as %s is found so, and as pasted", async ([email, ...pasted]) => {
    const { id } = await shop.book({ email });
    for (const asked of [email, ...pasted]) {
      await search(tab, asked);
      await rowWith(tab, id, "issued 2 tickets");
      expect((await runCommand(shop.system, "search", asked)).out).toContain(`tickets ${id}: done`);
    }
  });

  test("a reminder that has fired is still in its booking's story, and in no other's", async () => {
    const email = "reminded@example.com";
    const other = await shop.book({ email });
    const { id } = await shop.book({ email, startsAt: new Date(Date.now() + 86_402_000).toISOString() });
    await until("it is sent", async () => (await shop.show(id)).reminderState === "sent");
    await search(tab, id);
    await rowWith(tab, "booking.reminder", `${id}:reminder`, "sent");
    expect(await tab.text()).not.toContain(other.id);
    await search(tab, other.id);
    expect(await tab.text()).not.toContain("booking.reminder");
  });

  test("a reminder that on-call cancels shows as cancelled and by whom, and the booking knows", async () => {
    const { id, email } = await shop.book({ startsAt: "2099-05-17T19:30:00Z" });
    expect((await shop.show(id)).reminderState).toBe("pending");
    await search(tab, id);
    await rowWith(tab, "booking.reminder", "not due yet");
    await tab.follow("Cancel");
    await tab.confirm("Cancel it", "She asked for <b>no</b> more mail");
    await tab.sees("will never be sent.");
    expect((await shop.show(id)).reminderState).toBe("canceled");
    for (const asked of [`reminder:${id}`, email, id]) {
      await search(tab, asked);
      await rowWith(tab, "booking.reminder", "cancelled", "by on-call: She asked for <b>no</b> more mail");
    }
    expect(await tab.page.getByRole("link", { name: "Send now" }).count()).toBe(0);
    await tab.inspect("cancelled-reminder");
    expect((await runCommand(shop.system, "search", id)).out).toMatch(
      /booking.reminder .*cancelled by on-call/,
    );
  });

  test("of an address's two bookings, the summary says which was charged and which declined", async () => {
    const email = "twice@example.com";
    const [charged, declined] = [await shop.book({ email }), await shop.book({ email, show: "Macbeth" })];
    for (const action of ["authorize", "capture"]) await shop.pay(charged.id, action);
    await shop.pay(declined.id, "authorize", "pm_card_chargeDeclinedInsufficientFunds");
    await search(tab, email);
    await rowWith(tab, "charged $50.00", charged.id);
    await rowWith(tab, "tickets for Macbeth", declined.id);
    const row = await rowWith(tab, "declined: insufficient funds");
    await tab.inspect("two-bookings");
    await row.getByRole("link", { name: declined.id }).click();
    await tab.page.waitForURL((url) => url.searchParams.get("key") === declined.id);
    expect(await tab.text()).toContain("tickets for Macbeth");
    expect(await tab.text()).not.toContain("charged $50.00");
    const card = tab.page.getByRole("article", { name: "payments" });
    expect(await card.getByRole("link", { name: declined.id }).count()).toBe(1);
  });
});

describe("the shop", () => {
  const desk = runningDesk();
  let tab: Awaited<ReturnType<typeof consoleOf>>;
  const whenFinished = (id: string) => ({ whenFinished: { event: orderPlaced, data: { id } } });

  beforeAll(async () => {
    tab = await consoleOf(desk.system);
  });
  afterAll(() => tab?.close());

  test("a batch that an unknown outcome holds says so, with a link", async () => {
    world.faults.set("doubtful", "lose the answer");
    world.silent.add("doubtful");
    const charges = ["doubtful", "second", "third"].map((id) => ({ id, order: "order-9" }));
    const { batchId } = await desk.publishAll(chargeRequested, charges, whenFinished("all charged"));
    await tab.page.goto(`/batch?id=${batchId}`);
    await rowWith(tab, /^2charges/, "its turn in the group", new RegExp(SINCE));
    const held = await rowWith(tab, /^1charges/, "its outcome is unknown, and it waits for a person");
    await tab.inspect("batch-held");
    expect((await desk.onceward("batch", "status", batchId)).out).toMatch(
      new RegExp(`1 event: its outcome is unknown.*${SINCE}`),
    );
    await held.getByRole("link", { name: "See unknown outcomes" }).click();
    await rowWith(tab, "doubtful", "held for a person");

    await tab.follow("Paused groups");
    await tab.inspect("groups");
    await tab.follow("order-9");
    await rowWith(tab, "its turn in the group");
    await tab.inspect("group-story");
  });

  test("a batch that a paused tenant holds names the tenant, with a link", async () => {
    await pauseTenant(desk.system, { consumer: "exports", tenant: "globex" }, AUTHOR);
    const exports = [
      ...ids(3, "globex-").map((id) => ({ id, tenant: "globex" })),
      { id: "i", tenant: "initech" },
    ];
    const { batchId } = await desk.publishAll(exportRequested, exports, whenFinished("all exported"));
    await tab.page.goto(`/batch?id=${batchId}`);
    await rowWith(tab, /^1exports/, "it waits for its next step");
    const paused = await rowWith(tab, /^3exports/, "its tenant is paused", new RegExp(SINCE));
    await tab.inspect("batch-paused");
    expect((await desk.onceward("batch", "status", batchId)).out).toContain(
      "of tenant globex: its tenant is paused",
    );
    await paused.getByRole("link", { name: "See globex" }).click();
    await tab.page.waitForURL(/tenants/);
    await rowWith(tab, "globex", "paused");
  });

  test("filters take no notice of the spaces around what was pasted", async () => {
    await desk.system.publish(exportRequested, { id: "spaced", tenant: "umbrella" });
    await desk.system.jobIs("exports", "spaced", "waiting");
    await desk.timer("renewal");
    for (const [path, label, typed, found] of [
      ["/jobs", "Tenant", " umbrella ", "spaced"],
      ["/tenants", "Tenant", " umbrella ", "umbrella"],
      ["/timers", "Name starts with", " renew ", "renewal"],
      ["/timers", "Type", " order.placed ", "renewal"],
    ]) {
      await tab.page.goto(path);
      await tab.page.getByLabel(label, { exact: true }).fill(typed);
      await tab.page.getByRole("button", { name: "Filter" }).click();
      await tab.page.waitForURL(/\?/);
      await rowWith(tab, found);
      expect(await rowCount(tab)).toBe(1);
    }
  });

  test("a batch's 70 dead letters are counted, and come in pages", async () => {
    const { batchId, letters } = await desk.deadInvoices("unbillable", 70, { isBatch: true });
    const keys = () => tab.page.locator("td[data-label=Key]").allInnerTexts();
    await tab.page.goto(`/batch?id=${batchId}`);
    await tab.sees("70 dead letters that it waits for");
    const first = await keys();
    await tab.follow("Next");
    await tab.page.waitForURL(/after/);
    expect([...first, ...(await keys())]).toEqual(letters.map(({ key }) => key));
    await tab.inspect("batch-letters");
    expect((await desk.onceward("batch", "status", batchId)).notes).toContain("There are more than these 50");
    await tab.page.goto("/jobs?state=exhausted&consumer=invoices");
    await rowWith(tab, "it waits for a person to redrive or discard it");
  });

  test("the long jobs come in pages", async () => {
    await desk.publishAll(
      exportRequested,
      ids(55, "long-").map((id) => ({ id, tenant: id })),
    );
    await until(
      "all have saved progress",
      async () => (await desk.count("onceward.jobs where key like 'long-%' and state = 'waiting'")) === 55,
    );
    const keys = () => tab.page.getByRole("link", { name: /^long-\d+$/ }).allInnerTexts();
    await tab.page.goto("/long-jobs");
    const first = await keys();
    await tab.follow("Older");
    await tab.page.waitForURL(/after/);
    expect([...first, ...(await keys())].sort()).toEqual(ids(55, "long-").sort());
  });
});

describe("one consumer", () => {
  const LONG = { timeoutSeconds: 3600, whenUnknown: "retry" };

  async function open(t, consumer) {
    const system = await start(t, consumer, { driver: "postgres" });
    const tab = await consoleOf(system);
    t.onTestFinished(tab.close);
    const publishAll = (list: object[], options?: object) =>
      inTransaction(system.pool, (tx) => system.app.publishAll(tx, placed, list, options));
    return { system, tab, publishAll };
  }

  test("a dead letter of a compiled app leads to the file and line of its bug", async (t) => {
    const { source, handle } = minifiedHandler(t, "linked");
    const { system, tab, publishAll } = await open(t, { handle, attempts: 1 });
    await publishAll(["left", "right"].map((id) => ({ id })));
    await system.consume();
    for (const id of ["left", "right"]) await system.jobIs("orders", id, "exhausted");
    await tab.page.goto("/dead-letters");
    for (const line of [4, 5]) await tab.sees(`${source}:${line}`);
    await tab.inspect("letters-thrown-from");
    const [{ id }] = await system.rows("select id from peek.dead_letters where key = 'right'");
    await tab.page.goto(`/dead-letter?id=${id}`);
    expect(await tab.text()).toMatch(/rates\.ts:5:\d+.*Caused by TypeError.*rates\.ts:5:\d+/s);
    expect(await tab.text()).not.toContain("main.cjs");
    await tab.inspect("letter-stack");
  });

  test("a list of more than 1,000 jobs pages in the console, and the command says that it is cut", async (t) => {
    const { system, tab, publishAll } = await open(t, { handle() {} });
    await publishAll(ids(1010).map((id) => ({ id })));
    await system.consume();
    await system.drained("orders");
    const listed = await runCommand(system, "jobs", "--json");
    expect([listed.json.length, listed.notes]).toEqual([
      1000,
      expect.stringContaining("more than these 1,000"),
    ]);
    await tab.page.goto("/jobs");
    const seen = new Set();
    for (;;) {
      for (const key of await tab.page.locator("td[data-label=Key]").allInnerTexts()) seen.add(key);
      const older = tab.page.getByRole("link", { name: "Older" });
      if ((await older.count()) === 0) break;
      await tab.page.goto(await older.getAttribute("href"));
    }
    expect(seen.size).toBe(1010);
  });

  test("a list of batches that have all ended says that it is cut, and a late timer what it waits for", async (t) => {
    const { system, tab, publishAll } = await open(t, { handle() {} });
    for (const id of ids(51)) {
      const { batchId } = await publishAll([{ id }], {
        whenFinished: { event: placed, data: { id: "end" } },
      });
      await endBatchNow(system, batchId, "cancel", AUTHOR);
    }
    await tab.page.goto("/batches");
    expect(await tab.text()).toContain("These are the first 50.");

    const late = { at: new Date(Date.now() - 60_000), name: "late" };
    await inTransaction(system.pool, (tx) => system.app.publish(tx, placed, { id: "late" }, late));
    await tab.page.goto("/timers");
    await rowWith(tab, "late", "waits for the supervisor");
    await tab.inspect("timers");
    await search(tab, "late");
    await rowWith(tab, "overdue", "waits for the supervisor");
  });

  test("a job behind one that runs alone says so, and since when", async (t) => {
    const mayEnd = gate();
    const { system, tab } = await open(t, { ...LONG, perform: ({ id }) => (id === "suspect" ? mayEnd : 0) });
    t.onTestFinished(() => mayEnd.open());
    // As two crashes of its worker would have left it.
    await system.rows(
      "insert into onceward.open_jobs (id, consumer, key, state, crashed_step) values ($1, 'orders', 'suspect', 'waiting', 'attempt')",
      [jobIdOf("orders", "suspect")],
    );
    await system.publish(placed, { id: "suspect" });
    await search(tab, "suspect");
    await rowWith(tab, "it waits to run alone");
    await system.consume();
    await system.jobIs("orders", "suspect", "running");
    await system.publish(placed, { id: "bystander" });

    await search(tab, "bystander");
    await rowWith(tab, "behind a job of orders that runs alone", new RegExp(SINCE));
    await tab.inspect("behind-alone");
    expect((await runCommand(system, "job", "bystander")).out).toMatch(
      new RegExp(`runs alone.*${SINCE}.*That is the job ${jobIdOf("orders", "suspect")}`, "s"),
    );
    await tab.follow("See that job");
    await rowWith(tab, "suspect", "it runs alone, and its worker starts no other job");
    await tab.follow("Jobs");
    await tab.page.waitForURL(/jobs/);
    await rowWith(tab, "suspect", "it runs alone", new RegExp(SINCE));
    await tab.inspect("jobs-alone");

    mayEnd.open();
    await search(tab, "bystander");
    await rowWith(tab, "done");
  });

  test("a long job that makes no progress says since when, and a long checkpoint that it is cut", async (t) => {
    const mayEnd = gate();
    const cursor = "c".repeat(400);
    async function perform({ id }, { progress }) {
      if (id === "busy" || id === "stuck") await progress({ cursor });
      await mayEnd;
    }
    const { system, tab, publishAll } = await open(t, { ...LONG, perform });
    t.onTestFinished(() => mayEnd.open());
    await publishAll(["silent", "stuck", "busy", "young"].map((id) => ({ id })));
    await system.consume();
    for (const id of ["silent", "stuck", "busy", "young"]) await system.jobIs("orders", id, "running");
    await until(
      "both have saved",
      async () =>
        (await system.rows("select from onceward.heartbeats where checkpoint is not null")).length === 2,
    );
    const [{ progressed_at: stuckSince }] = await system.rows(
      "update onceward.heartbeats set progressed_at = now() - interval '7 minutes' where job_id = $1 returning progressed_at",
      [jobIdOf("orders", "stuck")],
    );
    const [{ updated_at: since }] = await system.rows(
      `update onceward.open_jobs set created_at = now() - interval '9 minutes', updated_at = now() - interval '9 minutes'
       where key <> 'young' returning updated_at`,
    );
    const shown = since.toISOString().slice(0, 19);

    for (const path of ["/job?key=silent", "/jobs", "/long-jobs"]) {
      await tab.page.goto(path);
      await rowWith(tab, "silent", "it has saved no progress", `since ${shown.replace("T", " ")}`);
    }
    const stuckShown = stuckSince.toISOString().slice(0, 19).replace("T", " ");
    await rowWith(tab, "stuck", "it has saved no progress", `since ${stuckShown}`);
    const busy = await rowWith(tab, "busy", "… and 113 more characters");
    expect(await busy.innerText()).not.toContain("no progress");
    expect(await tab.text()).not.toContain("young");
    await tab.inspect("long-jobs");
    expect((await runCommand(system, "jobs")).out).toContain(`it has saved no progress (since ${shown}Z)`);
    await tab.follow("busy");
    await tab.sees(cursor);
  });
});
