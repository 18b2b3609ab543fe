import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { tryPort } from "../../services/local/ports.ts";
import { startConsole } from "../../services/on-call/console/index.ts";
import { findRun, Runs } from "../../services/on-call/console/runs.ts";
import { runningShop } from "../operations/running-shop.ts";
import { orderPlaced, world } from "../operations/shop.ts";
import { bodyOf } from "../support/harness.ts";
import { until } from "../support/until.ts";

const shop = runningShop();
const AUTHOR = { name: "tester", reason: "a test" };

async function serve({ token, pool = shop.system.pool }: { token?: string; pool?: pg.Pool } = {}) {
  const context = { ...shop.system, pool };
  const { port, close } = await startConsole({
    context,
    host: "127.0.0.1",
    port: 0,
    token,
    log: shop.system.options.log,
  });
  onTestFinished(close);
  // Not fetch, which sets Host itself.
  async function send(method: string, path: string, headers: object, body?: string) {
    const [response] = await once(
      request({ host: "127.0.0.1", port, method, path, headers: { ...headers } }).end(body),
      "response",
    );
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  }
  const get = (path: string, headers = {}) => send("GET", path, headers);
  const post = (
    path: string,
    form: Record<string, string>,
    headers: object = { origin: `http://127.0.0.1:${port}` },
  ) => send("POST", path, headers, String(new URLSearchParams(form)));
  /** Confirms a change, and returns the page that tells how it ended. */
  async function confirm(path: string, form = {}) {
    const { headers, body } = await post(path, { ...AUTHOR, ...form });
    if (!headers.location) return body;
    return until("the change ends", async () => {
      const page = (await get(headers.location)).body;
      return page.includes("Continue") && page;
    });
  }
  const signIn = async () => (await post("/sign-in", { token })).headers["set-cookie"][0].split(";")[0];
  const signOut = (cookie: string) => post("/sign-out", {}, { cookie, "sec-fetch-site": "same-origin" });
  return { get, post, confirm, signIn, signOut };
}

const linkIn = (page: string, start: string) =>
  new RegExp(`href="(${start}[^"]*)"`).exec(page)[1].replaceAll("&amp;", "&");

describe("guards", () => {
  test("with no token, it refuses other names for this machine and other sites' requests", async () => {
    const { get, post } = await serve();
    expect((await get("/", { host: "localhost:3001" })).status).toBe(200);
    expect((await get("/", { host: "rebound.example:3001" })).status).toBe(403);
    expect((await get("/", { host: "localhost.rebound.example" })).status).toBe(403);
    expect((await get("/", { "sec-fetch-site": "cross-site", "sec-fetch-dest": "image" })).status).toBe(403);
    expect((await get("/", { "sec-fetch-site": "cross-site", "sec-fetch-dest": "document" })).status).toBe(
      200,
    );
    for (const headers of [
      {},
      { origin: "null" },
      { origin: "http://127.0.0.1:1" },
      { "sec-fetch-site": "same-site" },
    ]) {
      expect((await post("/confirm/pause?consumer=invoices", AUTHOR, headers)).status).toBe(403);
    }
    expect(await shop.lastAudit()).toBeUndefined();
    expect((await get("/")).headers["content-security-policy"]).toMatch(
      /default-src 'none'.*script-src 'self';/,
    );
    expect((await get("/static/%2e%2e%2fguards.ts")).status).toBe(404);
  });

  test("with a token, nothing is shown or changed before signing in", async () => {
    const { get, post } = await serve({ token: "the-token" });
    const locked = await get("/audit");
    expect([locked.status, locked.body.includes("shop")]).toEqual([401, false]);
    expect((await post("/confirm/pause?consumer=invoices", AUTHOR)).status).toBe(401);
    expect((await post("/sign-in", { token: "another" })).status).toBe(401);
    expect((await post("/sign-in?next=//elsewhere.example", { token: "the-token" })).headers.location).toBe(
      "/",
    );

    const { headers } = await post("/sign-in?next=/audit", { token: "the-token\n" });
    expect(headers.location).toBe("/audit");
    const [setCookie] = headers["set-cookie"];
    expect(setCookie).toMatch(/HttpOnly; SameSite=Strict/);
    const [cookie] = setCookie.split(";");
    expect((await get("/audit", { cookie })).body).toContain("No changes yet");
    expect((await get("/audit", { cookie: cookie.replace("=", "=9") })).status).toBe(401);
    expect((await (await serve({ token: "a new token" })).get("/audit", { cookie })).status).toBe(401);
  });

  test("signing out ends the session in every console, and no other session", async () => {
    const [here, there] = [await serve({ token: "the-token" }), await serve({ token: "the-token" })];
    const [cookie, other] = [await here.signIn(), await here.signIn()];
    expect((await there.get("/audit", { cookie })).status).toBe(200);
    await here.signOut(cookie);
    for (const { get } of [here, there, await serve({ token: "the-token" })]) {
      expect((await get("/audit", { cookie })).status).toBe(401);
      expect((await get("/audit", { cookie: other })).status).toBe(200);
    }
  });

  test("with PostgreSQL down, a person can sign in and out, and a cookie that cannot be checked is refused", async () => {
    const pool = new pg.Pool();
    await pool.end();
    const [up, down] = [await serve({ token: "the-token" }), await serve({ token: "the-token", pool })];
    expect((await down.get("/", { cookie: await up.signIn() })).status).toBe(401);
    const cookie = await down.signIn();
    expect((await down.get("/", { cookie })).body).toContain("<title>Overview");
    expect((await down.signOut(cookie)).status).toBe(503);
    expect((await down.get("/", { cookie })).status).toBe(401);
  });

  test("bad input is named, and an oversized form is refused", async () => {
    const { get, post } = await serve();
    for (const [path, problem] of [
      ["/dead-letters?since=yesterday", "is no time"],
      ["/dead-letters?meaning=constructor", "is none of"],
      ["/dead-letters?cause=%00", "NUL"],
      ["/dead-letter?id=999999", "no dead letter 999999"],
      ["/unknown?consumer=typo", "there is no consumer"],
    ]) {
      expect(await get(path)).toMatchObject({ status: 400, body: expect.stringContaining(problem) });
    }
    expect((await post("/confirm/pause?consumer=invoices", { name: "tester", reason: " " })).body).toContain(
      "needs your reason",
    );
    const large = { "sec-fetch-site": "same-origin", "content-length": 5 * 2 ** 20 };
    expect((await post("/confirm/correct?id=1", AUTHOR, large)).status).toBe(413);
  });
});

