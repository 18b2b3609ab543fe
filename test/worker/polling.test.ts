import { DeleteQueueCommand } from "@aws-sdk/client-sqs";
import { describe, test } from "vitest";
import { provision } from "../../services/transport/sqs/provision.ts";
import { jsonAnswer, never } from "../support/proxies.ts";
import { until } from "../support/until.ts";
import { gate, ids, order, start, WORKER_DRIVERS, write } from "./fixture.ts";

async function proxied(t, consumer = {}) {
  const system = await start(t, consumer);
  const sqs = await system.awsProxy();
  return { system, sqs, consume: (more = {}) => system.consume({ aws: sqs.aws, ...more }) };
}

describe.concurrent.for(WORKER_DRIVERS)("G10: polling never stops silently, with %s", (driver) => {
  test("a long job holds task protection, and a refusal drains the worker", async (t) => {
    const gates = { first: gate(), second: gate() };
    const system = await start(t, { handle: ({ id }) => gates[id], concurrency: 1 }, { driver });
    const asked = [];
    let grants = true;
    const worker = await system.consume({
      protection: { set: async (enabled) => asked.push(enabled) && grants },
    });
    await system.send("orders", order("first"));
    await until("it is protected", () => asked.length === 1);
    gates.first.open();
    await until("it has let go", () => asked.length === 2);
    grants = false;
    await system.send("orders", order("second"));
    await until("it was refused", () => asked.length === 3);
    await system.send("orders", order("third"));
    gates.second.open();
    await until("only the third is left", async () => (await system.queued("orders")) <= 1);
    await worker.stop();
    t.expect([asked, await system.job("orders", "third")]).toEqual([[true, false, true], undefined]);
  });
});

describe.concurrent("G10 on SQS", () => {
  test("a receive that never answers is given up, and polling goes on", async (t) => {
    const { system, sqs, consume } = await proxied(t);
    sqs.intercept = () => (sqs.calls.length === 1 ? never() : undefined);
    await consume();
    await system.send("orders", order("a"));
    await system.drained("orders");
    t.expect(await system.effects()).toEqual(["a"]);
  });

  test.for(["an error of no known type", "a missing queue"])(
    "%s is retried with backoff, and logged once",
    async (fault, t) => {
      const { system, sqs, consume } = await proxied(t);
      const times = [];
      const QueueUrl = system.aws.queueUrl(system.plan("orders").queue);
      if (fault === "a missing queue") await system.aws.sqs.send(new DeleteQueueCommand({ QueueUrl }));
      sqs.intercept = () =>
        times.push(performance.now()) &&
        (fault === "a missing queue" ? undefined : { status: 418, body: "<?" });
      const worker = await consume();
      await until("it has tried five times", () => times.length >= 5);
      t.expect(times[4] - times[3]).toBeGreaterThan(600);
      t.expect(worker.health()).toMatchObject({
        live: true,
        ready: false,
        reason: t.expect.stringMatching(/receiving from SQS fails/),
      });
      t.expect(system.logs.filter(({ level }) => level >= 40)).toHaveLength(1);
      sqs.intercept = undefined;
      await provision(system.topology, system.aws);
      await system.send("orders", order("a"));
      await system.jobIs("orders", "a", "done");
      t.expect(worker.health().ready).toBe(true);
    },
  );

  test("it receives at most one batch more than there is room for, and waits for no batch's slowest message", async (t) => {
    const slow = gate();
    let [calls, running, peak] = [0, 0, 0];
    const perform = async () => {
      peak = Math.max(peak, ++running);
      if (++calls <= 3) await slow;
      running -= 1;
    };
    const { system, sqs, consume } = await proxied(t, { perform, concurrency: 4 });
    await system.send(
      "orders",
      ids(30).map((id) => order(id)),
    );
    let [received, mostAhead] = [0, 0];
    sqs.intercept = async (call) => {
      const answer = await call.forward();
      received += JSON.parse(answer.body).Messages?.length ?? 0;
      mostAhead = Math.max(mostAhead, received - (calls - running));
      return answer;
    };
    await consume();
    await until("all but the slow ones are done", async () => (await system.effects()).length === 27);
    const sizes = sqs.callsTo("ReceiveMessage").map(({ input }) => input.MaxNumberOfMessages);
    t.expect([peak, sizes[0], sizes[1]]).toEqual([4, 4, 1]);
    t.expect(mostAhead).toBeLessThanOrEqual(8);
    slow.open();
  });

  test("polls overlap under load, and deletes go in batches", async (t) => {
    const { system, sqs, consume } = await proxied(t, { concurrency: 50, handleBatch: () => {} });
    let [open, peak] = [0, 0];
    sqs.intercept = async (call) => {
      if (call.action !== "ReceiveMessage") return undefined;
      peak = Math.max(peak, ++open);
      return call.forward().finally(() => open--);
    };
    await system.send(
      "orders",
      ids(200).map((id) => order(id)),
    );
    await consume();
    await system.drained("orders");
    t.expect(peak).toBeGreaterThan(1);
    t.expect(sqs.callsTo("DeleteMessageBatch").length).toBeLessThanOrEqual(30);
  });

  test("a job that lasts ten visibility periods is not delivered to a second worker", async (t) => {
    const done = gate();
    const { system, sqs, consume } = await proxied(t, {
      handle: () => done,
      visibilitySeconds: 2,
      timeoutSeconds: 100,
    });
    let [deliveries, firstAt] = [0, 0];
    sqs.intercept = async (call) => {
      const answer = await call.forward();
      if (answer.body.includes("ReceiptHandle") && deliveries++ === 0) firstAt = Date.now();
      return answer;
    };
    await Promise.all([consume(), consume()]);
    await system.send("orders", order("a"));
    await until("ten periods have passed", () => firstAt && Date.now() - firstAt > 20_000, 60_000);
    done.open();
    await system.drained("orders");
    t.expect(deliveries).toBe(1);
  });

  test.for([
    ["delete", () => {}, "DeleteMessageBatch"],
    ["backoff", () => Promise.reject("no"), "ChangeMessageVisibilityBatch"],
  ])("after a slow heartbeat, the %s is the last call on the receipt", async ([, end, lastCall], t) => {
    const [beating, mayLand] = [gate(), gate()];
    const { system, sqs, consume } = await proxied(t, {
      handle: () => beating.then(end),
      visibilitySeconds: 4,
      retryWaitSeconds: [100],
    });
    const landed = [];
    sqs.intercept = async (call) => {
      if (call.action === "ReceiveMessage") return undefined;
      const isHeartbeat = call.input.Entries[0].VisibilityTimeout === 4;
      if (isHeartbeat) {
        beating.open();
        await mayLand;
      }
      landed.push(isHeartbeat ? "heartbeat" : call.action);
      return call.forward();
    };
    await consume();
    await system.send("orders", order("a"));
    await until("the job has ended", () => system.logs.some(({ msg }) => msg === "job"));
    const polls = sqs.callsTo("ReceiveMessage").length;
    await until("a poll has come and gone", () => sqs.callsTo("ReceiveMessage").length > polls);
    mayLand.open();
    await until("both have landed", () => landed.length === 2);
    t.expect(landed).toEqual(["heartbeat", lastCall]);
  });

  test("entries that fail under HTTP 200 are retried if they can be, with no second effect", async (t) => {
    const { system, sqs, consume } = await proxied(t, {
      handleBatch: (events, context) =>
        context.query("insert into effects (id) select to_json(unnest($1::text[]))", [
          events.map(({ id }) => id),
        ]),
    });
    sqs.intercept = async (call) => {
      if (call.action !== "DeleteMessageBatch" || sqs.callsTo(call.action).length > 1) return undefined;
      const { Entries } = call.input;
      const passed = JSON.parse((await call.forward({ ...call.input, Entries: Entries.slice(3) })).body);
      const Failed = Entries.slice(0, 3).map(({ Id }, at) => ({ Id, Code: "Oops", SenderFault: at === 0 }));
      return jsonAnswer({ ...passed, Failed });
    };
    await system.send(
      "orders",
      ids(10).map((id) => order(id)),
    );
    await consume();
    await system.drained("orders");
    t.expect(
      sqs
        .callsTo("DeleteMessageBatch")
        .map(({ input }) => input.Entries.length)
        .reduce((a, b) => a + b),
    ).toBe(13);
    t.expect(system.logs.filter(({ outcome }) => outcome === "duplicate")).toHaveLength(1);
    t.expect((await system.effects()).sort()).toEqual(ids(10));
  });
});

