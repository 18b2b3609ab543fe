import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { boxOffice } from "../support/box-office.ts";
import { ROOT, spawnOnceward } from "../support/processes.ts";
import { createProject, printed } from "../support/project.ts";
import { until } from "../support/until.ts";
import { openBrowser } from "./browser.ts";

// MiniTickets as `npm start` runs it, seen and repaired through the console alone.

let project: Awaited<ReturnType<typeof createProject>>;
let dev: ReturnType<typeof project.onceward>;
let tab: Awaited<ReturnType<typeof openBrowser>>;
let page: typeof tab.page;
let office: ReturnType<typeof boxOffice>;
let inbox: string;

beforeAll(async () => {
  const onceward = {
    app: join(ROOT, "services/minitickets/app.ts"),
    local: join(ROOT, "services/minitickets/local/stand-ins.ts"),
  };
  project = await createProject({ "package.json": JSON.stringify({ type: "module", onceward }) });
  dev = project.onceward(["dev", "--no-watch"]);
  const address = async (label: string) =>
    (await printed(dev, new RegExp(`${label} +(http://[\\d.:]+)`, "i")))[1];
  inbox = await address("inbox");
  office = boxOffice(await address("api"), inbox);
  tab = await openBrowser(await address("console"));
  page = tab.page;
});

afterEach(() => expect(tab.problems).toEqual([]));

afterAll(async () => {
  await tab?.close();
  await dev?.kill();
  await project?.remove();
});

async function setFaults(...faults: object[]) {
  const response = await fetch(`${inbox}/faults`, { method: "PUT", body: JSON.stringify(faults) });
  expect(response.ok).toBe(true);
}

/** Presses Tab until the control with this text has the focus. */
async function tabTo(text: string) {
  for (let presses = 0; presses < 40; presses += 1) {
    await page.keyboard.press("Tab");
    if ((await page.locator(":focus").allInnerTexts())[0] === text) return;
  }
  throw new Error(`Tab never reached "${text}".`);
}

test("with nothing wrong, every page says so", async () => {
  for (const [name, path, text] of [
    ["overview", "/", "Nothing needs a person."],
    ["dead-letters", "/dead-letters", "No dead letters"],
    ["unknown", "/unknown", "No unknown outcomes"],
    ["groups", "/groups", "No paused groups"],
    ["audit", "/audit", "No changes yet"],
    ["job", "/job?key=nothing", "No such job"],
    ["jobs", "/jobs", "No jobs yet"],
    ["long-jobs", "/long-jobs", "No long jobs"],
    ["timers", "/timers", "No timers"],
    ["batches", "/batches", "No batches"],
    ["tenants", "/tenants", "No tenants yet"],
    ["schedules", "/schedules", "never"],
  ]) {
    await page.goto(path);
    await tab.sees(text);
    await tab.inspect(`empty-${name}`);
  }
});

test("rejected emails are found by cause, repaired and redriven at a set rate", async () => {
  await page.goto("/");
  await setFaults({ mode: "reject", match: "@blocked.example" });
  const name = '<img src=x onerror="alert(1)">';
  const bookings = [];
  for (let index = 0; index < 24; index += 1) {
    const email = `guest${index}@${index % 2 ? "blocked" : "fine"}.example`;
    bookings.push({
      email,
      seats: 2,
      id: await office.post("/bookings", { email, name, show: "Hamlet", seats: 2 }),
    });
  }

  // The overview learns of it without a reload.
  await tab.sees("12 dead letters");
  await tab.inspect("overview");
  await tab.follow("See causes");
  const cause = page.getByRole("row").filter({ hasText: "Message rejected by policy" }).first();
  expect(await cause.innerText()).toMatch(/12.*email.*safe to retry/s);
  await tab.inspect("dead-letters");
  await tab.follow(/^#\d+$/);
  await tab.sees("attempt 3 failed");
  expect(JSON.parse(await page.locator("pre:not(.frames)").innerText()).data.name).toBe(name);
  await tab.inspect("dead-letter");
  await tab.follow("Discard");
  await tab.inspect("confirm-discard");
  await tab.follow("Cancel");

  // Before the repair, the first few fail again and the rest stay.
  await tab.follow("Redrive");
  await tab.confirm("Redrive", "Perhaps it was a blip");
  await tab.sees(/Halted, because dead letter \d+ failed again/);
  await tab.sees("Redrove 3 dead letters.");
  await tab.inspect("halted");
  await tab.follow("Continue");
  await page.getByText("redriving").first().waitFor({ state: "detached" });

  await setFaults();
  await tab.follow("Redrive");
  await page.getByLabel("Rate, a second").fill("2");
  await tab.inspect("confirm-redrive");
  const started = Date.now();
  await tab.confirm("Redrive", "The provider lifted its block");
  await page.getByRole("link", { name: "Stop" }).waitFor();
  await tab.sees("Redrove 12 dead letters.");
  // Ten gaps of half a second, and one that passes while the first few are watched.
  expect(Date.now() - started).toBeGreaterThan(4900);
  await tab.follow("Continue");
  await tab.sees("No dead letters");

  await office.expectComplete(bookings);
  await page.getByRole("searchbox").fill(bookings[1].id);
  await page.keyboard.press("Enter");
  await tab.sees("redriven by on-call");
  expect(await page.getByRole("article").getByRole("heading").allInnerTexts()).toEqual(
    expect.arrayContaining(["tickets issued 2 tickets for Hamlet", "email sent"]),
  );
  await tab.inspect("job");
  await tab.follow("Audit");
  await tab.sees("The provider lifted its block");
});

const book = (email: string, more = {}) =>
  office.post("/bookings", { email, name: "Ada", show: "Hamlet", seats: 3, ...more });

const pay = (booking: string, action: string, paymentMethod = "pm_card_visa") =>
  office.post(`/bookings/${booking}/payments`, { action, paymentMethod });

async function search(text: string) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
  await page.waitForURL((url) => url.searchParams.get("key") === text);
}

