import { afterAll, beforeEach, expect, test } from "vitest";
import { z } from "zod";
import { jobIdOf } from "../../services/app/identity.ts";
import { defineEmailConsumer, emailEventsConsumer } from "../../services/email/index.ts";
import { connectSes } from "../../services/email/ses.ts";
import {
  defineApp,
  defineEvent,
  NeverRetry,
  NotPerformed,
  RetryLater,
  Unavailable,
} from "../../services/index.ts";
import { tryPort } from "../../services/local/ports.ts";
import { startSystem } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { startSes } from "./providers.ts";

const asked = defineEvent({
  type: "note.asked",
  topic: "notes",
  schema: z.object({ id: z.string(), to: z.string() }),
});
const results = new Map<string, unknown>();
const notes = defineEmailConsumer({
  name: "notes",
  events: [asked],
  key: (note) => note.id,
  compose({ id, to }) {
    if (id === "broken") throw new TypeError("No template");
    return {
      to,
      subject: "Grüße\r\nBcc: eve@example.com <b>",
      text: "<i>Hi</i>",
      html: "<script>1</script>",
    };
  },
  record: ({ id }, result) => results.set(id, result),
  timeoutSeconds: 2,
  settleSeconds: 0,
  reconcileWindowSeconds: 3,
  retryWaitSeconds: [0],
  rateLimitPerSecond: 1000,
});

const system = await startSystem(defineApp({ name: "post", consumers: [notes, emailEventsConsumer] }));
const ses = await startSes(system);
await Promise.all([
  system.worker("notes", { environment: ses.environment }),
  system.worker("email-events"),
  system.supervisor(),
]);
afterAll(() => system.close().then(ses.close));
beforeEach(() => ses.faults.set());

const ask = (id: string, to = `${id}@example.com`) => system.publish(asked, { id, to });
const done = (id: string) => system.jobIs("notes", id, "done");
const kindsOf = async (id: string) => (await system.history("notes", id)).map(({ kind }) => kind);
const send = (environment = {}) =>
  connectSes({ ...ses.environment, ...environment }).send(
    { to: "direct@example.com", subject: "Hi", text: "Hi" },
    "job",
    AbortSignal.timeout(20_000),
  );

test("sends one tagged email, whose subject stays one line and whose text stays text in the inbox", async () => {
  await ask("plain", " plain@Bücher.example ");
  await done("plain");
  const emails = ses.sentTo("plain@xn--bcher-kva.example");
  expect(emails).toMatchObject([
    { subject: "Grüße Bcc: eve@example.com <b>", tags: { "onceward-job": jobIdOf("notes", "plain") } },
  ]);
  const { messageId } = emails[0];
  expect(results.get("plain")).toEqual({ state: "sent", messageId });
  const page = await (await fetch(`${ses.endpoint}/?id=${messageId}`)).text();
  expect(page).toContain("&lt;i&gt;Hi&lt;/i&gt;");
  expect(page).not.toMatch(/<(b|i|script)>/);
  const framed = await fetch(`${ses.endpoint}/emails/${messageId}`);
  expect(framed.headers.get("content-security-policy")).toMatch(/^sandbox; default-src 'none'/);
});

test("a Send event settles a lost answer; without one the email is sent again, and that is recorded", async () => {
  ses.faults.set(
    { mode: "send-then-hang", match: "proven", times: 1 },
    { mode: "send-then-hang", match: "silent", times: 1 },
    { mode: "lose-events", match: "silent", times: 1 },
  );
  await Promise.all([ask("proven"), ask("silent")]);
  await Promise.all([done("proven"), done("silent")]);
  expect(ses.sentTo("proven@example.com")).toMatchObject([{ messageId: results.get("proven").messageId }]);
  expect(await kindsOf("proven")).toEqual(["unknown", "reconciled"]);
  expect(ses.sentTo("silent@example.com")).toHaveLength(2);
  expect(await kindsOf("silent")).toEqual(["unknown", "possible_duplicate"]);
});