test("a message's text stays text on every page", async () => {
  const { get } = await serve();
  const markup = `"'></textarea><script>`;
  const { ids, keys } = await shop.deadInvoices(markup, 1);
  const paths = ["/dead-letter", "/confirm/correct", "/confirm/redrive", "/confirm/discard"].map(
    (path) => `${path}?id=${ids[0]}`,
  );
  for (const path of [
    ...paths,
    `/dead-letters?cause=${encodeURIComponent(markup)}`,
    `/job?key=${encodeURIComponent(keys[0])}`,
  ]) {
    const { body } = await get(path);
    expect(body).toContain("&lt;script&gt;");
    expect(body).not.toContain("<script>");
  }
});

test("a discard takes only the dead letters that its confirmation showed", async () => {
  const { get, confirm } = await serve();
  await shop.deadInvoices("shown", 2, "junk");
  const path = "/confirm/discard?cause=junk";
  const [, through] = /name="through" value="(\d+)"/.exec((await get(path)).body);
  await shop.deadInvoices("unseen", 1, "junk");
  expect(await confirm(path, { through })).toContain("Discarded 2 dead letters.");
  expect((await shop.onceward("dlq", "list", "--cause", "junk", "--json")).json).toMatchObject([
    { key: "unseen-0" },
  ]);
});

test("a redrive can be stopped, and a corrected body sent", async () => {
  const { get, post, confirm } = await serve();
  const { ids, repair } = await shop.deadInvoices("slow", 2);
  repair();
  const { location } = (await post("/confirm/redrive?cause=slow", { ...AUTHOR, rate: "0.01" })).headers;
  await until("the first is done", async () => (await shop.invoices("slow")).length === 1);
  expect((await get("/")).body).toContain("Under way");
  await post(linkIn((await get(location)).body, "/confirm/stop"), AUTHOR);
  expect((await get(location)).body).toMatch(/Redrove 1 dead letter\..*it was stopped/s);

  const [{ id }] = (await shop.onceward("dlq", "list", "--cause", "slow", "--json")).json;
  expect(ids).toContain(String(id));
  const body = bodyOf(orderPlaced, { id: "renamed", cents: 7 });
  expect(await confirm(`/confirm/correct?id=${id}`, { body })).toContain("changes the key");
  expect(await confirm(`/confirm/correct?id=${id}`, { body, newKey: "on" })).toContain(
    "Redrove 1 dead letter.",
  );
  expect(await shop.invoices("renamed")).toEqual(["renamed"]);
});

