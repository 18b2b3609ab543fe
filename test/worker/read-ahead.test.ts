import { describe, test } from "vitest";
import { until } from "../support/until.ts";
import { gate, ids, order, start, write } from "./fixture.ts";

const KEYS = ids(30);

/** It runs one job at a time. The first `quick` are quick, and the next waits for the gate. */
async function startQuickThenSlow(t, quick: number, { concurrency = 1, keys = KEYS } = {}) {
  const slow = gate();
  const counts = { started: 0, received: 0 };
  async function handle(data, context) {
    if (++counts.started > quick) await slow;
    await write(data, context);
  }
  const system = await start(t, { handle, concurrency });
  t.onTestFinished(slow.open);
  const sqs = await system.awsProxy();
  sqs.intercept = async (call) => {
    const answer = await call.forward();
    counts.received += JSON.parse(answer.body).Messages?.length ?? 0;
    return answer;
  };
  await system.send(
    "orders",
    keys.map((id) => order(id)),
  );
  const worker = await system.consume({ aws: sqs.aws });
  await until("the slow job has started", () => counts.started > quick);
  const givenBack = () =>
    sqs
      .callsTo("ChangeMessageVisibilityBatch")
      .flatMap(({ input }) => input.Entries.filter(({ VisibilityTimeout }) => VisibilityTimeout === 0));
  return { system, worker, slow, counts, givenBack };
}

describe.concurrent("a worker on SQS", () => {
  test("receives ahead while its jobs are quick, runs no more at once, and gives back what then waits", async (t) => {
    const { system, slow, counts, givenBack } = await startQuickThenSlow(t, 20);
    await until("the next is back in the queue", () => givenBack().length > 0);
    t.expect(counts).toEqual({ started: 21, received: 22 });
    slow.open();
    await system.drained("orders");
    t.expect((await system.effects()).sort()).toEqual(KEYS.toSorted());
    t.expect(await system.rows("select key from onceward.jobs where attempts > 0")).toEqual([]);
  });

  test("holds at most one message ahead for each slot", async (t) => {
    const { counts, givenBack } = await startQuickThenSlow(t, 300, { concurrency: 20, keys: ids(400) });
    await until("those ahead are back in the queue", () => givenBack().length > 0);
    t.expect(counts.received - 300).toBeLessThanOrEqual(2 * 20);
  });

  test("gives back what it has received ahead when it stops", async (t) => {
    const { system, worker, slow, counts, givenBack } = await startQuickThenSlow(t, 20);
    await until("it has the next", () => counts.received === 22);
    const stopping = worker.stop();
    slow.open();
    await stopping;
    t.expect([(await system.effects()).length, givenBack().length]).toEqual([21, 1]);
  });

  test("runs no more at once if it is held back while a receive is ahead", async (t) => {
    const [slow, refused] = [gate(), gate()];
    const started = [];
    async function handle(data, context) {
      if (started.push(data.id) > 20) await slow;
      await write(data, context);
    }
    const system = await start(t, { handle, concurrency: 1, timeoutSeconds: 600 });
    t.onTestFinished(slow.open);
    const sqs = await system.awsProxy();
    await system.send(
      "orders",
      ids(21).map((id) => order(id)),
    );
    // The platform refuses protection, but only once the slow job has the one slot.
    async function set() {
      await until("the slow job has started", () => started.length === 21);
      refused.open();
      return false;
    }
    await system.consume({ aws: sqs.aws, protection: { set } });
    await refused;
    await system.send("orders", order("late"));
    const isGivenBack = () => sqs.callsTo("ChangeMessageVisibilityBatch").length > 0;
    await until("the worker has dealt with it", () => started.includes("late") || isGivenBack());
    t.expect(started).not.toContain("late");
  });

  test("receives nothing ahead of a job that is slow from the start", async (t) => {
    const { system, counts } = await startQuickThenSlow(t, 0);
    await until(
      "it has reported its work",
      async () => (await system.rows("table onceward.activity")).length,
    );
    t.expect(counts.received).toBe(1);
  });
});
