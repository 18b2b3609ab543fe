import { type ChildProcess, fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CreateQueueCommand, PurgeQueueCommand, SendMessageBatchCommand } from "@aws-sdk/client-sqs";
import pLimit from "p-limit";
import pg from "pg";
import { inTransaction } from "../../db/connection.ts";
import { jobIdOf, newEventId } from "../../services/app/identity.ts";
import { cloudEventOf } from "../../services/app/outgoing.ts";
import { DEFAULT_SETTINGS, heapFlags } from "../../services/app/settings.ts";
import { consumerNamed, planApp } from "../../services/app/topology.ts";
import type { App } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { type LocalPostgres, startPostgres } from "../../services/local/postgres.ts";
import { chunks } from "../../services/runtime/batched.ts";
import { checkDatabase } from "../../services/runtime/database-check.ts";
import { type Aws, connectAws } from "../../services/transport/sqs/aws.ts";
import { queueDepth } from "../../services/transport/sqs/calls/queue-depth.ts";
import { provision } from "../../services/transport/sqs/provision.ts";
import { until } from "../../test/support/until.ts";
import type { Measurement, Run } from "./contender.ts";
import { BARE, PEERS } from "./peers.ts";
import { libraryIn, unpackRelease } from "./release.ts";
import { benchApp, type Order, placed, STAGE, stepped, TABLES } from "./work.ts";

export type Entry = Pick<Run, "peer" | "consumer" | "usesDefaults" | "transport"> & {
  readonly isDistant?: boolean;
  readonly isRelease?: boolean;
  readonly groups?: number;
};

export const app = benchApp();
const topology = planApp(app, STAGE);

/** A longer run is fed as it goes, which costs its rate but keeps the emulator small. */
const MOST_QUEUED = 50_000;
/** After a run, so long may pass until its last poll has ended. */
const LAST_POLL_MS = 1200;

const ordersOf = (from: number, count: number, groups = 1): Order[] =>
  Array.from({ length: count }, (_, at) => ({
    id: randomUUID(),
    serial: from + at,
    group: `g${(from + at) % groups}`,
  }));

function answerOf<Answer>(child: ChildProcess): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const died = (): void => reject(new Error("A benchmark process died."));
    child
      .once("exit", died)
      .once("message", (answer) => child.off("exit", died) && resolve(answer as Answer));
  });
}

/** A durable PostgreSQL, the emulator, and a process for each contender. */
export class Rig {
  readonly endpoint: string;
  readonly aws: Aws;
  readonly postmaster: number;
  readonly releaseRoot: string;
  readonly #directory: string;
  readonly #postgres: LocalPostgres;
  readonly #processes: Map<string, ChildProcess>;
  readonly #pools: pg.Pool[] = [];
  /** By queue, when nobody polls it any more. */
  readonly #quietAt = new Map<string, number>();

  private constructor(directory: string, postgres: LocalPostgres, emulator: ChildProcess, endpoint: string) {
    this.#directory = directory;
    this.#postgres = postgres;
    this.#processes = new Map([["emulator", emulator]]);
    this.endpoint = endpoint;
    this.aws = connectAws(localAws(endpoint));
    this.postmaster = Number.parseInt(readFileSync(join(directory, "data/postmaster.pid"), "utf8"), 10);
    this.releaseRoot = join(directory, "release");
  }

  static async start(): Promise<Rig> {
    const directory = await mkdtemp(join(tmpdir(), "onceward-bench-"));
    const emulator = fork(join(import.meta.dirname, "emulator.ts"), { execArgv: [] });
    const [endpoint, postgres] = await Promise.all([
      answerOf<string>(emulator),
      startPostgres({ directory }),
    ]);
    const rig = new Rig(directory, postgres, emulator, endpoint);
    await Promise.all([rig.provision(app), unpackRelease(rig.releaseRoot)]);
    return rig;
  }

  provision(definition: App): Promise<void> {
    return provision(planApp(definition, STAGE), this.aws);
  }

