import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { defineConsumer, defineEvent, NeverRetry } from "../../services/index.ts";
import { startConsole } from "../../services/on-call/console/index.ts";
import { runningDesk } from "../console/desk.ts";
import { world } from "../operations/shop.ts";
import { addDeadLetters } from "../support/peek.ts";
import { type Browser, openBrowser, serveConsole, type Tab } from "./browser.ts";

// An action knows about other actions, and accounts for all that it touched.

const hookDue = defineEvent({
  type: "hook.due",
  topic: "hooks",
  schema: z.object({ id: z.string(), tenant: z.string() }),
  tenant: (data) => data.tenant,
});

const hooks = defineConsumer({
  name: "hooks",
  events: [hookDue],
  key: ({ id }) => id,
  perTenant: { concurrency: 4, rateLimitPerSecond: 50 },
  handle({ tenant }) {
    if (world.broken.has(tenant)) throw new NeverRetry(world.broken.get(tenant));
  },
});

const desk = runningDesk([hooks]);
let served: Awaited<ReturnType<typeof serveConsole>>;
let tab: Browser;
let other: Tab;
let page: Tab["page"];

beforeAll(async () => {
  served = await serveConsole(desk.system, desk.system.pool);
  tab = await openBrowser(served.origin);
  other = await tab.another("colleague");
  page = tab.page;
});

afterEach(() => expect(tab.problems).toEqual([]));

afterAll(async () => {
  await tab?.close();
  await served?.close();
});

const rowWith = (text: string) => page.getByRole("row").filter({ hasText: text });

async function auditRow(reason: string) {
  await page.goto("/audit");
  return rowWith(reason).innerText();
}

async function redriveSlowly(cause: string, reason: string, rate = "0.01") {
  await page.goto(`/confirm/redrive?cause=${cause}`);
  await page.getByLabel("Rate, a second").fill(rate);
  await tab.confirm("Redrive", reason);
}

async function deadHooks(tenant: string, count: number, error: string) {
  world.broken.set(tenant, error);
  await desk.publishAll(
    hookDue,
    Array.from({ length: count }, (_, at) => ({ id: `${tenant}-${at}`, tenant })),
  );
  await desk.letters(error, count);
}

test("a slow redrive shows wherever its letters do, keeps them, and adds up when it is stopped", async () => {
  const { letters, repair } = await desk.deadInvoices("slow", 20);
  repair();
  await other.page.goto("/confirm/discard?cause=slow");
  await redriveSlowly("slow", "The provider is fragile");
  await tab.sees("Of those: 1 done.");
  await tab.inspect("run-sending");

  // A form from before the run.
  await other.confirm("Discard", "They look like junk");
  await other.sees(
    /nothing was done. You saw 20 dead letters, and 19 of them still wait.*on-call: dlq redrive/,
  );
  await other.sees("dead letters that a redrive has yet to send");
  await other.inspect("discard-refused");
  for (const [name, path] of [
    ["list", "/dead-letters"],
    ["letter", `/dead-letter?id=${letters[5].id}`],
    ["correct", `/confirm/correct?id=${letters[5].id}`],
    ["discard", "/confirm/discard?cause=slow"],
    ["redrive", "/confirm/redrive?consumer=invoices"],
  ]) {
    await other.page.goto(path);
    expect(await other.text()).toMatch(/Sent 1 of 20 so far.*Started by on-call: The provider is fragile/s);
    await other.inspect(`claimed-${name}`);
  }
  expect(await other.submit.count()).toBe(0);

  await other.follow("Follow");
  await other.follow("Stop");
  await other.inspect("confirm-stop");
  await other.confirm("Stop", "It is still fragile");
  const ending =
    /Redrove 1 dead letter.*stopped by colleague \(It is still fragile\).*Did not send 19 of the 20/s;
  for (const one of [tab, other]) await one.page.locator(".notice.warn", { hasText: ending }).waitFor();
  await tab.inspect("run-stopped");
  expect(await auditRow("It is still fragile")).toMatch(/colleague.*redrive stop.*after 1 of 20/s);
  await desk.letters("slow", 19);
});

test("a redrive whose jobs are cancelled under it counts them, and does not end green", async () => {
  const { batchId, repair } = await desk.deadInvoices("recalled", 20, { isBatch: true });
  repair();
  await redriveSlowly("recalled", "Gently");
  await tab.sees("Of those: 1 done.");
  await desk.change("cancel", "--batch", batchId);
  await desk.system.rows(
    "update onceward.runs set next_at = now() where kind = 'redrive' and next_at is not null",
  );
  await page.locator(".notice.warn", { hasText: /Redrove 1 dead letter.*Skipped 19/s }).waitFor();
  expect(await auditRow("Gently")).toContain("sent 1 of 20, 1 done, 19 skipped");
});

