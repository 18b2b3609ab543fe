import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { test } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import { defineApp, defineConsumer, defineEvent, NotPerformed, RetryLater } from "../../services/index.ts";
import { concernsOf } from "../../services/on-call/operations/concerns.ts";
import { readStatus } from "../../services/on-call/operations/status.ts";
import { startSystem } from "../support/harness.ts";
import { startPostgresSystem } from "../support/postgres-system.ts";

// Each fault strikes a share of the calls of a consumer of its own, and all share one run. What is
// owed is counted here, apart from Onceward's tables, and the overview is judged against that.

const SEED = Number(process.env.SEED ?? 25);
const RUN_SECONDS = 90;
const JOBS_A_SECOND = 4;
const BURST = { size: 400, atSecond: 20, jobMs: 200 };

const FAULTS = {
  throttled: {
    strike: () => Promise.reject(new RetryLater("Slow down", { seconds: 4, cause: new Error("429") })),
    named: /Slow down/,
  },
  slow: { strike: () => sleep(1500), named: /at [\d.]+ s each|its own limits/ },
  hanging: { strike: () => new Promise(() => {}), named: /did not finish within 3 s/ },
  refused: { strike: () => Promise.reject(new NotPerformed("Not today")), named: /Not today/ },
};

const eventFor = (name: string, hasTenants = false) =>
  defineEvent({
    type: name,
    topic: name,
    schema: z.object({ id: z.string(), tenant: z.string() }),
    ...(hasTenants && { tenant: ({ tenant }) => tenant }),
  });

async function lanesOf(seed: number) {
  const percents = await fc.sample(fc.noBias(fc.integer({ min: 0, max: 99 })), { seed, numRuns: 20_000 });
  const percent = () => percents.pop();
  function lane(
    name: string,
    call: (tenant: string) => unknown,
    { hasTenants = false, concurrency = 2 } = {},
  ) {
    const event = eventFor(name, hasTenants);
    const counts = { published: 0, done: new Set<string>() };
    const consumer = defineConsumer({
      name,
      events: [event],
      key: ({ id }) => id,
      concurrency: hasTenants ? 10 : concurrency,
      ...(hasTenants && { perTenant: { concurrency: 1 } }),
      timeoutSeconds: 3,
      attempts: 20,
      retryWaitSeconds: [30],
      idempotent: true,
      perform: async ({ tenant }) => void (await call(tenant)),
      record: ({ id }) => void counts.done.add(id),
    } as never);
    return { name, event, consumer, counts, hasTenants, named: undefined as RegExp | undefined };
  }
  const faulty = Object.entries(FAULTS).flatMap(([kind, { strike, named }]) =>
    [false, true].map((hasTenants) => {
      const share = 60 + (percent() % 36);
      const call = (tenant: string) => (!hasTenants || tenant === "acme") && percent() < share && strike();
      return { ...lane(`${kind}-${hasTenants ? "one" : "all"}`, call, { hasTenants }), named };
    }),
  );
  const steady = lane("steady", () => sleep(percent() * 3));
  const burst = lane("burst", () => sleep(BURST.jobMs), { concurrency: 1 });
  return { faulty, steady, burst, all: [...faulty, steady, burst] };
}

test.concurrent.for([
  ["SQS", startSystem, SEED],
  ["Postgres", startPostgresSystem, SEED + 1],
] as const)(
  "on %s, work that has grown for a minute is named with its cause, and a burst that drains is not",
  async ([, start, seed], { expect, onTestFinished }) => {
    const { faulty, steady, burst, all } = await lanesOf(seed);
    const app = defineApp({ name: "faults", consumers: all.map(({ consumer }) => consumer) });
    const system = await start(app);
    onTestFinished(() => system.close());
    await system.supervisor();
    await Promise.all(all.map(({ name }) => system.worker(name)));

    async function publish({ event, counts }: typeof steady, size: number) {
      const list = Array.from({ length: size }, (_, at) => ({
        id: String(counts.published + at),
        tenant: at === 0 ? "other" : "acme",
      }));
      await inTransaction(system.pool, (tx) => app.publishAll(tx as never, event, list));
      counts.published += size;
    }

    const startedAt = performance.now();
    const views: { second: number; owed: Record<string, number>; said: Record<string, string> }[] = [];
    for (let second = 0; second <= RUN_SECONDS; second += 1) {
      // The load's pace, and no wait for anything.
      await sleep(Math.max(0, startedAt + second * 1000 - performance.now()));
      for (const one of [...faulty, steady]) await publish(one, JOBS_A_SECOND);
      if (second === BURST.atSecond) await publish(burst, BURST.size);
      if (second % 5 !== 0) continue;
      const owed = Object.fromEntries(
        all.map(({ name, counts }) => [name, counts.published - counts.done.size]),
      );
      const concerns = concernsOf(await readStatus(system));
      const about = (name: string) =>
        concerns
          .flatMap((one) => (one.consumer === name ? [one.text, one.lastError, one.advice] : []))
          .join(" ");
      views.push({ second, owed, said: Object.fromEntries(all.map(({ name }) => [name, about(name)])) });
    }

    const owedAt = (name: string, second: number) => views.find((view) => view.second === second).owed[name];
    const hasGrown = (name: string, second: number) =>
      second >= 60 &&
      [0, 20, 40].every((ago) => owedAt(name, second - ago) >= owedAt(name, second - ago - 20) + 5);
    const grown = faulty.filter(({ name }) => views.some(({ second }) => hasGrown(name, second)));
    expect(grown.length).toBeGreaterThanOrEqual(5);
    for (const { name, named, hasTenants } of grown) {
      for (const { second, said } of views.filter(({ second }) => hasGrown(name, second))) {
        expect.soft(said[name], `${name} at ${second} s`).toMatch(named);
        if (hasTenants) expect.soft(said[name], `${name} at ${second} s`).toContain("acme");
      }
    }
    expect(owedAt("burst", BURST.atSecond + 60)).toBeGreaterThan(50);
    expect(views.flatMap(({ said }) => said.burst || said.steady || [])).toEqual([]);
  },
);
