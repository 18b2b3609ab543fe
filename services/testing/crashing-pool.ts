import type { Pool, PoolClient } from "pg";

/** Where a worker dies: before or after its nth round trip to the database, counted from 1. */
export interface CrashPoint {
  readonly trip: number;
  readonly when: "before" | "after";
}

export interface Crash {
  /** Set once it has happened: the start of the statement at which it did. */
  statement?: string;
}

/** One with a `callback` is a pipeline of Onceward's own, which keeps its results. */
type Sent = string | { text: string; callback?: (error: unknown) => void };

const STATEMENT_SHOWN = 48;

/** Onceward sends several statements together, and the last says best what the trip is for. */
const gistOf = (text: string): string =>
  text
    .slice(text.trimEnd().replace(/;$/, "").lastIndexOf(";") + 1)
    .trim()
    .replace(/\s+/g, " ")
    .slice(0, STATEMENT_SHOWN);

function overriding<Target extends object>(
  target: Target,
  overrides: Record<string | symbol, unknown>,
): Target {
  return new Proxy(target, {
    get(_, name) {
      const value = Object.hasOwn(overrides, name) ? overrides[name] : Reflect.get(target, name);
      return typeof value === "function" && name !== "constructor" ? value.bind(target) : value;
    },
  });
}

/**
 * A pool whose worker dies at the given point, as far as PostgreSQL can tell: its connections
 * drop, and nothing more comes from it. Every step of a job begins and ends with such a trip.
 */
export function crashingPool(pool: Pool, point: CrashPoint, crash: Crash, onCrash: () => void): Pool {
  const open = new Set<PoolClient>();
  let trips = 0;

  function dieIf(when: CrashPoint["when"], trip: number, query: Sent): void {
    if (crash.statement === undefined && when === point.when && trip === point.trip) {
      crash.statement = gistOf(typeof query === "string" ? query : query.text);
      for (const client of open) client.release(true);
      open.clear();
      onCrash();
    }
    if (crash.statement !== undefined) throw new Error("The test kit has crashed this worker.");
  }

  const guarded = (target: Pool | PoolClient) => async (query: Sent, values?: unknown[]) => {
    const trip = ++trips;
    dieIf("before", trip, query);
    if (typeof query !== "string" && query.callback) {
      const { callback } = query;
      const error = await new Promise((answered) =>
        target.query(Object.assign(query, { callback: answered })),
      );
      dieIf("after", trip, query);
      return callback(error);
    }
    const result = await target.query(query, values);
    dieIf("after", trip, query);
    return result;
  };

  async function connect(): Promise<PoolClient> {
    const client = await pool.connect();
    open.add(client);
    const release = (destroy?: boolean): void => {
      if (open.delete(client)) client.release(destroy);
    };
    return overriding(client, { query: guarded(client), release });
  }

  return overriding(pool, { query: guarded(pool), connect });
}
