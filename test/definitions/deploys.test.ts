import { randomUUID } from "node:crypto";
import * as fc from "fast-check";
import { pino } from "pino";
import { expect, inject, onTestFinished, test } from "vitest";
import { z } from "zod";
import { inTransaction, runScript } from "../../db/connection.ts";
import { wakeBody } from "../../services/app/envelope.ts";
import { hasTopic, planApp } from "../../services/app/topology.ts";
import { replayLost } from "../../services/deliveries/replay.ts";
import { takeDue } from "../../services/deliveries/wakes.ts";
import { settleRemovedTopics } from "../../services/events/removed-topics.ts";
import { publishAllDue } from "../../services/events/time-duties.ts";
import { defineApp, defineConsumer, defineEvent, migrate } from "../../services/index.ts";
import { strandedWork } from "../../services/on-call/operations/stranded.ts";
import { look } from "../../services/transport/sqs/supervisor/relay/looks.ts";
import {
  knownTo,
  markSent,
  sendableEvents,
  waitingTopics,
} from "../../services/transport/sqs/supervisor/relay/outbox.ts";
import { StopSignals } from "../../services/worker/protecting/stop-signals.ts";
import { Runtime } from "../../services/worker/runtime.ts";
import { receivedTimes } from "../jobs/fixture.ts";
import { createDatabase } from "../support/database.ts";

// The two latest definitions are both at work. Each step is done by either, as a publisher, a
// supervisor or a worker. The queues here keep no order, and may deliver a message again at any time.

const variant = fc.record({
  prefix: fc.constantFrom("", "shop:", "v3/"),
  groupBy: fc.constantFrom("customer", "shelf"),
  topic: fc.constantFrom("orders", "sales"),
  hasCharges: fc.constantFrom(true, true, false),
});
const step = fc.record({
  kind: fc.constantFrom(
    ...["deploy", "publish", "publish", "timer", "batch", "supervise", "supervise"],
    ...Array(8).fill("work"),
  ),
  next: variant,
  isByOlder: fc.boolean(),
  pick: fc.nat(1000),
  fails: fc.constantFrom(false, false, true),
  isCopied: fc.boolean(),
});

/** A failed job waits until a supervisor's next step, so that a deploy may come between. */
const END_WAITS = `
  update onceward.open_jobs set until = now() where state = 'waiting';
  update peek.parked set due_at = now() where waits_for = 'time' and wake_id is null`;

const log = pino({ level: "silent" });

