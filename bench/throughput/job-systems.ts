import { Logger, run, runMigrations } from "graphile-worker";
import type { Pool, PoolClient } from "pg";
import { PgBoss } from "pg-boss";
import { pino } from "pino";
import { inTransaction } from "../../db/connection.ts";
import { expiredRows, prune } from "../../db/retention.ts";
import { events } from "../../db/schema.ts";
import { planApp, type TransportName } from "../../services/app/topology.ts";
import * as library from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { connectAws } from "../../services/transport/sqs/aws.ts";
import { provision } from "../../services/transport/sqs/provision.ts";
import type { Stop } from "./peers.ts";
import { IN_FLIGHT, type Order, type Query, SHARING, STAGE, schema, writeReceipts } from "./work.ts";

// The contenders of workload D. Each takes a job in the producer's transaction, and gives it one effect.

export interface Site {
  readonly pool: Pool;
  readonly endpoint: string;
  written(count: number): void;
}

export interface JobSystem {
  /** Where it keeps its tables. */
  readonly schema: string;
  enqueue(client: PoolClient, order: Order): Promise<unknown>;
  readonly stop: Stop;
  /** Deletes what its retention would delete later. */
  forget(): Promise<unknown>;
}

async function onceward(
  site: Site,
  form: "handle" | "sharing" | "batch",
  transport: TransportName = "sqs",
): Promise<JobSystem> {
  const { pool, written } = site;
  const placed = library.defineEvent({ type: "order.placed", topic: "orders", schema });
  const common = { name: "receipts", events: [placed], key: ({ id }: Order): string => id };
  const write = (orders: Order[], { query }: { query: Query }): Promise<void> =>
    writeReceipts(query, orders, written);
  const consumer =
    form === "batch"
      ? library.defineConsumer({ ...common, handleBatch: write })
      : library.defineConsumer({
          ...common,
          ...(form === "sharing" && { jobsPerTransaction: SHARING }),
          handle: (order, context) => write([order], context),
        });
  const defaults = { concurrency: IN_FLIGHT, poolSize: pool.options.max };
  const app = library.defineApp({ name: `whole-${form}`, defaults, consumers: [consumer] });
  const aws = localAws(site.endpoint);
  const clients = connectAws(aws);
  await provision(planApp(app, STAGE), clients).finally(() => clients.close());
  await library.migrate(app, pool);
  const options = { app, stage: STAGE, pool, transport, aws, log: pino({ level: "warn" }) };
  const services = [
    await library.startSupervisor(options),
    await library.startWorker({ ...options, consumer: common.name }),
  ];
  const expiredEvents = expiredRows(0).filter(({ table }) => table === events);
  return {
    schema: "onceward",
    enqueue: (client, order) => app.publish(client, placed, order),
    stop: () => Promise.all(services.map((service) => service.stop())),
    async forget() {
      for (const expired of expiredEvents)
        while ((await inTransaction(pool, (db) => prune(db, expired, 1000))) > 0);
    },
  };
}

const QUEUE = "receipts";

/** Batches that commit with their completion. NOTIFY is off, since it makes producers commit one at a time. */
async function pgBoss({ pool, written }: Site): Promise<JobSystem> {
  const boss = new PgBoss({
    connectionString: pool.options.connectionString as string,
    max: pool.options.max,
  });
  boss.on("error", (error) => console.error(error.message));
  await boss.start();
  await boss.createQueue(QUEUE);
  const settings = {
    batchSize: IN_FLIGHT,
    localConcurrency: 4,
    burstWhenBatchFull: true,
    pollingIntervalSeconds: 0.5,
    transactional: true,
  } as const;
  await boss.work(QUEUE, settings, (jobs, db) =>
    writeReceipts(
      (text, values) => db.executeSql(text, values) as never,
      jobs.map(({ data }) => schema.parse(data)),
      written,
    ),
  );
  return {
    schema: "pgboss",
    enqueue: (client, order) =>
      boss.send(QUEUE, order, { db: { executeSql: (text, values) => client.query(text, values) } }),
    stop: () => boss.stop(),
    forget: () => pool.query("delete from pgboss.job"),
  };
}

const ADD_JOB = `select from graphile_worker.add_job('${QUEUE}', $1)`;
/** A task cannot commit with its completion, so it writes a key too, in one statement. */
const WRITE_ONCE = `
  with fresh as (insert into peer_keys (key, state) values ($1, 'done') on conflict do nothing returning key)
  insert into receipts select key::uuid, $2 from fresh`;

/** With the batching that its manual gives for high throughput. */
async function graphileWorker({ pool, written }: Site): Promise<JobSystem> {
  const common = { pgPool: pool, logger: new Logger(() => () => {}), noHandleSignals: true };
  await runMigrations(common);
  const worker = {
    concurrentJobs: 24,
    localQueue: { size: 500 },
    completeJobBatchDelay: 50,
    failJobBatchDelay: 50,
  };
  const runner = await run({
    ...common,
    preset: { worker },
    taskList: {
      async [QUEUE](payload) {
        const { id, serial } = schema.parse(payload);
        await pool.query({ name: "write once", text: WRITE_ONCE, values: [id, serial] });
        written(1);
      },
    },
  });
  return {
    schema: "graphile_worker",
    enqueue: (client, order) => client.query({ name: "add job", text: ADD_JOB, values: [order] }),
    stop: () => runner.stop(),
    // It deletes a job when it completes.
    forget: async () => {},
  };
}

export const NAMES = {
  sqsHandle: "Onceward on SQS, handle",
  sqsBatch: "Onceward on SQS, handleBatch",
  batch: "Onceward on Postgres, handleBatch",
  pgBoss: "pg-boss",
  sharing: "Onceward on Postgres, ten jobs a transaction",
  handle: "Onceward on Postgres, handle",
  graphile: "graphile-worker",
} as const;

export const JOB_SYSTEMS: Record<string, (site: Site) => Promise<JobSystem>> = {
  [NAMES.sqsHandle]: (site) => onceward(site, "handle"),
  [NAMES.sqsBatch]: (site) => onceward(site, "batch"),
  [NAMES.batch]: (site) => onceward(site, "batch", "postgres"),
  [NAMES.pgBoss]: pgBoss,
  [NAMES.sharing]: (site) => onceward(site, "sharing", "postgres"),
  [NAMES.handle]: (site) => onceward(site, "handle", "postgres"),
  [NAMES.graphile]: graphileWorker,
};