test("two confirms at once, each of at most 3, give one run and one refusal", async () => {
  (await desk.deadInvoices("both", 9)).repair();
  for (const one of [tab, other]) {
    await one.page.goto("/confirm/redrive?cause=both");
    await one.page.getByLabel("At most").fill("3");
    await one.explain("Only a few");
  }
  await Promise.all([tab, other].map((one) => one.submit.click()));
  const refusal = /This has changed|has yet to send \d of these/;
  await Promise.all([tab, other].map((one) => one.sees(new RegExp(`Of those: 3 done|${refusal.source}`))));
  expect([await tab.text(), await other.text()].filter((text) => refusal.test(text))).toHaveLength(1);
  expect([await desk.invoiced("both"), (await desk.audited("Only a few")).length]).toEqual([3, 1]);
});

test("a body that is corrected into another group must be allowed to, and the audit list says what was edited", async () => {
  await desk.pausedGroup("booking-a");
  const [{ id }] = await desk.system.rows("select id from peek.dead_letters where key = 'booking-a'");
  world.faults.delete("booking-a");
  await page.goto(`/confirm/correct?id=${id}`);
  const body = page.getByRole("textbox", { name: "Body" });
  await body.fill((await body.inputValue()).replace('"order":"booking-a"', '"order":"booking-b"'));
  await tab.confirm("Redrive", "It was for the other booking");
  await tab.sees('changes the group from "booking-a" to "booking-b"');
  expect(desk.charged("booking-a")).toEqual([]);
  await page.getByRole("checkbox").check();
  await tab.submit.click();
  await tab.sees("Of those: 1 done.");
  expect(await desk.system.job("charges", "booking-a")).toMatchObject({ group_id: "booking-b" });
  expect(await auditRow("It was for the other booking")).toMatch(
    /on-call.*edited order.*changed group from booking-a to booking-b.*corrected body/s,
  );
  expect(await tab.text()).not.toContain("changed key");
});

test.for([
  ["run", "Finish now"],
  ["cancel", "Cancel it"],
])("the audit list says which batch someone chose to %s", async ([how, verb]) => {
  const { batchId } = await desk.deadInvoices(`to ${how}`, 1, { isBatch: true });
  await page.goto(`/confirm/${how}-batch?id=${batchId}`);
  await tab.confirm(verb, `Time to ${how} it`);
  await tab.sees("It had 1 open event.");
  expect(await auditRow(`Time to ${how} it`)).toContain(`batch …${batchId.slice(-8)}`);
  await tab.inspect("audit");
  await tab.follow(`batch ${how}`);
  expect(page.url()).toContain(batchId);
  expect((await desk.onceward("audit", "--limit", "1")).out).toContain(`batch ${batchId}`);
});

test("running a schedule shows the event first, questions a future time, and then shows as its last run", async () => {
  await page.goto("/schedules");
  await tab.follow("Run now");
  await tab.sees(/"id": "statement-\d+"/);
  const runAt = async (time: string) => {
    await page.getByLabel("As if at").fill(time);
    await tab.confirm("Run now", "Statements were lost");
  };
  await runAt("soon");
  await tab.sees('"soon" is no time');
  await runAt(new Date(Date.now() + 365 * 86_400_000).toISOString());
  await tab.sees("is 365 days from now");
  await tab.inspect("schedule-future");
  await tab.submit.click();
  await tab.sees("If you mean that, allow it.");

  await runAt("2020-03-01T02:00Z");
  const key = `statement-${Date.parse("2020-03-01T02:00Z")}`;
  await tab.sees(key);
  expect(await desk.audited("Statements were lost")).toEqual([]);
  await tab.submit.click();
  await tab.sees("Published a tick of statements for 2020-03-01 02:00:00 UTC.");
  await tab.inspect("schedule-ran");
  await desk.system.jobIs("invoices", key, "done");
  await tab.follow("Continue");
  expect(await rowWith("statements").innerText()).toMatch(/UTC\s+by on-call/);
  await tab.inspect("schedules");
  await tab.follow("see its jobs");
  await tab.sees(key);

  await page.goto("/confirm/run-schedule?schedule=statements&time=2999-01-01");
  await page.getByRole("checkbox").check();
  await tab.confirm("Run now", "On purpose");
  await tab.sees("Published a tick of statements for 2999-01-01");
});