/** What the story's summary says of a consumer, in order, each with the colour of its badge. */
const saidOf = (consumer: string) =>
  page
    .getByRole("row")
    .filter({ has: page.getByRole("link", { name: consumer, exact: true }) })
    .locator(".badge")
    .evaluateAll((badges) => badges.map((badge) => `${[...badge.classList].at(-1)}: ${badge.textContent}`));

const expectSaid = (consumer: string, ...words: string[]) =>
  expect.poll(() => saidOf(consumer), { timeout: 60_000 }).toEqual(words);

test("an address alone tells whether the customer has tickets, was emailed and was charged, and how much", async () => {
  const booking = await book("Ada.Lovelace@example.com", { startsAt: "2099-05-17T19:30:00Z" });
  await pay(booking, "authorize", "pm_card_chargeDeclinedInsufficientFunds");
  await pay(booking, "authorize");
  await pay(booking, "capture");
  await pay(await book("someone.else@example.com", { seats: 1 }), "authorize");

  for (const asked of [" ADA.lovelace@example.com ", ` ${booking} `, booking.toUpperCase()]) {
    await search(asked);
    await expectSaid(
      "payments",
      "bad: declined: insufficient funds",
      "good: authorized $75.00",
      "good: charged $75.00",
    );
    await expectSaid("tickets", "good: issued 3 tickets for Hamlet");
    await expectSaid("email", "good: sent");
    if (asked.includes("@")) {
      await tab.sees("not due yet");
      await tab.inspect("story");
    }
  }
  await tab.follow("Jobs");
  await tab.sees("charged $75.00");
  await tab.inspect("jobs");
});

test("a bounced email and a suppressed one do not look like a success", async () => {
  await book("bounce@example.com");
  await search("bounce@example.com");
  await expectSaid("email", "bad: bounced");
  await book("bounce@example.com");
  await expectSaid("email", "bad: bounced", "bad: not sent: the address is suppressed after a bounce");
});

test("an illegal address is refused for good: neither safe to retry nor out of attempts", async () => {
  await setFaults({ mode: "bad-address", match: "illegal@" });
  await book("illegal@example.com");
  await search("illegal@example.com");
  await expectSaid("email", "bad: refused for good");
  expect(await tab.text()).not.toContain("out of attempts");
  await tab.follow("Dead letters");
  await tab.sees("Illegal address");
  expect(await page.locator("#live").innerText()).toContain("refused for good");
  expect(await page.locator("#live").innerText()).not.toMatch(/safe to retry|out of attempts/);
});

test("the command finds the app from a folder inside the project", async () => {
  await project.write("src/deep/notes.txt", "");
  const status = spawnOnceward(["status"], {}, { cwd: join(project.cwd, "src/deep") });
  await status.exited;
  expect(status.output()).toContain("1 dead letter");
});

test("a consumer is paused by keyboard alone, and a refresh keeps the focus", async () => {
  await page.goto("/");
  await tabTo("Pause");
  const shown = await page.locator("time").first().innerText();
  await until("the page refreshes", async () => (await page.locator("time").first().innerText()) !== shown);
  await page.keyboard.press("Enter");
  await tab.sees("All workers of tickets");
  await tabTo("Pause");
  for (const text of ["keyboard", "Checking the keyboard"]) {
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.type(text);
  }
  await page.keyboard.press("Enter");
  await tab.sees("Paused tickets.");
  await page.goto("/audit");
  expect(await page.getByRole("row").nth(1).innerText()).toMatch(
    /keyboard.*pause.*tickets.*Checking the keyboard/s,
  );
  await tab.inspect("audit");
});

test("a booking whose job is still queued says what it waits for", async () => {
  // Until a worker has seen the pause, it may take one more.
  await until("the pause holds a booking back", async () => {
    await search(await book("patient@example.com"));
    await expectSaid("email", "good: sent");
    return /waiting\s+the consumer is paused/.test(await tab.text());
  });
  await tab.inspect("story-waiting");
});

test("a page says so when it can no longer refresh", async () => {
  await page.goto("/");
  await dev.kill();
  await page.getByRole("alert").filter({ hasText: "out of date" }).waitFor();
});
