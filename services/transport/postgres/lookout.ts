import type { Pool } from "pg";
import { runCallOn, withConnection } from "../../../db/connection.ts";
import { prepared } from "../../../db/prepared.ts";
import { column, readRows } from "../../../db/rows.ts";
import { arrayText } from "../../../db/values.ts";
import type { OutageLog } from "../../runtime/outage-log.ts";
import { backoff, pause } from "../../runtime/timing.ts";
import { Ration } from "./ration.ts";

// Publishers send no NOTIFY, which would make all their commits take turns. So one statement of each process looks for
// due deliveries of all its idle consumers, and waits in the server between two looks. Only one process waits there
// for a consumer. The others ask now and then, and take over when it is busy.

/** A consumer's claimer, as the lookout sees it. */
export interface Waiter {
  readonly consumer: string;
  readonly outage: OutageLog;
  /** It waits no more. `micros` is the first due time. */
  wake(micros: number): void;
}

/** A consumer that falls idle is looked for from the next statement on, so none takes longer. */
const WAIT_SECONDS = 0.25;
/** While another process waits in the server. */
const STANDBY_MS = 250;
/** When it may not keep a connection: behind a pooler, or if the pool has none to spare. */
const POLL_MS = 20;
/** A consumer that was woken within this long will soon wait again. */
const BRIEFLY_BUSY_MS = 1000;
/** When a look at all due times is too slow. Few transactions commit later than this after their `publish`. */
const LOOK_BACK_SECONDS = 2;
const LOOKING_SHARE = 0.05;
const RETRY_MS = { first: 100, longest: 5000 };

const AWAIT_DELIVERIES = prepared(`
  select due, look_ms as "lookMs", has_waited as "hasWaited", pg_backend_pid() as pid
  from onceward.await_deliveries($1, $2, $3)`);

const LOOK = {
  due: column.nullable(column.json<Record<string, string>>()),
  lookMs: column.number,
  hasWaited: column.boolean,
  pid: column.number,
};

class Lookout {
  readonly #pool: Pool;
  readonly #waiting = new Set<Waiter>();
  readonly #wokenAt = new Map<Waiter, number>();
  readonly #wholeLooks = new Ration(LOOKING_SHARE);
  #isDirect = false;
  #running: Promise<void> | undefined;
  #looking: Promise<unknown> | undefined;
  #rest: AbortController | undefined;

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  add(waiter: Waiter): void {
    this.#wokenAt.delete(waiter);
    this.#waiting.add(waiter);
    this.#rest?.abort();
    this.#running ??= this.#run();
  }

  /** For the last waiter, it resolves once the statement under way has ended. */
  async remove(waiter: Waiter): Promise<void> {
    this.#wokenAt.delete(waiter);
    this.#waiting.delete(waiter);
    if (this.#waiting.size > 0) return;
    this.#rest?.abort();
    await this.#looking;
  }

  async #run(): Promise<void> {
    let failures = 0;
    while (this.#waiting.size > 0) {
      let restMs: number;
      this.#rest = new AbortController();
      try {
        const looking = this.#look();
        this.#looking = looking.catch(() => {});
        restMs = await looking;
        failures = 0;
      } catch (error) {
        for (const { outage } of this.#waiting) outage.failed(error);
        failures += 1;
        restMs = backoff(failures, RETRY_MS.first, RETRY_MS.longest);
      }
      if (restMs >= 1) await pause(restMs, this.#rest.signal);
    }
    this.#running = undefined;
  }

  get #mayWaitInServer(): boolean {
    const { options, totalCount, idleCount } = this.#pool;
    const spare = options.max - totalCount + idleCount;
    const returnsSoon = [...this.#wokenAt.values()].some((at) => performance.now() - at < BRIEFLY_BUSY_MS);
    return this.#isDirect && spare >= 2 && !returnsSoon;
  }

  /** Wakes those that have work, and returns how long to rest. */
  async #look(): Promise<number> {
    const waiters = [...this.#waiting];
    const seconds = this.#mayWaitInServer ? WAIT_SECONDS : 0;
    const isWhole = this.#wholeLooks.allows;
    const names = arrayText(waiters.map(({ consumer }) => consumer));
    const look = await withConnection(this.#pool, async (connection) => {
      const lookBack = isWhole ? null : String(LOOK_BACK_SECONDS);
      const { rows } = await runCallOn(connection, [AWAIT_DELIVERIES.with(names, lookBack, String(seconds))]);
      const [row] = readRows(rows, LOOK);
      this.#isDirect = connection.noteServer(row?.pid);
      return row;
    });
    const { due, lookMs = 0, hasWaited } = look ?? {};
    if (isWhole) this.#wholeLooks.spend(lookMs);
    const firstDue = new Map(Object.entries(due ?? {}));
    for (const waiter of waiters) {
      waiter.outage.succeeded();
      const micros = firstDue.get(waiter.consumer);
      if (micros === undefined || !this.#waiting.delete(waiter)) continue;
      this.#wokenAt.set(waiter, performance.now());
      waiter.wake(Number(micros));
    }
    if (seconds === 0 || due) return POLL_MS;
    return hasWaited ? lookMs : STANDBY_MS;
  }
}

const lookouts = new WeakMap<Pool, Lookout>();

export function lookoutOf(pool: Pool): Lookout {
  const lookout = lookouts.get(pool) ?? new Lookout(pool);
  lookouts.set(pool, lookout);
  return lookout;
}
