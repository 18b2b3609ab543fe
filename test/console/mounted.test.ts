import { afterAll, beforeAll, expect, test } from "vitest";
import { ACTIONS } from "../../services/on-call/console/actions/index.ts";
import { type ConsoleUser, connectOperations, type Operations } from "../../services/on-call/index.ts";
import { until } from "../support/until.ts";
import { runningDesk } from "./desk.ts";

const desk = runningDesk();
const ORIGIN = "http://tools.example";
const BASE = "/admin/jobs";
const ADA = { name: "Ada" };
let operations: Operations;

beforeAll(async () => {
  operations = await connectOperations(desk.system.options);
});
afterAll(() => operations.close());

/** It is called directly, so no request leaves the process. */
function visit(user: ConsoleUser, mounted = operations.console({ basePath: BASE })) {
  const get = (path: string) => mounted.fetch(new Request(ORIGIN + path), user);
  const post = (path: string, form: Record<string, string>, site = "same-origin") => {
    const init = { method: "POST", body: new URLSearchParams(form), headers: { "sec-fetch-site": site } };
    return mounted.fetch(new Request(ORIGIN + path, init), user);
  };
  return { get, post, read: async (path: string) => (await get(path)).text(), close: mounted.close };
}

test("the server's own sign-in gives the audit list its name, whatever the form says", async () => {
  const { read, post } = visit(ADA);
  const path = `${BASE}/confirm/pause?consumer=exports`;
  expect(await read(path)).not.toContain("Your name");
  expect((await post(path, { reason: "From another site" }, "cross-site")).status).toBe(403);
  const location = (await post(path, { reason: "Mounted", name: "Somebody else" })).headers.get("location");
  expect(location).toMatch(/^\/admin\/jobs\/runs\//);
  await until("it has ended", async () => (await read(location)).includes("Paused exports."));
  expect(await operations.listAudit({}, 10)).toMatchObject([{ actor: "Ada", reason: "Mounted" }]);
  await expect(visit({ name: " " }).get(BASE)).rejects.toThrow("the person who is signed in");
});

test("every link stays under the base path, and a message's own text is left as it is", async () => {
  const { get, read } = visit(ADA);
  const { letters } = await desk.deadInvoices('see href="/x"', 1, { name: "linked" });
  const pages = [await read(BASE), await read(`${BASE}/dead-letter?id=${letters[0].id}`)];
  expect(pages[1]).toContain("see href=&quot;/x&quot;");
  const links = new Set(
    [...pages.join().matchAll(/(?:href|src|action)="([^"#]+)"/g)].map(([, link]) => link),
  );
  expect(links.size).toBeGreaterThan(20);
  for (const link of links) {
    expect(link).toMatch(/^\/admin\/jobs\//);
    // The search form's target needs its field.
    if (link !== `${BASE}/job`) expect((await get(link.replaceAll("&amp;", "&"))).status, link).toBe(200);
  }
  expect(() => operations.console({ basePath: "admin" })).toThrow("basePath");
});

test("a read-only person sees the pages, and every change is refused", async () => {
  const { get, post } = visit({ name: "Sam", readOnly: true });
  expect((await get(`${BASE}/dead-letters`)).status).toBe(200);
  const paths = Object.keys(ACTIONS).map((name) => `/confirm/${name}`);
  for (const path of paths)
    expect((await post(`${BASE}${path}?consumer=invoices`, { reason: "Read-only" })).status, path).toBe(403);
  expect((await get(`${BASE}/confirm/pause?consumer=invoices`)).status).toBe(403);
  expect(await desk.audited("Read-only")).toEqual([]);
});

test("a redrive outlives its console and its supervisor, and a terminal stops it", async () => {
  (await desk.deadInvoices("lasting", 30)).repair();
  const first = visit(ADA);
  const answer = await first.post(`${BASE}/confirm/redrive?cause=lasting`, { reason: "Lasting", rate: "1" });
  const location = answer.headers.get("location");
  const id = location.split("/").at(-1);
  await Promise.all([first.close(), desk.supervisor.stop()]);
  const { sent } = await operations.readRedrive(id);

  await desk.system.supervisor();
  await until("it has gone on", async () => (await operations.readRedrive(id)).sent > sent);
  for (const command of ["summary", "list"])
    expect((await desk.onceward("dlq", command)).notes).toContain(`redrive ${id} is under way (Lasting)`);
  await desk.change("redrive", "stop", id);
  const report = await operations.watchRedrive(id);
  expect(report.sent).toBeLessThan(30);
  expect([report.done, await desk.invoiced("lasting")]).toEqual([report.sent, report.sent]);
  expect(await visit({ name: "Bob" }).read(location)).toContain("it was stopped by carol (a test)");
});
