import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { boxOffice } from "../support/box-office.ts";
import { ROOT } from "../support/processes.ts";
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
let stripe: string;

beforeAll(async () => {
  const onceward = {
    app: join(ROOT, "services/minitickets/app.ts"),
    local: join(ROOT, "services/local/minitickets.ts"),
  };
  project = await createProject({ "package.json": JSON.stringify({ type: "module", onceward }) });
  dev = project.onceward(["dev", "--no-watch"]);
  const address = async (label: string) =>
    (await printed(dev, new RegExp(`${label} +(http://[\\d.:]+)`, "i")))[1];
  [inbox, stripe] = [await address("inbox"), await address("charged at")];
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

const sees = (text: string | RegExp) => page.getByText(text).first().waitFor();
const follow = (name: string | RegExp) => page.getByRole("link", { name, exact: true }).first().click();

async function setFaults(provider: string, ...faults: object[]) {
  const response = await fetch(`${provider}/faults`, { method: "PUT", body: JSON.stringify(faults) });
  expect(response.ok).toBe(true);
}

async function confirm(verb: string, reason: string) {
  await page.getByLabel("Why").fill(reason);
  await page.getByLabel("Your name").fill("on-call");
  await page.getByRole("button", { name: verb }).click();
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
  ]) {
    await page.goto(path);
    await sees(text);
    await tab.inspect(`empty-${name}`);
  }
});

test("rejected emails are found by cause, repaired and redriven at a set rate", async () => {
  await page.goto("/");
  await setFaults(inbox, { mode: "reject", match: "@blocked.example" });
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
  await sees("12 dead letters");
  await tab.inspect("overview");
  await follow("See causes");
  const cause = page.getByRole("row").filter({ hasText: "Message rejected by policy" }).first();
  expect(await cause.innerText()).toMatch(/12.*email.*safe to retry/s);
  await tab.inspect("dead-letters");
  await follow(/^#\d+$/);
  await sees("attempt 3 failed");
  expect(JSON.parse(await page.locator("pre").innerText()).data.name).toBe(name);
  await tab.inspect("dead-letter");
  await follow("Discard");
  await tab.inspect("confirm-discard");
  await follow("Cancel");

  // Before the repair, the first few fail again and the rest stay.
  await follow("Redrive");
  await confirm("Redrive", "Perhaps it was a blip");
  await sees(/Halted, because dead letter \d+ failed again/);
  await sees("Redrove 3 dead letters.");
  await tab.inspect("halted");
  await follow("Continue");
  await page.getByText("redriving").first().waitFor({ state: "detached" });

  await setFaults(inbox);
  await follow("Redrive");
  await page.getByLabel("Rate, a second").fill("2");
  await tab.inspect("confirm-redrive");
  const started = Date.now();
  await confirm("Redrive", "The provider lifted its block");
  await page.getByRole("button", { name: "Stop" }).waitFor();
  await sees("Redrove 12 dead letters.");
  await follow("Continue");
  await sees("No dead letters");

  await office.expectComplete(bookings);
  // Eleven gaps of half a second.
  expect(Date.now() - started).toBeGreaterThan(5000);
  await page.getByRole("searchbox").fill(bookings[1].id);
  await page.keyboard.press("Enter");
  await sees("redriven by on-call");
  for (const consumer of ["tickets", "email"]) {
    expect(await page.getByRole("article", { name: consumer }).getByRole("heading").innerText()).toMatch(
      /done/,
    );
  }
  await tab.inspect("job");
  await follow("Audit");
  await sees("The provider lifted its block");
});

test("a held payment pauses its group, and a person's answer lets both go on", async () => {
  const { id } = await office.book(1);
  await setFaults(stripe, { mode: "hang", match: id, times: 1 });
  await office.post(`/bookings/${id}/payments`, { action: "authorize", paymentMethod: "pm_card_visa" });
  await office.post(`/bookings/${id}/payments`, { action: "capture" });
  await page.goto("/unknown");
  await sees("Idempotency key");
  // From now on the provider cannot say.
  await setFaults(stripe, { mode: "outage" });
  await sees("held for a person");
  await setFaults(stripe);
  await tab.inspect("unknown");
  await follow("Paused groups");
  await sees(id);
  await tab.inspect("groups");
  await follow("Skip");
  await sees("may have happened");
  await tab.inspect("confirm-skip");
  await follow("Cancel");

  await follow("Resolve");
  await page.getByRole("radio", { name: "It happened" }).check();
  await confirm("Resolve", "The provider has no such payment");
  await sees("payments records a result");
  expect(await page.getByLabel("Why").inputValue()).toBe("The provider has no such payment");
  await tab.inspect("confirm-resolve");
  await page.getByRole("radio", { name: "It did not happen" }).check();
  await page.getByRole("button", { name: "Resolve" }).click();
  await sees("A worker will make the call again.");

  await until("both payments succeed", async () =>
    (await office.show(id)).payments.every((payment) => payment.state === "succeeded"),
  );
  expect((await (await fetch(stripe)).json()).ledger).toHaveLength(2);
});

test("a consumer is paused by keyboard alone, and a refresh keeps the focus", async () => {
  await page.goto("/");
  await tabTo("Pause");
  const shown = await page.locator("time").first().innerText();
  await until("the page refreshes", async () => (await page.locator("time").first().innerText()) !== shown);
  await page.keyboard.press("Enter");
  await sees("All workers of tickets");
  await tabTo("Pause");
  for (const text of ["keyboard", "Checking the keyboard"]) {
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.type(text);
  }
  await page.keyboard.press("Enter");
  await sees("tickets is paused.");
  await page.goto("/audit");
  expect(await page.getByRole("row").nth(1).innerText()).toMatch(
    /keyboard.*pause.*tickets.*Checking the keyboard/s,
  );
  await tab.inspect("audit");
});

test("a page says so when it can no longer refresh", async () => {
  await page.goto("/");
  await dev.kill();
  await page.getByRole("alert").filter({ hasText: "out of date" }).waitFor();
});
