import { checkConsumer } from "onceward/testing";
import { expect, test } from "vitest";
import app, { orderPlaced } from "./app.ts";

test("an order gets one invoice, through duplicates, concurrent copies and crashes", async () => {
  const report = await checkConsumer({
    app,
    consumer: "invoices",
    event: orderPlaced,
    data: (run) => ({ orderId: `order-${run}`, amountCents: 4200 }),
    countEffects: async ({ orderId }, pool) =>
      (await pool.query("select from invoices where order_id = $1", [orderId])).rows.length,
  });
  expect(report.expected).toBe(1);
}, 120_000);
