import { describe, expect, test } from "vitest";
import { z } from "zod";
import { wakeBody } from "../../services/app/envelope.ts";
import { bodyIdOf, eventIdOf, groupIdOf, idempotencyKeyOf, jobIdOf } from "../../services/app/identity.ts";
import { MOST_ATTEMPTS } from "../../services/app/settings.ts";
import { planApp } from "../../services/app/topology.ts";
import { DefinitionError, defineApp, defineConsumer, defineEvent } from "../../services/index.ts";
import { maxReceiveCount } from "../../services/transport/sqs/handover.ts";

const schema = z.object({ id: z.string() });
const placed = defineEvent({ type: "order.placed", topic: "orders", schema });
const paid = defineEvent({ type: "order.paid", topic: "payments", schema, orderBy: ({ id }) => id });
const consumer = (more) =>
  defineConsumer({ name: "receipts", events: [placed], key: ({ id }) => id, handle() {}, ...more });

function problemsOf(app) {
  try {
    defineApp({ name: "shop", consumers: [], ...app });
  } catch (error) {
    if (error instanceof DefinitionError) return error.problems;
    throw error;
  }
  return [];
}

describe("a wrong definition", () => {
  test("reports all its problems at once, each with its fix", () => {
    const wrong = consumer({ name: "Receipts", concurency: 5, attempts: 0, perform() {}, ordered: true });
    expect(problemsOf({ consumers: [wrong], stages: { production: { nobody: { maxTasks: "9" } } } })).toEqual(
      [
        'stages.production names "nobody", which is no consumer. Correct or remove it.',
        'stages.production.nobody: maxTasks is "9". Set it to a whole number from 1 to 5000.',
        'consumer "Receipts": its name is "Receipts". Use lower-case letters, digits and single hyphens, such as "order-emails".',
        'consumer "Receipts": "concurency" is not an option. Did you mean concurrency?',
        'consumer "Receipts": attempts is 0. Set it to a whole number from 1 to 993.',
        'consumer "Receipts": it has handle and perform. Give it exactly one of handle, handleBatch and perform.',
        'consumer "Receipts": it is ordered, but "order.placed" has no group. Give the event orderBy.',
      ],
    );
  });

  test.for([
    [{ consumers: [consumer(), consumer()] }, /two consumers are named/],
    [{ consumers: [consumer({ retries: 3 })] }, /Did you mean attempts\?/],
    [{ defaults: { retryLimit: 3 } }, /Did you mean attempts\?/],
    [{ consumers: [consumer({ retryDelay: 3 })] }, /Did you mean retryWaitSeconds\?/],
    [{ consumers: [undefined] }, /circular import/],
    [{ consumers: [consumer({ events: [undefined] })] }, /circular import/],
    [{ consumers: [consumer({ name: "receipts-dlq" })] }, /clash/],
    [{ consumers: [consumer({ reconcile() {} })] }, /belongs with perform/],
    [{ consumers: [consumer({ onGiveUp: "refund" })] }, /onGiveUp must be a function/],
    [{ consumers: [consumer({ whenFailed: "ask" })] }, /belongs with onGiveUp/],
    [{ consumers: [consumer({ onGiveUp() {}, whenFailed: "skip" })] }, /set whenFailed/],
    [{ consumers: [consumer({ isolation: "snapshot" })] }, /set isolation/],
    [{ consumers: [consumer({ timeoutSeconds: Number.NaN })] }, /timeoutSeconds is NaN/],
    [{ consumers: [consumer({ queue: { url: "orders" } })] }, /no queue URL/],
    [
      { consumers: [consumer({ queue: { url: "https://sqs.example/000000000000/q.fifo" } })] },
      /Set ordered: true/,
    ],
    [{ events: [placed, { ...paid, topic: "orders" }] }, /mixes events with and without orderBy/],
    [{ events: [placed, { ...placed }] }, /defined twice/],
    [{ events: [{ ...placed, schema: {} }] }, /no Standard Schema/],
    [{ consumers: [consumer({ sendsEmail: true })] }, /Add emailEventsConsumer/],
  ])("is refused: %#", ([app, problem]) => {
    expect(problemsOf(app)).toEqual([expect.stringMatching(problem)]);
  });
});

test("a stage's variables go over the consumer's own", () => {
  const app = defineApp({
    name: "shop",
    consumers: [consumer({ environment: { URL: "sandbox", MODE: "fast" } })],
    stages: { production: { receipts: { environment: { URL: "live" } } } },
  });
  expect(
    ["dev", "production"].map((stage) => planApp(app, stage).consumers[0].definition.environment),
  ).toEqual([
    { URL: "sandbox", MODE: "fast" },
    { URL: "live", MODE: "fast" },
  ]);
});

test("the topology follows from the definitions", () => {
  const ledger = consumer({ name: "ledger", events: [paid], ordered: true, attempts: 5, maxTasks: 2 });
  const app = defineApp({
    name: "shop",
    consumers: [consumer({ runOn: "lambda", lambda: { batchingWindowSeconds: 5 } }), ledger],
    defaults: { maxTasks: 3, minTasks: 0 },
    stages: { production: { ledger: { minTasks: 2 } } },
  });
  expect(planApp(app, "production")).toMatchObject({
    topics: [{ name: "shop-production-orders" }, { name: "shop-production-payments.fifo", fifo: true }],
    consumers: [
      {
        queue: { name: "shop-production-receipts", retentionSeconds: 4 * 86_400 },
        deadLetterQueue: { name: "shop-production-receipts-dlq", retentionSeconds: 14 * 86_400 },
        subscriptions: [{ filterPolicy: { type: ["order.placed"] } }],
        visibilitySeconds: 215,
        settings: { maxTasks: 3, minTasks: 0, pollSeconds: 20, retryWaitSeconds: [10, 40, 120] },
      },
      {
        queue: { name: "shop-production-ledger.fifo" },
        deadLetterQueue: { name: "shop-production-ledger-dlq.fifo" },
        settings: { maxTasks: 2, minTasks: 2 },
      },
    ],
  });
  expect(planApp(app, "production").consumers.map(({ settings }) => maxReceiveCount(settings))).toEqual([
    10, 12,
  ]);
  // The most that SQS accepts.
  expect(maxReceiveCount({ attempts: MOST_ATTEMPTS })).toBe(1000);
});

test("what tables, queues and providers remember never changes", () => {
  expect({
    job: jobIdOf("email", "b-1"),
    body: bodyIdOf("email", "{}"),
    event: eventIdOf({ source: "/shop", id: "evt_1" }),
    group: groupIdOf("Zoë"),
    idempotency: idempotencyKeyOf("shop", "production", "email", "b-1"),
    wake: wakeBody("id"),
  }).toMatchInlineSnapshot(`
    {
      "body": "092329fc-ce8e-aa88-6680-ff24da8a42e4",
      "event": "22924a7d-86ca-b0ca-9504-cf93a57414fb",
      "group": "29303f72d8c0baab0b71103664ab0093875615665bb29443e7b9681fd5481f7b",
      "idempotency": "17383dbbcc38d2e314756fc7c96cfd716a3e8f954e122ca8e8cdc7f1de17b688",
      "job": "a924fb7c-14b2-3d52-8f0d-9f50d2ed8144",
      "wake": "{"oncewardWake":"id"}",
    }
  `);
});
