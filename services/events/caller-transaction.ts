import type { EventEmitter } from "node:events";
import type { ClientBase, QueryResult } from "pg";
import type { Queryable } from "../../db/queryable.ts";
import { causeChain, codeOf } from "../app/errors.ts";

// Turns whatever an app passes as `tx` into a Queryable. Each kind of client has one adapter.

type DrizzleTransaction = { execute(query: unknown): PromiseLike<unknown> };
type PgClient = ClientBase & { connection?: EventEmitter };
type TextClient = { query(text: string, values?: unknown[]): PromiseLike<unknown> };

/** Some drivers answer with the rows alone. */
const asResult = (answer: unknown): QueryResult =>
  (Array.isArray(answer) ? { rows: answer } : { rows: [], ...(answer as object) }) as QueryResult;

/** The statement is rendered already, so the app's copy of Drizzle need not understand ours. */
const fromDrizzle = (tx: DrizzleTransaction): Queryable => ({
  async query({ text, values = [] }) {
    const rendered = { toQuery: () => ({ sql: text, params: values }), getSQL: () => rendered };
    return asResult(await tx.execute(rendered));
  },
});

/** The server ends each answer by saying whether a transaction is open. Only recent pg keeps that. */
const lastStatus = new WeakMap<EventEmitter, string | undefined>();

function isKnownOpen({ connection }: PgClient): boolean {
  if (!connection) return false;
  if (!lastStatus.has(connection)) {
    lastStatus.set(connection, undefined);
    connection.on("readyForQuery", ({ status }: { status: string }) => lastStatus.set(connection, status));
  }
  return lastStatus.get(connection) === "T";
}

const fromTextClient = (client: TextClient): Queryable => ({
  query: async ({ text, values = [] }) => asResult(await client.query(text, values)),
});

/** Each library, by a method that only it has. */
const ADAPTERS = {
  $queryRawUnsafe: "fromPrisma(tx), from onceward/prisma",
  withoutPlugins: "fromKysely(trx), from onceward/kysely",
  queryBuilder: "fromKnex(trx), from onceward/knex",
  unsafe: "fromPostgres(sql), from onceward/postgres",
};

function adapterFor(tx: unknown): string | undefined {
  const methods = (tx ?? {}) as Record<string, unknown>;
  return Object.entries(ADAPTERS).find(([method]) => typeof methods[method] === "function")?.[1];
}

/** The server refuses this outside a transaction. Inside one, it needs no rights and is in nobody's way. */
const ONLY_IN_TRANSACTION = "lock table pg_catalog.pg_am in access share mode";
const NO_ACTIVE_TRANSACTION = "25P01";

/** Asks the server before the first statement, which would otherwise commit by itself. */
function checkedFirst(client: Queryable, method: string): Queryable {
  let check: Promise<unknown> | undefined;
  function explain(cause: unknown): never {
    // Prisma has the code only in its message.
    const hasCode = causeChain(cause).some((link) => codeOf(link) === NO_ACTIVE_TRANSACTION);
    if (!hasCode && !String(cause).includes(NO_ACTIVE_TRANSACTION)) throw cause;
    throw new TypeError(
      `The client given to ${method} has no transaction open, so ${method} would commit by itself, whatever became of your other work. Send BEGIN first.`,
      { cause },
    );
  }
  return {
    async query(config) {
      check ??= client.query({ text: ONLY_IN_TRANSACTION }).catch(explain);
      await check;
      return client.query(config);
    },
  };
}

/** Unless `method` only reads, a client that is in no transaction is refused. */
export function queryableOf(tx: unknown, method: string, { onlyReads = false } = {}): Queryable {
  const { execute, query, escapeLiteral, totalCount, $client, isTransaction } = (tx ?? {}) as Record<
    string,
    unknown
  >;
  const checked = (client: Queryable, isOpen: boolean): Queryable =>
    isOpen || onlyReads ? client : checkedFirst(client, method);
  // Through a pool, or Drizzle's `db` on one, the event would be sent even if the caller's work rolled back.
  if (onlyReads || (totalCount === undefined && !$client)) {
    if (typeof execute === "function") return fromDrizzle(tx as DrizzleTransaction);
    if (typeof escapeLiteral === "function") return checked(tx as PgClient, isKnownOpen(tx as PgClient));
    if (typeof query === "function") return checked(fromTextClient(tx as TextClient), isTransaction === true);
  }
  const adapter = adapterFor(tx);
  const hint = onlyReads ? " Outside a transaction, give it { onlyReads: true } as its second argument." : "";
  if (adapter) throw new TypeError(`The first argument of ${method} needs its adapter: ${adapter}.${hint}`);
  const wanted = onlyReads
    ? "a pg pool or client, or Drizzle's db or transaction"
    : "a Drizzle transaction, or a pg client after BEGIN";
  throw new TypeError(
    `The first argument of ${method} must be ${wanted}. For another client, see docs/guides/database-clients.md.`,
  );
}