describe.concurrent.for(WORKER_DRIVERS)("G9: stopping is clean, with %s", (driver) => {
  test("started work finishes and is deleted, and work that waits for a connection is released", async (t) => {
    const mayFinish = gate();
    let started = 0;
    const handle = (data, context) => ++started && mayFinish.then(() => write(data, context));
    const system = await start(
      t,
      {
        handle,
        poolSize: 3,
        drainSeconds: 30,
        visibilitySeconds: 600,
      },
      { driver },
    );
    await system.send(
      "orders",
      ids(5).map((id) => order(id)),
    );
    const worker = await system.consume();
    await until("two have started", () => started === 2);
    const stopping = worker.stop();
    mayFinish.open();
    await stopping;
    t.expect([started, (await system.effects()).length, await system.queued("orders")]).toEqual([2, 2, 3]);
    await system.consume();
    await system.drained("orders");
  });

  test("work that outlasts the drain is aborted, rolled back and released, and spends no attempt", async (t) => {
    let signal;
    const handle = async (data, context) => {
      await write(data, context);
      if (signal) return;
      signal = context.signal;
      await never();
    };
    const system = await start(t, { handle, attempts: 1, visibilitySeconds: 600 }, { driver });
    const worker = await system.consume();
    await system.send("orders", order("a"));
    await until("it has started", () => signal);
    await worker.stop();
    t.expect([signal.aborted, await system.effects()]).toEqual([true, []]);
    await system.consume();
    t.expect((await system.jobIs("orders", "a", "done")).attempts).toBe(0);
  });
});

describe.concurrent("G9 on SQS", () => {
  test("a long poll is left to finish, what it returns is released, and no handler starts", async (t) => {
    const { system, sqs, consume } = await proxied(t, { visibilitySeconds: 600 });
    const mayPoll = gate();
    sqs.intercept = (call) => mayPoll.then(() => call.forward());
    const worker = await consume();
    await until("it is polling", () => sqs.calls.length);
    const stopping = worker.stop();
    await system.send("orders", order("a"));
    mayPoll.open();
    await stopping;
    t.expect(sqs.calls.map(({ action, input }) => [action, input.Entries?.[0].VisibilityTimeout])).toEqual([
      ["ReceiveMessage", undefined],
      ["ChangeMessageVisibilityBatch", 0],
    ]);
    t.expect(await system.job("orders", "a")).toBeUndefined();
  });
});
