import { setTimeout as sleep } from "node:timers/promises";
import type { QueryResult } from "pg";
import { z } from "zod";
import * as onceward from "../../services/index.ts";
import { type App, defineEvent } from "../../services/index.ts";

// The work that every contender does, and Onceward's consumers for it.

export const IN_FLIGHT = 100;
export const POOL_SIZE = 20;
export const SHARING = 10;
export const STAGE = "local";

export const schema = z.object({ id: z.string(), serial: z.number(), group: z.string() });
export type Order = z.infer<typeof schema>;

export const placed = defineEvent({ type: "order.placed", topic: "orders", schema });
export const stepped = defineEvent({
  type: "order.stepped",
  topic: "steps",
  schema,
  orderBy: ({ group }) => group,
});

export const TABLES = `
  create table receipts (id uuid not null, serial integer not null);
  create table peer_keys (key text primary key, state text not null, at timestamptz not null default now())`;

export type Query = (text: string, values: unknown[]) => Promise<QueryResult>;

/** The business row of each order. `written` is how a run keeps count. */
export async function writeReceipts(
  query: Query,
  orders: Order[],
  written: (count: number) => void,
): Promise<void> {
  const [only] = orders;
  await (only && orders.length === 1
    ? query("insert into receipts values ($1, $2)", [only.id, only.serial])
    : query("insert into receipts select * from unnest($1::uuid[], $2::int[])", [
        orders.map(({ id }) => id),
        orders.map(({ serial }) => serial),
      ]));
  written(orders.length);
}

const [QUICK_CALL_MS, SLOW_CALL_MS, SLOW_EVERY] = [20, 1000, 20];

export const outsideCall = ({ serial }: Order): Promise<void> =>
  sleep(serial % SLOW_EVERY === 0 ? SLOW_CALL_MS : QUICK_CALL_MS);

/** Calls a second if all slots did nothing but call. */
const CALL_LIMIT = (IN_FLIGHT * 1000 * SLOW_EVERY) / (SLOW_CALL_MS + (SLOW_EVERY - 1) * QUICK_CALL_MS);

interface BenchOptions {
  readonly usesDefaults?: boolean;
  /** The consumers to keep. */
  readonly only?: readonly string[];
  readonly library?: typeof onceward;
}

export function benchApp(
  written: (count: number) => void = () => {},
  { usesDefaults = false, only, library = onceward }: BenchOptions = {},
): App {
  const { defineApp, defineConsumer } = library;
  const shared = { events: [placed], key: ({ id }: Order): string => id };
  const handle = (order: Order, { query }: { query: Query }): Promise<void> =>
    writeReceipts(query, [order], written);
  const record = (order: Order, _result: unknown, context: { query: Query }): Promise<void> =>
    handle(order, context);
  const calling = { ...shared, perform: (order: Order) => outsideCall(order), record };
  return defineApp({
    name: "bench",
    defaults: usesDefaults ? {} : { concurrency: IN_FLIGHT, poolSize: POOL_SIZE },
    consumers: [
      defineConsumer({ ...shared, name: "handle", handle }),
      defineConsumer({
        ...shared,
        name: "batch",
        handleBatch: (orders, { query }) => writeReceipts(query, orders, written),
      }),
      defineConsumer({ ...shared, name: "handle-sharing", handle, jobsPerTransaction: SHARING }),
      defineConsumer({ ...calling, name: "perform" }),
      defineConsumer({ ...calling, name: "perform-limited", rateLimitPerSecond: 10 * CALL_LIMIT }),
      defineConsumer({ ...shared, name: "ordered", events: [stepped], ordered: true, handle }),
    ].filter(({ name }) => only?.includes(name) ?? true),
  });
}