test("stopping a run that is no redrive is audited, once", async () => {
  const { post } = await serve();
  const runs = new Runs(shop.system);
  const id = crypto.randomUUID();
  await runs.startOnce({ id, title: "Discard dead letters", back: "/" }, async ({ signal }) => {
    await once(signal, "abort");
    return { tone: "warn", lines: ["Stopped."] };
  });
  onTestFinished(() => runs.close());
  await Promise.all(
    ["ada", "bob"].map((name) => post(`/confirm/stop?run=${id}`, { name, reason: "Wrong filter" })),
  );
  await until("it has stopped", async () => (await findRun(shop.system, id)).ending);
  expect(
    await shop.system.rows("select action, detail from onceward.audit where reason = 'Wrong filter'"),
  ).toMatchObject([{ action: "stop", detail: { run: id } }]);
});

test("a confirmation left open cannot skip a group's next head", async () => {
  const { get, confirm } = await serve();
  world.faults.set("g1", "refuse").set("g2", "refuse");
  await shop.charge("g", "g1", "g2", "g3");
  await shop.deadLetter("charges", "g1");
  const skip = linkIn((await get("/groups")).body, "/confirm/skip");
  expect(await confirm(skip)).toContain("Skipped the head");
  await shop.deadLetter("charges", "g2");
  expect(await confirm(skip)).toContain("has a new head");

  world.faults.delete("g2");
  await confirm(linkIn((await get("/groups")).body, "/confirm/resume-group"));
  await shop.system.jobIs("charges", "g3", "done");
  expect(shop.charged("g")).toEqual(["g2", "g3"]);
});

test("reconcile asks the provider about the job that was chosen", async () => {
  const { get, confirm } = await serve();
  await shop.heldCharge("h", "lose the answer");
  world.silent.delete("h");
  await confirm(linkIn((await get("/unknown")).body, "/confirm/reconcile"));
  await shop.system.jobIs("charges", "h", "done");
  expect(shop.charged("h")).toEqual(["h"]);
});

test("the overview names a removed consumer, whose events can be given up", async () => {
  const { get, confirm } = await serve();
  await shop.system.rows(
    "insert into peek.owed (consumer, event_id, group_id, position) values ('loyalty', gen_random_uuid(), null, 1)",
  );
  expect(await confirm(linkIn((await get("/")).body, "/confirm/abandon"))).toContain(
    "1 event with no result",
  );
  expect(await shop.lastAudit()).toMatchObject({ action: "abandon", consumer: "loyalty" });
  expect((await get("/")).body).not.toContain("/confirm/abandon");
});

test("with PostgreSQL down the overview still shows the queues, and other pages say why they cannot", async () => {
  const { get } = await serve({ pool: new pg.Pool({ host: "127.0.0.1", port: await tryPort() }) });
  const overview = await get("/");
  expect(overview.body).toMatch(/Cannot read the database.*Queue<\/span><p><strong>0</s);
  expect(await get("/dead-letters")).toMatchObject({
    status: 503,
    body: expect.stringContaining("ECONNREFUSED"),
  });
});

test("a job is cancelled from its page, and a schedule's name stays text", async () => {
  const { get, confirm } = await serve();
  await shop.deadInvoices("unwanted", 2);
  const link = linkIn((await get("/job?key=unwanted-1")).body, "/confirm/cancel-jobs");
  expect((await get(link)).body).toContain("This cancels 1 job.");
  expect(await confirm(link)).toContain("Cancelled 1 job.");
  expect((await get("/jobs?state=cancelled")).body.match(/unwanted-\d/g)).toEqual(["unwanted-1"]);

  const schedule = { cron: "0 0 29 2 *", event: orderPlaced, data: { id: "leap" } };
  await inTransaction(shop.system.pool, (tx) => shop.system.app.setSchedule(tx, "<i>ada</i>", schedule));
  const pause = linkIn((await get("/schedules?name=<i>")).body, "/confirm/pause-schedule");
  const pages = [(await get(pause)).body, await confirm(pause), (await get("/schedules")).body];
  expect(pages.map((page) => [page.includes("&lt;i&gt;ada"), page.includes("<i>ada")])).toEqual(
    Array(3).fill([true, false]),
  );
});
