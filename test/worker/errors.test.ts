import { AsyncLocalStorage } from "node:async_hooks";
import { readFileSync } from "node:fs";
import { sql } from "drizzle-orm";
import { pino } from "pino";
import { describe, expect, test } from "vitest";
import { NeverRetry, NotPerformed, RetryLater } from "../../services/index.ts";
import { showLetter, summarizeLetters } from "../../services/on-call/operations/dead-letters.ts";
import { discard } from "../../services/on-call/operations/discard.ts";
import { stackOf } from "../../services/runtime/stack.ts";
import { failureOf } from "../../services/worker/running/failure.ts";
import { live, simulated } from "../everyday/fixture.ts";
import { until } from "../support/until.ts";
import { write } from "./fixture.ts";
import { minifiedHandler } from "./minified-handler.ts";

const HERE = /^test\/worker\/errors\.test\.ts:\d+$/;

describe.concurrent.for(["linked", "inline"] as const)(
  "of a minified app whose source map is %s",
  (sourcemap) => {
    test("dead letters are grouped by file and line, and the log has frames and no message", async (t) => {
      const { source, handle } = minifiedHandler(t, sourcemap);
      const system = await live(t, "postgres", { handle, attempts: 1 });
      const lines = [];
      await system.consume({ log: pino({}, { write: (line) => lines.push(line) }) });
      for (const id of ["left-1", "left-2", "right"]) await system.place(id);
      const counts = await until("all are dead", async () => {
        const found = await summarizeLetters(system, {});
        return found.reduce((sum, { count }) => sum + count, 0) === 3 && found;
      });
      t.expect(counts.map(({ thrownFrom, count }) => [thrownFrom, count])).toEqual([
        [`${source}:4`, 2],
        [`${source}:5`, 1],
      ]);
      const { stack } = (await showLetter(system, counts[1].firstId)).history[0];
      t.expect(stack).toMatch(/^Error\n.*rates\.ts:5:\d+\)\nCaused by TypeError\n.*rates\.ts:5:/);
      t.expect(stack).not.toMatch(/No rate|ada@/);
      await until("it is logged", () => lines.some((line) => JSON.parse(line).stack === stack));
      const author = { actor: "ada", reason: "Old" };
      t.expect(await discard(system, { thrownFrom: `${source}:4` }, author)).toMatchObject({ discarded: 2 });
    });
  },
);

test.for([
  ["query", (_, { query }) => query("select from nowhere")],
  ["Drizzle", async (_, { tx }) => void (await tx.execute(sql`select from nowhere`))],
])("an SQL error through %s is thrown from the handler's line", async ([, handle]) => {
  const kit = await simulated({ handle, attempts: 1 });
  await kit.place("a");
  await kit.drain();
  const [{ thrown_from: place }] = (await kit.pool.query("table onceward.open_jobs")).rows;
  const lines = readFileSync(import.meta.filename, "utf8").split("\n");
  expect(lines[/^test\/worker\/errors\.test\.ts:(\d+)$/.exec(place)?.[1] - 1], place).toContain(
    "from nowhere",
  );
});

test("no part of a message passes for a frame", () => {
  const quoting = new Error("Upstream said:\n    at ada@example.com (/srv/secret.js:1:1)");
  const rewritten = Object.assign(new Error("first\nada@example.com"), { message: "second" });
  for (const error of [quoting, rewritten]) {
    expect(stackOf(error).text).not.toMatch(/ada@|secret/);
    expect(stackOf(error).thrownFrom).toMatch(HERE);
  }
  const hostile = Object.defineProperty(new Error(), "stack", { get: () => null.field });
  expect([stackOf("text"), stackOf(hostile)]).toEqual([undefined, undefined]);
});

test("nor does a message that was added to afterwards", () => {
  const error = new Error("Upstream said:\n    at ada@example.com (/srv/secret.js:1:1)");
  void error.stack;
  error.message = `While charging: ${error.message}`;
  expect(stackOf(error).text).not.toMatch(/ada@|secret/);
  expect(stackOf(error).thrownFrom).toMatch(HERE);
});

test.for([
  "\n",
  "\nRequest: ada@example.com",
  "\nCaused by: ada@example.com\n    at secret (/srv/secret.js:1:1)",
])("a stack keeps its own frames when a library appends %j", (appended) => {
  const error = new Error("No.");
  error.stack += appended;
  expect(stackOf(error)?.thrownFrom).toMatch(HERE);
  expect(stackOf(error).text).not.toMatch(/ada@|secret/);
});

test("the place of a bug is found in Promise.any, generated code and a folder with brackets", async () => {
  const any = await Promise.any([(async () => null.field)()]).catch((error) => error);
  expect(stackOf(any)?.thrownFrom).toMatch(HERE);
  const generated = await (async () => new Function("null.field")())().catch((error) => error);
  expect(stackOf(generated).thrownFrom).toMatch(HERE);
  const stack = "Error: No.\n    at /srv/shop (copy)/a.js:1:2\n    at run (/srv/shop (copy)/b.js:3:4)";
  expect(stackOf(Object.assign(new Error("No."), { stack }))).toEqual({
    text: stack.replace(": No.", ""),
    thrownFrom: "/srv/shop (copy)/a.js:1",
  });
});

