import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import pg from "pg";
import { inTransaction } from "../../db/connection.ts";
import { planApp } from "../../services/app/topology.ts";
import { migrate, type TenantLimits, type TransportName } from "../../services/index.ts";
import { localAws } from "../../services/local/emulator.ts";
import { connectAws } from "../../services/transport/sqs/aws.ts";
import { provision } from "../../services/transport/sqs/provision.ts";
import { app, TABLES, type Webhook, webhookDue } from "./app.ts";
import { QUEUE, startBoss } from "./boss.ts";

export type Contender = "Onceward" | "pg-boss";

export interface Servers {
  readonly postgresUrl: string;
  readonly emulator: string;
  readonly transport: TransportName;
}

/** A contender's processes, on a database and queues of their own. */
export interface Fleet {
  readonly pool: pg.Pool;
  readonly workers: ChildProcess[];
  /** In one transaction. */
  publish(webhooks: Webhook[]): Promise<unknown>;
  /** Whether all that was published has run, is running or waits in a table. */
  hasTakenIn(count: number): Promise<boolean>;
  count(from: string): Promise<number>;
  close(): Promise<void>;
}

let fleets = 0;

export async function startFleet(
  contender: Contender,
  { postgresUrl, emulator, transport }: Servers,
  { workers: size = 3, perTenant = {} }: { workers?: number; perTenant?: Partial<TenantLimits> } = {},
): Promise<Fleet> {
  const stage = `run${++fleets}`;
  const admin = new pg.Pool({ connectionString: postgresUrl });
  await admin.query(`create database ${stage}`).finally(() => admin.end());
  const url = Object.assign(new URL(postgresUrl), { pathname: stage }).href;
  const pool = new pg.Pool({ connectionString: url });
  await pool.query(TABLES);
  const boss = contender === "pg-boss" ? await startBoss(url) : undefined;
  if (!boss) await migrate(app, pool, { stage });
  if (!boss && transport === "sqs") {
    const aws = connectAws(localAws(emulator));
    await provision(planApp(app, stage), aws).finally(() => aws.close());
  }
  const start = (role: string): ChildProcess =>
    fork(join(import.meta.dirname, "member.ts"), [role, url, stage, emulator, transport], {
      execArgv: ["--expose-gc"],
      env: { ...process.env, PER_TENANT: JSON.stringify(perTenant) },
    });
  const workers = Array.from({ length: size }, () => start(boss ? "boss" : "worker"));
  const members = boss ? workers : [...workers, start("supervisor")];
  const exits = members.map((member) => once(member, "exit"));
  await Promise.all(members.map((member) => once(member, "message")));
  const count = async (from: string): Promise<number> =>
    Number((await pool.query(`select count(*) from ${from}`)).rows[0].count);
  return {
    pool,
    workers,
    count,
    publish: (webhooks) =>
      boss
        ? boss.insert(
            QUEUE,
            webhooks.map((data) => ({ data, group: { id: data.tenant } })),
          )
        : inTransaction(pool, (tx) => app.publishAll(tx as never, webhookDue, webhooks), 120_000),
    hasTakenIn: async (published) =>
      boss !== undefined ||
      (await count(`(select id from onceward.jobs where tenant = 'noisy'
        union select job_id from onceward.deliveries where tenant = 'noisy' and parked_id is not null) taken`)) >=
        published,
    async close() {
      for (const member of members) member.kill("SIGKILL");
      await Promise.all([...exits, boss?.stop({ graceful: false })]);
      await pool.end();
    },
  };
}
