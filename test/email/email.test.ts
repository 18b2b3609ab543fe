import libmime from "libmime";
import { afterAll, beforeEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { wasCutOffBeforeCall } from "../../services/app/before-call.ts";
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
import { localAws } from "../../services/local/emulator.ts";
import { tryPort } from "../../services/local/ports.ts";
import { connectAws } from "../../services/transport/sqs/aws.ts";
import { queueDepth } from "../../services/transport/sqs/calls/queue-depth.ts";
import { startSystem } from "../support/harness.ts";
import { until } from "../support/until.ts";
import { startForgetfulProxy } from "./forgetful-proxy.ts";
import { startSes } from "./providers.ts";

const asked = defineEvent({
  type: "note.asked",
  topic: "notes",
  schema: z.object({ id: z.string(), to: z.string() }),
});
const results = new Map<string, unknown>();
const slowCompose = Promise.withResolvers<void>();
let cutsLeft = 1;
const notes = defineEmailConsumer({
  name: "notes",
  events: [asked],
  key: (note) => note.id,
  senders: ["Billing@example.com"],
  async compose({ id, to }, { attempt, query }) {
    if (id === "cut off" && cutsLeft-- > 0) await query("select pg_terminate_backend(pg_backend_pid())");
    if (id === "slow" && attempt === 1) await slowCompose.promise;
    if (id === "broken") throw new TypeError("No template");
    if (id === "unwanted") return { dontSend: "unsubscribed" };
    return {
      to,
      from: id.startsWith("from ") ? id.slice("from ".length) : undefined,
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
/** Without SES's reports, which arrive in their own time. */
const kindsOf = async (id: string) =>
  (await system.history("notes", id)).map(({ kind }) => kind).filter((kind) => kind !== "email_reported");
const send = (environment = {}, to = "direct@example.com") =>
  connectSes({ ...ses.environment, ...environment }).send(
    { to, subject: "Hi", text: "Hi" },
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

test("a connection that is lost under compose spends no attempt, though the database is back at once", async () => {
  await ask("cut off", "cut@example.com");
  expect(await done("cut off")).toMatchObject({ attempts: 0 });
  expect(cutsLeft).toBe(-1);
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
  ["suspended", Unavailable],
  ["sending-disabled", Unavailable],
  ["expired-token", Unavailable],
  ["unverified-sender", Unavailable],
  ["unverified-recipient", NotPerformed],
  ["reject", NotPerformed],
  ["bad-address", NeverRetry],
] as const)("tells apart: %s", async (mode, kind) => {
  ses.faults.set({ mode });
  await expect(send()).rejects.toBeInstanceOf(kind);
});

test("a recipient's address cannot pass for a word about the account", async () => {
  ses.faults.set({ mode: "unverified-recipient" });
  await expect(send({}, "sending.paused@example.com")).rejects.toBeInstanceOf(NotPerformed);
});

test.each([
  ["Acme, Inc. <t@example.com>", '"Acme, Inc." <t@example.com>'],
  ['Acme: "Best" \\ Co <t@example.com>', '"Acme: \\"Best\\" \\\\ Co" <t@example.com>'],
  ["t@example.com <t@example.com>", '"t@example.com" <t@example.com>'],
  ["Théâtre <t@example.com>", "=?UTF-8?B?VGjDqcOidHJl?= <t@example.com>"],
  ['"Théâtre" <t@bücher.example>', "=?UTF-8?B?VGjDqcOidHJl?= <t@xn--bcher-kva.example>"],
  ["Box\r\nOffice <t@example.com>\n", "Box Office <t@example.com>"],
  ...[
    "T@Example.com",
    "Box Office <t@Example.com>",
    '"Acme, Inc." <t@example.com>',
    "=?UTF-8?Q?Th=C3=A9=C3=A2tre_S.A.?= <t@example.com>",
  ].map((valid) => [valid, valid]),
])("the sender %j is sent as %s", async (from, source) => {
  await send({ ONCEWARD_EMAIL_FROM: from });
  expect(ses.emails.at(-1).from).toBe(source);
});

test("compose may decide not to send, which is the job's outcome", async () => {
  await ask("unwanted");
  expect((await done("unwanted")).outcome).toEqual({ text: "not sent: unsubscribed", good: true });
  expect([ses.requestsFor("unwanted@example.com"), results.has("unwanted")]).toEqual([0, false]);
});

test("an email is sent from a declared sender, spelt as declared, and from no other", async () => {
  const [declared, other] = ["from Acme, Inc. <billing@example.com>", "from ceo@example.com"];
  await Promise.all([ask(declared, "billed@example.com"), ask(other, "spoofed@example.com")]);
  await done(declared);
  expect(ses.sentTo("billed@example.com")).toMatchObject([{ from: '"Acme, Inc." <Billing@example.com>' }]);
  expect((await system.jobIs("notes", other, "exhausted")).reason).toContain("senders: Billing@example.com");
  expect(ses.requestsFor("spoofed@example.com")).toBe(0);
});

test("a long name is encoded in words of at most 75 characters, and the inbox shows it whole", async () => {
  const name = "国立劇場🎭".repeat(12);
  await send({ ONCEWARD_EMAIL_FROM: `${name} <t@example.com>` });
  const { from } = ses.emails.at(-1);
  expect(from.split(" ").filter((word) => word.length > 75)).toEqual([]);
  expect(libmime.decodeWords(from)).toBe(`${name} <t@example.com>`);
  expect(await (await fetch(ses.endpoint)).text()).toContain(name);
});

test("an email does not leave on a socket that SES dropped while the process was frozen", async () => {
  const proxy = await startForgetfulProxy(ses.endpoint);
  const mailer = connectSes({ ...ses.environment, AWS_ENDPOINT_URL_SES: proxy.endpoint });
  const email = { to: "thawed@example.com", subject: "Hi", text: "Hi" };
  await mailer.send(email, "before", AbortSignal.timeout(20_000));
  proxy.forget();
  await mailer.send(email, "after", AbortSignal.timeout(20_000));
  expect(ses.sentTo(email.to)).toHaveLength(2);
});

test("an SQS client keeps its socket while busy, and takes a new one after a freeze", async ({
  onTestFinished,
}) => {
  const proxy = await startForgetfulProxy(system.environment.AWS_ENDPOINT_URL);
  const aws = connectAws(localAws(proxy.endpoint));
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => {
    vi.useRealTimers();
    aws.close();
  });
  // Undici frees a socket in the next iteration of the event loop.
  const call = () => queueDepth(aws, system.plan("notes").queue).then(() => new Promise(setImmediate));
  await call();
  await call();
  expect(proxy.connections()).toBe(1);
  // In a freeze the time moves on, and no timer fires.
  proxy.forget();
  vi.setSystemTime(Date.now() + 60_000);
  await call();
  expect(proxy.connections()).toBe(2);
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

test("an attempt that is cut off before its send is no unknown outcome, and sends nothing later", async () => {
  await ask("slow");
  await until("the first attempt has ended", async () => (await kindsOf("slow")).length > 0);
  slowCompose.resolve();
  await done("slow");
  expect(await kindsOf("slow")).toEqual(["failed"]);
  expect(ses.requestsFor("slow@example.com")).toBe(1);
});

test("nor is one that is cut off while its attachments are encoded", async () => {
  const attempt = new AbortController();
  const attachments = [{ filename: "ticket.txt", content: "Row F" }];
  const email = { to: "encoding@example.com", subject: "Hi", text: "Hi", attachments };
  const sending = connectSes(ses.environment).send(email, "job", attempt.signal);
  attempt.abort();
  expect(wasCutOffBeforeCall(attempt.signal)).toBe(true);
  await expect(sending).rejects.toThrow();
  expect(ses.requestsFor(email.to)).toBe(0);
});

test("an email whose address cannot be checked soon waits, and spends no attempt", async (t) => {
  const patient = await startSystem(
    defineApp({ name: "post", consumers: [{ ...notes, timeoutSeconds: 20 }, emailEventsConsumer] }),
  );
  t.onTestFinished(patient.close);
  await Promise.all([patient.worker("notes", { environment: ses.environment }), patient.supervisor()]);
  await inTransaction(
    patient.pool,
    async ({ connection }) => {
      await connection.query("lock table onceward.suppressed_addresses");
      await patient.publish(asked, { id: "busy", to: "busy@example.com" });
      await patient.jobIs("notes", "busy", "waiting");
    },
    60_000,
  );
  expect(await patient.jobIs("notes", "busy", "done")).toMatchObject({ attempts: 0 });
  expect(ses.requestsFor("busy@example.com")).toBe(1);
});
