import { expect, onTestFinished, test } from "vitest";
import { defineApp } from "../../services/index.ts";
import { testApp } from "../../services/testing/index.ts";
import { chargeDue, charges } from "./charges.ts";

test("a charge that timed out is recorded, and not made again", async () => {
  let charged = 0;
  async function provider(_path: string, { method }: RequestInit) {
    if (method !== "PUT") return Response.json({ id: "ch_1" });
    charged += 1;
    throw new Error("Timed out.");
  }
  const app = defineApp({ name: "shop", consumers: [charges] });
  const kit = await testApp(app, { clients: { charges: provider }, secrets: { PAYMENTS_TOKEN: "test" } });
  onTestFinished(() => kit.close());
  await kit.pool.query("create table payments (order_id text, charge_id text)");

  await kit.publish(chargeDue, { orderId: "1", cents: 4200 });
  await kit.advance(120);
  expect(charged).toBe(1);
  expect((await kit.pool.query("table payments")).rows).toEqual([{ order_id: "1", charge_id: "ch_1" }]);
}, 300_000);
