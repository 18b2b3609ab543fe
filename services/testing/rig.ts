import { randomUUID } from "node:crypto";
import type { Pool } from "pg";
import { pino } from "pino";
import { inTransaction, withDatabase } from "../../db/connection.ts";
import { lockJob } from "../../db/jobs.ts";
import { historyOf } from "../../db/operations/jobs.ts";
import type { Job } from "../../db/schema.ts";
import { skipWait } from "../../db/testing.ts";
import type { AppDefinition } from "../app/app.ts";
import { readEnvelope } from "../app/envelope.ts";
import { bodyIdOf } from "../app/identity.ts";
import type { Settings } from "../app/settings.ts";
import type { Message } from "../aws/receive.ts";
import { readDelivery } from "../worker/delivery.ts";
import { Processor } from "../worker/processor.ts";
import { type ConsumerOptions, Runtime } from "../worker/runtime.ts";
import { Shift } from "../worker/shift.ts";
import { RECONCILE_FAILED } from "../worker/steps.ts";
import { type Crash, type CrashPoint, crashingPool } from "./crashing-pool.ts";

const NO_WAITING: Partial<Settings> = {
  retryWaitSeconds: [0],
  settleSeconds: 0,
  reconcileWindowSeconds: 0,
  rateLimitPerSecond: Number.POSITIVE_INFINITY,
};
/** Far more than any job needs to settle. A handler that only ever says "later" ends here. */
const MOST_DELIVERIES = 30;

/** With no supervisor, every wait is a release, so the rig plays the queue and needs no emulator. */
const hurried = (app: AppDefinition, stage: string, consumer: string): AppDefinition => ({
  ...app,
  supervisor: false,
  stages: { [stage]: { [consumer]: { ...app.stages?.[stage]?.[consumer], ...NO_WAITING } } },
});

export const messageWith = (body: string): Message => ({
  id: randomUUID(),
  body,
  attributes: {},
  enqueuedAt: new Date(),
  receiveCount: 1,
  groupId: bodyIdOf("test", body),
});

/** Delivers messages to the real worker code, each time in a new worker. */
export class Rig {
  readonly #options: ConsumerOptions;
  readonly #first: Runtime;

  private constructor(options: ConsumerOptions) {
    const app = hurried(options.app, options.stage, options.consumer);
    this.#options = { ...options, app, log: pino({ level: "silent" }) };
    this.#first = this.#newRuntime(options.pool, new Shift());
  }

  static async start(options: ConsumerOptions): Promise<Rig> {
    const rig = new Rig(options);
    await rig.#first.setUp();
    return rig;
  }

  /** Resolves to whether the message was deleted. */
  async deliver(message: Message, crashAt?: { point: CrashPoint; crash: Crash }): Promise<boolean> {
    const shift = new Shift();
    const { pool } = this.#options;
    const runtime = this.#newRuntime(
      crashAt ? crashingPool(pool, crashAt.point, crashAt.crash, () => shift.abort()) : pool,
      shift,
    );
    runtime.client = this.#first.client;
    runtime.paused = false;
    let isDeleted = false;
    await new Processor(runtime, shift, { parksFollowers: false }).process([
      {
        message,
        isLost: () => false,
        end({ action }) {
          isDeleted = action === "delete" && !shift.aborted.aborted;
        },
      },
    ]);
    return isDeleted;
  }

  /** Delivers the message again and again, as SQS would, until its job has come to rest. */
  async redeliver(message: Message): Promise<Job | undefined> {
    const { pool } = this.#options;
    const readJobId = async (copy: Message): Promise<string> =>
      (await readDelivery(this.#first.plan.definition, readEnvelope(copy.body), copy)).jobId;
    const jobId = await readJobId(message);
    if (jobId !== (await readJobId(message)))
      throw new Error("key() gave two keys for one event. Derive it from the event alone.");
    for (let receiveCount = 2; ; receiveCount += 1) {
      // Reading the job waits for its lock, which a crashed connection holds until the server notices.
      await inTransaction(pool, (tx) => lockJob(tx, jobId));
      await withDatabase(pool, (db) => skipWait(db, jobId));
      const isDeleted = await this.deliver({ ...message, receiveCount });
      const job = await inTransaction(pool, (tx) => lockJob(tx, jobId));
      const isStopped = ["held", "exhausted", "invalid"].includes(job?.state ?? "");
      if (isDeleted || isStopped || receiveCount === MOST_DELIVERIES) return job;
    }
  }

  /** A `reconcile` that throws holds the job too, which is safe but no pass. */
  async assertReconcileRan({ id }: Job): Promise<void> {
    const history = await withDatabase(this.#options.pool, (db) => historyOf(db, id, MOST_DELIVERIES));
    const failed = history.find(({ reason }) => reason?.includes(RECONCILE_FAILED));
    if (failed) throw new Error(failed.reason ?? RECONCILE_FAILED);
  }

  #newRuntime(pool: Pool, shift: Shift): Runtime {
    return new Runtime({ ...this.#options, pool }, shift.aborted, { canStopReceiving: false });
  }
}
