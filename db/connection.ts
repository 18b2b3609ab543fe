import type { SQL } from "drizzle-orm";
import { type NodePgClient, NodePgDatabase, NodePgSession } from "drizzle-orm/node-postgres";
import { PgDialect } from "drizzle-orm/pg-core";
import type { Client, Pool, PoolClient, QueryConfig, QueryResult } from "pg";
import { type Answer, keepStatements, NO_SUCH_STATEMENT, sendPipeline } from "./pipeline.ts";
import { hasValues, prepared, type Statement, textOf } from "./prepared.ts";
import { type RowOf, readRows, type Shape, TEXT_ONLY } from "./rows.ts";

/** Onceward's own Drizzle, on one of its own connections. */
export type Database = NodePgDatabase & { readonly connection: Connection };

/** The deadline for Onceward's own short statements. */
export const BOOKKEEPING_MS = 10_000;

export const dialect = new PgDialect();

/** The server process that answered the login. A pooler makes one up. */
export const loginPidOf = (client: PoolClient): number | undefined =>
  (client as { processID?: number }).processID;

/** A checked-out client that can be taken away from code that still holds it. */
export class Connection {
  /** Set once the server or the network has ended the connection. */
  lost: Error | undefined;
  readonly #client: PoolClient;
  #closed: Error | "released" | undefined;
  readonly #onError = (error: Error): void => {
    this.lost ??= error;
  };

  constructor(client: PoolClient) {
    this.#client = client;
    client.on("error", this.#onError);
  }

  /** Takes the server process that has just answered. True if that is the connection's own, and not a pooler's. */
  noteServer(pid: number | undefined): boolean {
    const isDirect = pid === loginPidOf(this.#client);
    if (isDirect) keepStatements(this.#client);
    return isDirect;
  }

  query(query: string | QueryConfig, values?: unknown[]): Promise<QueryResult> {
    return this.#closed ? this.#refuse() : this.#client.query(query, values);
  }

  #refuse(): Promise<never> {
    const cause = this.#closed === "released" ? undefined : this.#closed;
    return Promise.reject(new Error("This transaction has ended, so it takes no more queries.", { cause }));
  }

  /** Runs several statements in one round trip, and returns each one's result with its values as text. */
  script(statements: readonly Statement[], { dropsPrepared = false } = {}): Promise<Answer[]> {
    if (this.#closed) return this.#refuse();
    if (statements.some(hasValues)) return sendPipeline(this.#client, statements, !dropsPrepared);
    // These can be megabytes long. The server runs none of one text until it has all, so a process that
    // freezes while it writes leaves no lock without a timeout.
    const text = statements.map(textOf).join(";");
    return this.query({ text, types: TEXT_ONLY }).then((results) => [results].flat());
  }

  /** Takes no more queries from this moment, then rolls back and returns the client to the pool or closes it. */
  async rollBack({ closes = false } = {}): Promise<void> {
    if (this.#closed) return;
    this.#closed = "released";
    try {
      // These two survive a rollback, and behind a pooler, closing our connection does not clear the server's.
      const text = closes ? "rollback; select pg_advisory_unlock_all(); deallocate all" : "rollback";
      await rejectAfter(this.#client.query(text), BOOKKEEPING_MS);
      if (closes) this.#client.release(true);
      else this.#returnToPool();
    } catch (error) {
      this.lost ??= error as Error;
      this.#client.release(true);
    }
  }

  release(): void {
    if (this.#closed) return;
    this.#closed = "released";
    this.#returnToPool();
  }

  #returnToPool(): void {
    this.#client.off("error", this.#onError);
    this.#client.release();
  }

  /** Ends the connection, and with it any transaction. After a mere ROLLBACK, a late write would autocommit. */
  destroy(reason: Error): void {
    if (this.#closed) return;
    this.#closed = reason;
    this.#client.release(true);
  }
}

/** Drizzle calls nothing but `query` on a client. */
export const asDrizzleClient = (client: Pick<Connection, "query">): NodePgClient => client as NodePgClient;

export function rejectAfter<Value>(work: Promise<Value>, ms: number): Promise<Value> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(
      () => reject(new Error(`The database did not answer within ${ms / 1000} s.`)),
      ms,
    );
    const stop = (): void => clearTimeout(timer);
    work.then(stop, stop);
    work.then(resolve, reject);
  });
}

export class PoolExhausted extends Error {
  override readonly name = "PoolExhausted";

  constructor({ options }: Pool) {
    super(
      `All ${options.max} of its connections stayed in use, though the database answers. Raise its max, or give Onceward a pool of its own.`,
    );
  }
}

const LOGIN_MS = 3000;
const logins = new WeakMap<Pool, Promise<boolean>>();

/** A pool also fills up with connections to a server that hangs. Only one more, from outside the pool, can tell. */
async function isExhausted(pool: Pool): Promise<boolean> {
  if (pool.totalCount < pool.options.max || pool.idleCount > 0) return false;
  const login = logins.get(pool) ?? canLogIn(pool).finally(() => logins.delete(pool));
  logins.set(pool, login);
  return login;
}

async function canLogIn(pool: Pool): Promise<boolean> {
  const { Client: PoolsClient } = pool as Pool & { Client: typeof Client };
  // The pool hides the password from a spread.
  const { password } = pool.options;
  const limits = { connectionTimeoutMillis: LOGIN_MS, query_timeout: LOGIN_MS };
  const client = new PoolsClient({ ...pool.options, password, ...limits }).on("error", ignore);
  try {
    await client.connect();
    // A pooler answers the login by itself.
    await client.query("select");
    return true;
  } catch {
    return false;
  } finally {
    client.end().catch(ignore);
  }
}

/** `pg` has no connect timeout unless the pool's owner set one. */
export async function checkOut(pool: Pool): Promise<Connection> {
  const connecting = pool.connect().then((client) => new Connection(client));
  try {
    return await rejectAfter(connecting, BOOKKEEPING_MS);
  } catch (error) {
    connecting.then(
      (late) => late.release(),
      () => {},
    );
    throw (await isExhausted(pool)) ? new PoolExhausted(pool) : error;
  }
}

export async function withConnection<Value>(
  pool: Pool,
  work: (connection: Connection) => Promise<Value>,
  deadlineMs: number = BOOKKEEPING_MS,
): Promise<Value> {
  const connection = await checkOut(pool);
  try {
    return await rejectAfter(work(connection), deadlineMs);
  } catch (error) {
    connection.destroy(error as Error);
    throw error;
  } finally {
    connection.release();
  }
}

export const databaseOn = (connection: Connection): Database =>
  Object.assign(
    new NodePgDatabase<Record<string, never>>(
      dialect,
      new NodePgSession(asDrizzleClient(connection), dialect, undefined),
      undefined,
    ),
    { connection },
  );

/** Runs raw SQL, and reads each row's columns as `shape` says. */
export async function selectRows<Columns extends Shape>(
  { connection }: Database,
  statement: SQL,
  shape: Columns,
): Promise<RowOf<Columns>[]> {
  const { sql: text, params: values } = dialect.sqlToQuery(statement);
  return readRows((await connection.query({ text, values, types: TEXT_ONLY })).rows, shape);
}

/** The server gives up a little before its client does, so that nothing goes on after it was abandoned. */
const serverLimitMs = (deadlineMs: number): number => Math.ceil(deadlineMs * 0.95);

const limitsFor = (deadlineMs: number): [string, string] => [
  `set local statement_timeout = ${serverLimitMs(deadlineMs)}`,
  `set local idle_in_transaction_session_timeout = ${Math.ceil(deadlineMs)}`,
];

const BEGIN = prepared("begin isolation level read committed");
export const COMMIT = prepared("commit");
const USUAL_LIMITS = limitsFor(BOOKKEEPING_MS).map(prepared);
export const OWN_TIMEOUT = prepared(limitsFor(BOOKKEEPING_MS)[0]);
export const NO_LOCK_TIMEOUT = prepared("set local lock_timeout = 0");
/** For a commit that a crash of the server may lose without harm. */
export const WITHOUT_DISK = prepared("set local synchronous_commit = off");

const OWN_SETTINGS = [
  NO_LOCK_TIMEOUT.text,
  "set local datestyle = 'ISO'",
  "set local timezone = 'UTC'",
  "set local extra_float_digits = 1",
  "set local jit = off",
  // Not set_config, at which RDS Proxy pins the connection for good.
  `do $$ begin
    if current_setting('transaction_timeout', true) <> '0' then set local transaction_timeout = 0; end if;
    if current_setting('synchronous_commit') in ('off', 'local') then set local synchronous_commit = on; end if;
  end $$`,
].map(prepared);

/**
 * Begins a transaction of Onceward's own, which depends on no default of the server, database or
 * role, and leaves nothing on the connection. Its locking relies on each statement seeing the latest
 * commits. The server enforces the deadline too, since a frozen process fires no timer.
 */
export const beginStatements = (deadlineMs: number = BOOKKEEPING_MS): Statement[] => [
  BEGIN,
  ...(deadlineMs === BOOKKEEPING_MS ? USUAL_LIMITS : limitsFor(deadlineMs)),
  ...OWN_SETTINGS,
];

export class SwallowedError extends Error {
  constructor() {
    super("A query failed and its error was swallowed, so the transaction was rolled back.");
  }
}

/** After a swallowed SQL error, COMMIT answers "ROLLBACK" and throws nothing. */
export function assertCommitted(result: Answer | undefined): void {
  if (result?.command !== "COMMIT") throw new SwallowedError();
}

export function inTransaction<Value>(
  pool: Pool,
  work: (tx: Database) => PromiseLike<Value>,
  deadlineMs: number = BOOKKEEPING_MS,
): Promise<Value> {
  const transact = async (connection: Connection): Promise<Value> => {
    await connection.script(beginStatements(deadlineMs));
    const value = await work(databaseOn(connection));
    assertCommitted(await connection.query("commit"));
    return value;
  };
  return withConnection(pool, transact, deadlineMs);
}

/** A transaction that missed a kept statement did nothing, and none is kept from then on. So it can be sent again. */
const againIfForgotten = <Value>(send: () => Promise<Value>): Promise<Value> =>
  send().catch((error) => (error.code === NO_SUCH_STATEMENT ? send() : Promise.reject(error)));

/** A whole transaction in one round trip. Returns the results of `statements`. */
export function runScript(pool: Pool, statements: readonly Statement[]): Promise<Answer[]> {
  const send = async (connection: Connection): Promise<Answer[]> => {
    const results = await connection.script([...beginStatements(), ...statements, COMMIT]);
    return results.slice(-statements.length - 1, -1);
  };
  return againIfForgotten(() => withConnection(pool, send));
}

/**
 * The same for a database function that runs many times a second, and whose result depends on no setting. One
 * message can leave no transaction idle. Returns the last statement's result.
 */
export async function runCallOn(connection: Connection, statements: readonly Statement[]): Promise<Answer> {
  const results = await connection.script([BEGIN, OWN_TIMEOUT, ...statements, COMMIT]);
  return results.at(-2) as Answer;
}

export const runCall = (pool: Pool, statements: readonly Statement[]): Promise<Answer> =>
  againIfForgotten(() => withConnection(pool, (connection) => runCallOn(connection, statements)));

const ignore = (): void => {};

function listenForErrors(client: PoolClient): void {
  if (!client.listeners("error").includes(ignore)) client.on("error", ignore);
}

/**
 * A lost connection fails its queries, but its error event ends the process unless someone listens.
 * The pool stops listening before its caller can start, and one packet can hold both a new
 * connection's greeting and the server's farewell.
 */
export function surviveLostConnections(pool: Pool): void {
  if (pool.listenerCount("error") === 0) pool.on("error", ignore);
  if (!pool.listeners("acquire").includes(listenForErrors)) pool.on("acquire", listenForErrors);
}