  /** With the workloads' own tables alone. */
  async emptyDatabase(): Promise<pg.Pool> {
    const name = `bench_${this.#pools.length}`;
    const admin = new pg.Pool({ connectionString: this.#postgres.url });
    await admin.query(`create database ${name}`).finally(() => admin.end());
    const pool = new pg.Pool({
      connectionString: Object.assign(new URL(this.#postgres.url), { pathname: name }).href,
    });
    this.#pools.push(pool);
    await pool.query(TABLES);
    return pool;
  }

  /** Migrated by this checkout, or by the release in `root`. */
  async newDatabase(definition: App = app, root?: string): Promise<pg.Pool> {
    const pool = await this.emptyDatabase();
    await (await libraryIn(root)).migrate(definition, pool);
    return pool;
  }

  async newDatabaseOnPostgres(definition: App = app): Promise<pg.Pool> {
    const pool = await this.newDatabase(definition);
    await checkDatabase(pool, planApp(definition, STAGE, "postgres"));
    return pool;
  }

  /** Sends `request` to the named process, which starts on first use with the heap of a task of the default size. */
  ask<Answer>(name: string, file: string, request: object): Promise<Answer> {
    const execArgv = [...process.execArgv, ...heapFlags(DEFAULT_SETTINGS.memoryMiB)];
    const child = this.#processes.get(name) ?? fork(file, { execArgv });
    this.#processes.set(name, child);
    child.send(request);
    return answerOf(child);
  }

  /** Queues `count` messages, has the contender work them off, and checks that each has its one row. */
  async run(name: string, pool: pg.Pool, entry: Entry, count: number): Promise<Measurement> {
    const { queue } = consumerNamed(topology, entry.consumer);
    const queueUrl = entry.peer ? await this.#queueOf(entry.peer) : this.aws.queueUrl(queue);
    await sleep(Math.max(0, (this.#quietAt.get(queueUrl) ?? 0) - performance.now()));
    await this.aws.sqs.send(new PurgeQueueCommand({ QueueUrl: queueUrl }));
    await pool.query(
      `truncate receipts, peer_keys, onceward.${entry.isRelease ? "open_events" : "deliveries"}`,
    );
    await this.#feed(pool, queueUrl, entry, ordersOf(0, Math.min(count, MOST_QUEUED), entry.groups));
    const databaseUrl = pool.options.connectionString as string;
    const { endpoint, postmaster } = this;
    const root = entry.isRelease ? this.releaseRoot : undefined;
    const run: Run = { isDistant: false, ...entry, count, queueUrl, endpoint, databaseUrl, postmaster, root };
    const measuring = this.ask<Measurement>(name, join(import.meta.dirname, "contender.ts"), run);
    for (let fed = MOST_QUEUED; fed < count; fed += MOST_QUEUED / 10) {
      while ((await queueDepth(this.aws, queue)).backlog > MOST_QUEUED / 5) await sleep(200);
      await this.#feed(pool, queueUrl, entry, ordersOf(fed, Math.min(MOST_QUEUED / 10, count - fed)));
    }
    const measurement = await measuring;
    this.#quietAt.set(queueUrl, performance.now() + LAST_POLL_MS);
    if (entry.peer === BARE) return measurement;
    const rows = async (): Promise<number> =>
      (await pool.query("select count(*)::int as rows from receipts")).rows[0].rows;
    await until(`${name} has committed its rows`, async () => (await rows()) >= count);
    if ((await rows()) !== count)
      throw new Error(`${name} wrote ${await rows()} rows for ${count} messages.`);
    return measurement;
  }

  async close(): Promise<void> {
    this.aws.close();
    const children = [...this.#processes.values()].filter(({ connected }) => connected);
    const exits = children.map((child) => once(child, "exit"));
    for (const child of children) child.disconnect();
    await Promise.all(exits);
    await Promise.all(this.#pools.map((pool) => pool.end()));
    await this.#postgres.stop();
    await rm(this.#directory, { recursive: true });
  }

  async #queueOf(peer: string): Promise<string> {
    const QueueName = `peer-${Object.keys(PEERS).indexOf(peer)}`;
    return (await this.aws.sqs.send(new CreateQueueCommand({ QueueName }))).QueueUrl as string;
  }

  /** Leaves what `publish` and the relay would have left: the messages and, for Onceward, the deliveries. */
  async #feed(pool: pg.Pool, QueueUrl: string, entry: Entry, orders: Order[]): Promise<void> {
    const { consumer, peer, groups, isRelease, transport } = entry;
    const event = groups ? stepped : placed;
    if (transport === "postgres") {
      await inTransaction(pool, (tx) => app.publishAll(tx as never, event, orders));
      return;
    }
    const events = orders.map((data) => {
      const eventId = newEventId();
      return {
        eventId,
        serial: data.serial,
        job: jobIdOf(consumer, data.id),
        group: groups && data.group,
        body: cloudEventOf(app, event, eventId, data),
      };
    });
    if (!peer) {
      const [table, key] = isRelease ? ["open_events (", ""] : ["deliveries (keyed_job_id, ", "job, "];
      await pool.query(
        `insert into onceward.${table}consumer, event_id, group_id, position) select ${key}$1, "eventId", "group", serial
         from json_to_recordset($2) as event("eventId" uuid, "group" text, serial int, job uuid)`,
        [consumer, JSON.stringify(events, ["eventId", "group", "serial", "job"])],
      );
    }
    await pLimit(groups ? 1 : 8).map(chunks(events, 10), (some) => {
      const Entries = some.map(({ eventId, group, body }, at) => ({
        Id: String(at),
        MessageBody: body,
        ...(group && { MessageGroupId: group, MessageDeduplicationId: eventId }),
      }));
      return this.aws.sqs.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
    });
  }
}