test("causes that form a loop are each told once", () => {
  const outer = new Error("Outer");
  outer.cause = new TypeError("Inner", { cause: outer });
  const { reason, label, stack } = failureOf(outer);
  expect([reason, label]).toEqual(["Outer: Inner", "Error < TypeError"]);
  expect(stack.text.match(/Caused by/g)).toHaveLength(1);
});

test("onError gets each real failure with its own error, and its own failure changes no job", async () => {
  const [refused, lost, broken, hook] = [
    new NotPerformed("No."),
    new Error("Lost."),
    new NeverRetry("Bad."),
    new Error("Hook."),
  ];
  const scripts = { a: [new RetryLater("Wait.", { seconds: 1 }), refused, refused], b: [lost] };
  const told = [];
  const onError = async (error, job) => {
    told.push([error, job]);
    throw new Error("The tracker is down.");
  };
  const kit = await simulated(
    {
      attempts: 2,
      reconcileWindowSeconds: 0,
      perform: ({ id }) => scripts[id]?.length && Promise.reject(scripts[id].shift()),
      reconcile: () => Promise.reject(broken),
      record: () => Promise.reject(broken),
      onGiveUp: () => Promise.reject(hook),
    },
    { onError },
  );
  for (const id of ["a", "b", "c"]) {
    await kit.place(id);
    await kit.advance(10);
  }
  expect(told.map(([, { key, step, attempt, final }]) => [key, step, attempt, final])).toEqual([
    ["a", "perform", 1, false],
    ["a", "perform", 2, true],
    ["a", "onGiveUp", 3, true],
    ["b", "perform", 1, false],
    ["b", "reconcile", 2, true],
    ["c", "record", 1, true],
  ]);
  expect([refused, refused, hook, lost, broken, broken].every((error, at) => told[at][0] === error)).toBe(
    true,
  );
  expect(await kit.states("a", "b", "c")).toEqual(["exhausted", "held", "exhausted"]);
});

test("around wraps every step, and each context's log names its job", async (t) => {
  const [scope, seen] = [new AsyncLocalStorage(), []];
  const look = ({ log }) => {
    seen.push(scope.getStore());
    log.info("looking");
  };
  const consumer = { perform: (_, context) => look(context), record: (_, __, context) => look(context) };
  const system = await live(t, "postgres", consumer, { around: (job, next) => scope.run(job, next) });
  await Promise.all([system.consume(), system.place("a")]);
  await system.ended("a");
  expect(seen).toEqual(
    ["perform", "record"].map((step) => ({
      consumer: "orders",
      key: "a",
      tenant: undefined,
      step,
      attempt: 1,
    })),
  );
  expect(system.logs.filter(({ msg }) => msg === "looking")).toMatchObject(
    Array(2).fill({ consumer: "orders", key: "a" }),
  );
});

test("no mistake in around makes a failed job done, or repeats or loses a call", async () => {
  const calls = [];
  const wrappers = {
    swallows: (next) => next().catch(() => {}),
    forgets: () => {},
    hurries: (next) => void next(),
    repeats: (next) => next().then(next),
    failsAfter: (next) => next().then(() => null.field),
    failsBefore: () => null.field,
  };
  const perform = async ({ id }) => {
    calls.push(id);
    await new Promise(setImmediate);
    if (id === "swallows") throw new NotPerformed("No.");
    return id;
  };
  const record = (_, result, context) => write({ id: result }, context);
  const kit = await simulated(
    { perform, record, attempts: 1 },
    { around: ({ key }, next) => wrappers[key](next) },
  );
  for (const id of Object.keys(wrappers)) await kit.place(id);
  await kit.drain();
  expect(await kit.states(...Object.keys(wrappers))).toEqual([
    "exhausted",
    "exhausted",
    "done",
    "done",
    "done",
    "exhausted",
  ]);
  expect([calls.sort(), (await kit.effects()).sort()]).toEqual([
    ["failsAfter", "hurries", "repeats", "swallows"],
    ["failsAfter", "hurries", "repeats"],
  ]);
});

test("an around that hangs before its step costs an attempt, and makes no outcome unknown", async (t) => {
  const around = () => new Promise(() => {});
  const system = await live(t, "postgres", { perform() {}, timeoutSeconds: 1, attempts: 1 }, { around });
  await Promise.all([system.consume(), system.place("a")]);
  await system.jobIs("orders", "a", "exhausted", 15_000);
  expect(await system.kinds("a")).not.toContain("unknown");
});

test("an around that hangs after its step neither loses a result nor makes a refusal unknown", async (t) => {
  const perform = ({ id }) => (id === "refused" ? Promise.reject(new NeverRetry("No.")) : id);
  const around = (_, next) => next().finally(() => new Promise(() => {}));
  const record = (_, result, context) => write({ id: result }, context);
  const system = await live(t, "postgres", { perform, record, timeoutSeconds: 5 }, { around });
  await Promise.all([system.consume(), system.place("made"), system.place("refused")]);
  await system.jobIs("orders", "made", "done", 15_000);
  await system.jobIs("orders", "refused", "exhausted", 15_000);
  expect([...(await system.kinds("made")), ...(await system.kinds("refused"))]).not.toContain("unknown");
  expect(await system.effects()).toEqual(["made"]);
  expect(system.logs.map(({ msg }) => msg)).toContain("around failed after its step");
});
