import { randomUUID } from "node:crypto";
import { test } from "vitest";
import { pause } from "../../services/runtime/timing.ts";
import { reserveSlots } from "../../services/worker/protecting/rate-slots.ts";
import { Pool } from "../support/database.ts";
import { start } from "./fixture.ts";

test("a worker waits its turn for a rate limit's slot, whatever the database's lock_timeout", async (t) => {
  const system = await start(t, { handle() {} }, { driver: "postgres" });
  const pool = new Pool({ connectionString: system.database.url, options: "-c lock_timeout=10" });
  const request = { jobId: randomUUID(), eventId: randomUUID(), groupId: null, isNeeded: true };
  const reserve = () => reserveSlots(pool, "orders", 1000, [request]).catch(String);
  await reserve();
  const other = await pool.connect();
  await other.query("begin; select from onceward.consumers for update");
  const reserving = reserve();
  await pause(500);
  await other.query("commit");
  other.release();
  const waits = await reserving;
  await pool.end();
  t.expect(waits).toEqual([t.expect.any(Number)]);
});