/** One run's definitions and queues, and what their handlers did. Its names begin with `run`. */
function createWorld(pool, run: string) {
  const world = {
    isFailing: false,
    /** Each is "<consumer> <order>". */
    effects: [] as string[],
    /** Those that there must be in the end. */
    owed: new Set<string>(),
    batches: new Map<string, string[]>(),
    unfinishedAtEnd: [] as string[],
    messages: [] as { consumer: string; body: string; receives: number }[],
    live: [] as ReturnType<typeof define>[],
  };
  const failIfTold = () => (world.isFailing ? Promise.reject(new Error("told to")) : Promise.resolve());

  function define({ prefix, groupBy, topic, hasCharges }) {
    const schema = z.object({ id: z.string(), customer: z.string(), shelf: z.string() });
    const placed = defineEvent({ type: "placed", topic, schema, orderBy: (order) => order[groupBy] });
    const ended = defineEvent({ type: "ended", topic: "batches", schema: z.object({ id: z.string() }) });
    const shared = { events: [placed], key: ({ id }) => prefix + id };
    const ledger = defineConsumer({
      ...shared,
      name: "ledger",
      ordered: true,
      handle: ({ id }) => failIfTold().then(() => world.effects.push(`ledger ${id}`)),
    });
    const charges = defineConsumer({
      ...shared,
      name: "charges",
      perform: ({ id }) => world.effects.push(`charges ${id}`),
      record: failIfTold,
    });
    const reports = defineConsumer({
      ...shared,
      name: "reports",
      events: [ended],
      handle({ id }) {
        world.effects.push(`reports ${id}`);
        world.unfinishedAtEnd.push(...world.batches.get(id).filter((work) => !world.effects.includes(work)));
      },
    });
    const consumers = [ledger, reports, ...(hasCharges ? [charges] : [])];
    const app = defineApp({ name: "shop", consumers, defaults: { retryWaitSeconds: [600], attempts: 50 } });
    return { app, placed, ended, hasCharges, topology: planApp(app, "local") };
  }

  let count = 0;
  const newOrder = (pick) => ({
    id: `${run}-${++count}`,
    customer: `${run}-customer-${pick % 2}`,
    shelf: `${run}-shelf-${pick % 3}`,
  });
  const owe = (consumers, orders) => {
    const work = orders.flatMap(({ id }) => consumers.map((consumer) => `${consumer} ${id}`));
    for (const one of work) world.owed.add(one);
    return work;
  };
  const takers = ({ hasCharges }) => (hasCharges ? ["ledger", "charges"] : ["ledger"]);
  const isLive = (consumer) => consumer !== "charges" || world.live.some(({ hasCharges }) => hasCharges);

  const steps = {
    deploy(_, { next }) {
      world.live = [...world.live.slice(-1), define(next)];
      // A removed consumer's queue goes with it.
      world.messages = world.messages.filter(({ consumer }) => isLive(consumer));
    },
    async publish(by, { pick }) {
      const order = newOrder(pick);
      owe(takers(by), [order]);
      await inTransaction(pool, (tx) => by.app.publish(tx, by.placed, order));
    },
    async timer(by, { pick }) {
      const order = newOrder(pick);
      owe(["ledger"], [order]);
      await inTransaction(pool, (tx) => by.app.publish(tx, by.placed, order, { afterSeconds: 0 }));
    },
    async batch(by, { pick }) {
      const [last, ...orders] = [0, 1, 2].map((at) => newOrder(pick + at));
      owe(["reports"], [last]);
      world.batches.set(last.id, owe(takers(by), orders));
      const whenFinished = { event: by.ended, data: { id: last.id } };
      await inTransaction(pool, (tx) => by.app.publishAll(tx, by.placed, orders, { whenFinished }));
    },
    async supervise({ topology }) {
      await pool.query(END_WAITS);
      await publishAllDue(pool, topology);
      await inTransaction(pool, (tx) => settleRemovedTopics(tx, topology));
      for (const topic of await waitingTopics(pool)) {
        if (!hasTopic(topology, topic)) continue;
        const wanted = { topic, afterGroup: "", known: knownTo(topology), limit: 100, bytes: 1e6 };
        const events = await look(pool, sendableEvents(wanted));
        for (const event of events) {
          const { type, body } = event;
          for (const consumer of type === "ended" ? ["reports"] : ["ledger", "charges"].filter(isLive))
            world.messages.push({ consumer, body, receives: 0 });
          await runScript(pool, markSent([event], []));
        }
      }
      for (const { name: consumer } of topology.consumers) {
        for (const { id } of await inTransaction(pool, (db) => takeDue(db, consumer, 100)))
          world.messages.push({ consumer, body: wakeBody(id), receives: 0 });
      }
    },
    async work({ app }, { pick, fails, isCopied }) {
      const mine = world.messages.filter(({ consumer }) =>
        app.consumers.some(({ name }) => name === consumer),
      );
      const queued = mine[pick % mine.length];
      if (!queued) return;
      const { consumer, body } = queued;
      if (isCopied) world.messages.push({ consumer, body, receives: 0 });
      world.isFailing = fails;
      const stop = new StopSignals();
      const runtime = new Runtime({ app, stage: "local", consumer, pool, log }, stop.aborted, {
        canStopReceiving: true,
      });
      await runtime.sync();
      const handover = receivedTimes(++queued.receives);
      const message = { id: randomUUID(), body, attributes: {}, enqueuedAt: new Date(0), handover };
      function end({ action }) {
        if (action === "delete") world.messages = world.messages.filter((other) => other !== queued);
      }
      await runtime
        .processor(stop, { parksFollowers: true })
        .process([{ message, isLost: () => false, end }]);
      stop.abort();
    },
  };
  return { world, steps };
}

test("random deploys cause no second effect, lost order, stranded event or early end of a batch", async () => {
  const { pool, drop } = await createDatabase(inject("migratedTemplate"));
  onTestFinished(drop);
  await migrate({ name: "shop" }, pool);
  let runs = 0;
  let named = 0;

  async function play(first, script) {
    const run = `run${++runs}`;
    const { world, steps } = createWorld(pool, run);
    steps.deploy(undefined, { next: first });
    for (const one of script) await steps[one.kind](world.live.at(one.isByOlder ? 0 : -1), one);

    const missing = () => [...world.owed].filter((work) => !world.effects.includes(work));
    const settleOn = (next) => [1, 2].map(() => steps.deploy(undefined, { next }));
    settleOn({ ...first, hasCharges: false });
    if (missing().some((work) => work.startsWith("charges"))) {
      expect(await strandedWork(pool, world.live[0].topology)).toMatchObject([{ subject: "charges" }]);
      named += 1;
    }

    // The consumer comes back, with an empty queue that the supervisor's repair refills.
    settleOn({ ...first, prefix: "last:", hasCharges: true });
    const [last] = world.live;
    await inTransaction(pool, replayLost);
    for (let round = 0; round < 30; round++) {
      await steps.supervise(last);
      if (world.messages.length === 0 && missing().length === 0) break;
      for (let left = world.messages.length; left > 0; left--) await steps.work(last, { pick: left - 1 });
    }

    expect(world.effects).toEqual([...new Set(world.effects)]);
    expect(missing()).toEqual([]);
    expect(world.unfinishedAtEnd).toEqual([]);
    const { rows } = await pool.query(
      `select array_agg('ledger ' || (body::json -> 'data' ->> 'id') order by id) as work
      from peek.events where starts_with(group_id, $1) group by group_id`,
      [`${run}-`],
    );
    for (const { work } of rows) expect(world.effects.filter((one) => work.includes(one))).toEqual(work);
  }

  const scripts = fc.array(step, { minLength: 40, maxLength: 50 });
  await fc.assert(fc.asyncProperty(variant, scripts, play), { seed: 22, numRuns: 6, endOnFailure: true });
  expect(named).toBeGreaterThan(0);
}, 120_000);
