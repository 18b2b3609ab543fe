import { afterAll, beforeAll } from "vitest";
import { z } from "zod";
import { inTransaction } from "../../db/connection.ts";
import {
  type ConsumerDefinition,
  defineApp,
  defineConsumer,
  defineEvent,
  defineSchedule,
  type EventDefinition,
  RetryLater,
} from "../../services/index.ts";
import { runCommand } from "../operations/running-shop.ts";
import { chargeRequested, definition, orderPlaced, resetWorld, TABLES, world } from "../operations/shop.ts";
import { type System, startSystem } from "../support/harness.ts";
import { until } from "../support/until.ts";

// The shop with one of everything that the console has a page for.

export const exportRequested = defineEvent({
  type: "export.requested",
  topic: "exports",
  schema: z.object({ id: z.string(), tenant: z.string() }),
  tenant: (data) => data.tenant,
});

/** Each saves its progress and then waits for an hour. */
const exportsConsumer = defineConsumer({
  name: "exports",
  events: [exportRequested],
  key: ({ id }) => id,
  whenUnknown: "retry",
  async perform(_data, { progress }) {
    await progress({ page: 3, of: 10 });
    throw new RetryLater("The warehouse is still building it", { seconds: 3600 });
  },
});

const statements = defineSchedule({
  name: "statements",
  cron: "0 2 29 2 *",
  event: orderPlaced,
  data: (time) => ({ id: `statement-${time.getTime()}`, cents: 0 }),
});

const A_DAY_MS = 86_400_000;

/** That app with its workers and supervisor, for all the tests of a file. */
export function runningDesk(moreConsumers: ConsumerDefinition[] = []) {
  const app = defineApp({
    ...definition,
    consumers: [...definition.consumers, exportsConsumer, ...moreConsumers],
    schedules: [statements],
  });
  const workers = new Map<string, Awaited<ReturnType<System["worker"]>>>();
  const startWorker = async (name: string) => workers.set(name, await desk.system.worker(name));
  const desk = {
    system: undefined as unknown as System,
    supervisor: undefined as unknown as Awaited<ReturnType<System["supervisor"]>>,
    onceward: (...args: string[]) => runCommand(desk.system, ...args),
    change: (...args: string[]) => desk.onceward(...args, "--reason", "a test", "--actor", "carol"),
    async restartWorker(name: string) {
      await workers.get(name).stop();
      await startWorker(name);
    },
    publishAll: (event: EventDefinition, list: object[], options?: object) =>
      inTransaction(desk.system.pool, (tx) => app.publishAll(tx as never, event, list, options as never)),
    /** The open dead letters with this cause, oldest first, once there are so many. */
    letters: (cause: string, count: number) =>
      until(`${count} dead letters have the cause ${cause}`, async () => {
        const letters = await desk.system.rows(
          `select id::int, key, job_id as "jobId" from peek.dead_letters
           where strpos(cause, $1) > 0 and resolved_at is null and redriven_at is null order by id`,
          [cause],
        );
        return letters.length === count && letters;
      }),
    /** Dead letters of the invoices `<name>-0` and so on. `cause` must be no part of another, and have no digits. */
    async deadInvoices(cause: string, count: number, { name = cause, isBatch = false } = {}) {
      const list = Array.from({ length: count }, (_, index) => ({ id: `${name}-${index}` }));
      for (const { id } of list) world.broken.set(id, cause);
      const whenFinished = { event: orderPlaced, data: { id: `summary-of-${name}` } };
      const { batchId } = await desk.publishAll(orderPlaced, list, isBatch ? { whenFinished } : undefined);
      const letters = await desk.letters(cause, count);
      const repair = (first = count) => letters.slice(0, first).map(({ key }) => world.broken.delete(key));
      return { letters, batchId, repair };
    },
    /** A charge whose outcome nobody can tell, at the head of a group of the same name. */
    async heldCharge(id: string, fault: "lose the answer" | "lose the request") {
      world.faults.set(id, fault);
      world.silent.add(id);
      await desk.system.publish(chargeRequested, { id, order: id });
      return desk.system.jobIs("charges", id, "held");
    },
    /** The group `id`, in which `<id>-next` waits behind a head that the provider refuses. */
    async pausedGroup(id: string) {
      world.faults.set(id, "refuse");
      await desk.publishAll(chargeRequested, [
        { id, order: id },
        { id: `${id}-next`, order: id },
      ]);
      await until(`${id} is a dead letter`, () => desk.count("peek.dead_letters where key = $1", id));
      return desk.system.job("charges", id);
    },
    /** Sets a timer for the invoice `id`, and returns its event's ID. */
    async timer(id: string) {
      const options = { at: new Date(Date.now() + A_DAY_MS), name: id };
      await inTransaction(desk.system.pool, (tx) => app.publish(tx as never, orderPlaced, { id }, options));
      return (await desk.system.rows("select event_id from onceward.timers where name = $1", [id]))[0]
        .event_id;
    },
    count: async (from: string, ...values: unknown[]) =>
      Number((await desk.system.rows(`select count(*) from ${from}`, values))[0].count),
    invoiced: (prefix: string) => desk.count("invoices where starts_with(id, $1)", prefix),
    charged: (prefix: string) => world.charged.filter((id) => id.startsWith(prefix)),
    /** Oldest first. */
    audited: (reason: string) =>
      desk.system.rows("select * from onceward.audit where reason = $1 order by id", [reason]),
  };
  beforeAll(resetWorld);
  afterAll(resetWorld);
  beforeAll(async () => {
    desk.system = await startSystem(app);
    await desk.system.pool.query(TABLES);
    await Promise.all(app.consumers.map(({ name }) => startWorker(name)));
    desk.supervisor = await desk.system.supervisor();
  });
  afterAll(() => desk.system.close());
  return desk;
}