test.each(["bounce", "complaint"])(
  "after a %s the address is not mailed again, in any case",
  async (reason) => {
    await ask(reason);
    const suppressed = "select from onceward.suppressed_addresses where reason = $1";
    await until("it is suppressed", async () => (await system.rows(suppressed, [reason])).length);
    await ask(`${reason}-again`, `${reason.toUpperCase()}@example.com`);
    await done(`${reason}-again`);
    expect(results.get(`${reason}-again`)).toEqual({ state: "suppressed", reason });
    expect(ses.requests.filter((to) => to.toLowerCase().startsWith(reason))).toHaveLength(1);
  },
);

test("a full mailbox suppresses nothing until the same email bounces for good", async () => {
  const bounce = async (bounceType: string) => {
    const bouncedRecipients = [{ emailAddress: "Full <full@example.com>" }];
    const details = { bounceType, feedbackId: bounceType, bouncedRecipients };
    await ses.publish({ eventType: "Bounce", mail: { messageId: "untagged" }, bounce: details });
    await system.jobIs("email-events", `untagged:Bounce:${bounceType}`, "done");
    return system.rows("select reason from onceward.suppressed_addresses where address = 'full@example.com'");
  };
  expect(await bounce("Transient")).toEqual([]);
  expect(await bounce("Permanent")).toEqual([{ reason: "bounce" }]);
});

test("an email that cannot be composed or addressed fails plainly, and is never unknown", async () => {
  await Promise.all([ask("broken"), ask("nowhere", "not an address")]);
  expect(await system.jobIs("notes", "broken", "exhausted")).toMatchObject({ attempts: 3, unknown_at: null });
  expect(await system.jobIs("notes", "nowhere", "exhausted")).toMatchObject({
    attempts: 1,
    reason: expect.stringContaining("must be one address"),
  });
});

test("a paused account pauses email, and spends no attempt", async () => {
  ses.faults.set({ mode: "paused" });
  const ids = ["p1", "p2", "p3", "p4", "p5", "p6"];
  await Promise.all(ids.map((id) => ask(id)));
  await until("the breaker opens", () => system.logs.some(({ msg }) => msg === "breaker open"));
  ses.faults.set();
  for (const id of ids) {
    expect(await done(id)).toMatchObject({ attempts: 0 });
    expect(ses.sentTo(`${id}@example.com`)).toHaveLength(1);
  }
});

test.each([
  ["throttle", RetryLater],
  ["daily-quota", Unavailable],
  ["paused", Unavailable],
  ["unverified-sender", Unavailable],
  ["unverified-recipient", NotPerformed],
  ["reject", NotPerformed],
  ["bad-address", NeverRetry],
] as const)("tells apart: %s", async (mode, kind) => {
  ses.faults.set({ mode });
  await expect(send()).rejects.toBeInstanceOf(kind);
});

test("a 5xx proves nothing and is not retried by the SDK; a refused connection is an outage", async () => {
  ses.faults.set({ mode: "outage" });
  const before = ses.requestsFor("direct@example.com");
  await expect(send()).rejects.toMatchObject({ name: "ServiceUnavailable" });
  expect(ses.requestsFor("direct@example.com")).toBe(before + 1);
  const closed = `http://127.0.0.1:${await tryPort()}`;
  await expect(send({ AWS_ENDPOINT_URL_SES: closed })).rejects.toBeInstanceOf(Unavailable);
});

test("the probe fails while the daily quota is used up, as switched over HTTP", async () => {
  const probe = () => connectSes(ses.environment).probe(AbortSignal.timeout(20_000));
  const put = (body: string) => fetch(`${ses.endpoint}/faults`, { method: "PUT", body });
  expect((await put('{"mode":"daily"}')).status).toBe(400);
  await put('{"mode":"daily-quota"}');
  await expect(probe()).rejects.toThrow(/daily quota/);
  await fetch(`${ses.endpoint}/faults`, { method: "DELETE" });
  await expect(probe()).resolves.toBeUndefined();
});

test("a missing sender stops the worker's start, by name", () => {
  expect(() => connectSes({})).toThrow("ONCEWARD_EMAIL_FROM is not set");
});