test("a tenant whose jobs all end as dead letters is failing, with its error and its count", async () => {
  await desk.system.publish(hookDue, { id: "fine", tenant: "healthy" });
  await deadHooks("doomed", 5, "Their account is closed");
  await page.goto("/tenants");
  expect(await rowWith("healthy").innerText()).toContain("well");
  await tab.inspect("tenants");
  await page.goto("/tenants?show=failing");
  expect(await rowWith("doomed").innerText()).toMatch(/5 dead letters.*failing.*Their account is closed/s);
  expect(await tab.text()).not.toContain("healthy");
  await tab.follow("5 dead letters");
  await tab.sees("5 dead letters, oldest first");
  expect((await desk.onceward("tenant", "list", "--failing")).out).toMatch(
    /doomed .* 5 .*failing: .*Their account is closed/,
  );
});

test("a tenant's pause names its consumer, and a redrive that meets it says so and leads there", async () => {
  await deadHooks("acme", 2, "Their endpoint moved");
  world.broken.delete("acme");
  await page.goto("/confirm/pause-tenant?consumer=hooks&tenant=acme");
  await tab.sees(/jobs of acme in hooks finish.*does not pause it in exports/);
  await tab.inspect("confirm-pause-tenant");
  await tab.confirm("Pause", "They asked");
  await tab.sees(/Paused acme in hooks\..*does not pause it in exports/);

  await page.goto("/confirm/redrive?tenant=acme");
  await tab.confirm("Redrive", "It has a new address");
  await tab.sees(/2 wait because the tenant acme is paused in hooks, since [\d-]+ [\d:]+ UTC \(They asked\)/);
  await tab.inspect("run-tenant-paused");
  const run = page.url();
  await tab.follow("See acme");
  await tab.follow("Resume");
  await tab.confirm("Resume", "They are ready");
  await tab.sees("Resumed acme in hooks.");
  await page.goto(run);
  await page.locator(".notice.good", { hasText: "Of those: 2 done." }).waitFor();
});

test("a redrive that meets a consumer's pause says so, and leads to its Resume", async () => {
  (await desk.deadInvoices("waiting", 5)).repair();
  await desk.change("pause", "invoices");
  // A worker that is running learns of a pause a moment later, and a new one before it takes anything.
  await desk.restartWorker("invoices");
  await redriveSlowly("waiting", "Mended", "100");
  await tab.sees(/3 wait because invoices is paused, since [\d-]+ [\d:]+ UTC \(a test\)/);
  await tab.inspect("run-paused");
  expect((await desk.onceward("redrive", "list", "--limit", "1")).out).toContain(
    "because invoices is paused",
  );
  const run = page.url();
  await tab.follow("Resume invoices");
  await tab.confirm("Resume", "For the redrive");
  await tab.sees("Resumed invoices.");
  await page.goto(run);
  await tab.sees("Of those: 5 done.");
});

test("discarding one of a key's two letters gives the same number before and after", async () => {
  const [{ id }] = (await desk.deadInvoices("doubled", 1)).letters;
  await desk.system.rows(
    addDeadLetters(`select consumer, job_id, gen_random_uuid(), 'second', body || ' ', key, cause
      from peek.dead_letters where id = $1`),
    [id],
  );
  await page.goto(`/confirm/discard?id=${id}`);
  expect(await tab.text()).toMatch(/Would discard 2 dead letters.*1 that you did not select/s);
  await tab.inspect("discard-siblings");
  await tab.confirm("Discard", "A test order");
  await tab.sees("Discarded 2 dead letters.");
});

test("setting one limit of a tenant leaves the other inherited", async () => {
  const link = "/confirm/limit-tenant?consumer=hooks&tenant=globex";
  await page.goto(link);
  await page.getByLabel("Jobs at once").fill("2");
  await tab.confirm("Set limits", "A small plan");
  await tab.sees("globex may now run 2 at once (its own), 50/s.");
  await page.goto(link);
  expect(await page.getByLabel("Attempts a second").inputValue()).toBe("");
  expect(
    await desk.system.rows("select concurrency, rate_limit from onceward.tenants where name = 'globex'"),
  ).toEqual([{ concurrency: 2, rate_limit: null }]);
});

test("signing out ends the session for a copy of its cookie too", async () => {
  const { log } = desk.system.options;
  const { port, close } = await startConsole({
    context: desk.system,
    host: "127.0.0.1",
    port: 0,
    token: "a-token",
    log,
  });
  onTestFinished(close);
  const [owner, copy] = await Promise.all(
    ["owner", "copy"].map((name) => tab.another(name, `http://127.0.0.1:${port}`)),
  );
  await owner.page.goto("/audit");
  await owner.page.getByLabel("Console token").fill("a-token");
  await owner.page.keyboard.press("Enter");
  await owner.sees("Who changed what");
  await copy.page.context().addCookies(await owner.page.context().cookies());
  expect((await copy.page.goto("/audit")).status()).toBe(200);
  await owner.page.getByRole("button", { name: "Sign out" }).click();
  await owner.page.getByLabel("Console token").waitFor();
  expect((await copy.page.goto("/audit")).status()).toBe(401);
});
