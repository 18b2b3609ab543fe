import { DatabaseError, type Pool, type QueryResult } from "pg";
import {
  assertCommitted,
  beginStatements,
  type Connection,
  checkOut,
  rejectAfter,
  SwallowedError,
  withConnection,
} from "../../db/connection.ts";
import { codeOf } from "../app/errors.ts";
import { type Deadline, DeadlinePassed, WorkerStopping, withDeadline } from "./deadline.ts";
import { CommitInDoubt, ConnectionLost, DatabaseDown } from "./failure.ts";
import { Lanes, type Waiter } from "./lanes.ts";
import type { Shift } from "./shift.ts";

/** What a handler may do with its transaction, and only until it returns or its deadline passes. */
export interface Session extends Pick<Connection, "query"> {
  readonly deadline: Deadline;
}

interface Script {
  /** Shares BEGIN's round trip. */
  readonly opening?: string;
  body(session: Session, opened?: QueryResult): unknown;
  /** Shares COMMIT's round trip. */
  readonly closing?: string;
  /** Start even while draining, because an outside call's result is in hand. */
  readonly isUrgent?: boolean;
}

/** A transaction that the one before it has begun, in the round trip of its own COMMIT. */
interface Begun {
  readonly connection: Connection;
  readonly opened: QueryResult | undefined;
}

/** The server's limit comes after the worker's own, which can name the cause. */
const SERVER_MARGIN_MS = 500;
const PING_MS = 3000;
const IN_FAILED_TRANSACTION = "25P02";

async function runBody(script: Script, { connection, opened }: Begun, deadline: Deadline): Promise<void> {
  let hasReturned = false;
  const query: Session["query"] = (text, values) =>
    hasReturned
      ? Promise.reject(new Error("This transaction has ended, so it takes no more queries."))
      : connection.query(text, values);
  try {
    await script.body({ query, deadline }, opened);
  } finally {
    hasReturned = true;
    deadline.check();
  }
  if (!connection.inTransaction)
    throw new Error("The handler ended its transaction itself. Leave that to Onceward.");
}

/** Runs handlers in transactions with a deadline, a bounded number at once. */
export class Transactions {
  readonly #pool: Pool;
  readonly #timeoutSeconds: number;
  /** Waiting here counts against no deadline. */
  readonly #lanes: Lanes<Script, Begun>;

  constructor(pool: Pool, atOnce: number, timeoutSeconds: number) {
    this.#pool = pool;
    this.#timeoutSeconds = timeoutSeconds;
    this.#lanes = new Lanes(atOnce);
  }

  /** Returns only after a COMMIT that the server confirmed, with the closing statement's result. */
  async run(shift: Shift, script: Script): Promise<QueryResult | undefined> {
    let begun = await this.#lanes.enter(script);
    let connection = begun?.connection;
    let next: Waiter<Script, Begun> | undefined;
    let begunForNext: Begun | undefined;
    try {
      if (shift.draining.aborted && !script.isUrgent) throw new WorkerStopping();
      connection ??= await checkOut(this.#pool);
      const own = connection;
      const results = await withDeadline(this.#timeoutSeconds, shift.aborted, async (deadline) => {
        begun ??= { connection: own, opened: (await own.script(this.#opening(script))).at(-1) };
        await runBody(script, begun, deadline);
        if (script.closing) return own.script([script.closing, "commit"]);
        // Round trips are most of a short job's cost, and under load this saves one in three.
        next = this.#lanes.takeNext();
        return next ? this.#commitAndBegin(own, next.wish) : own.script(["commit"]);
      });
      assertCommitted(results[script.closing ? 1 : 0]);
      if (next) begunForNext = { connection, opened: results.at(-1) };
      else connection.release();
      return results[0];
    } catch (error) {
      throw await this.#abandon(error, connection, begun !== undefined);
    } finally {
      this.#lanes.leave(next, begunForNext);
    }
  }

  #opening({ opening }: Script): string[] {
    const begin = beginStatements(this.#timeoutSeconds * 1000 + SERVER_MARGIN_MS);
    return opening ? [...begin, opening] : begin;
  }

  async #commitAndBegin(connection: Connection, next: Script): Promise<QueryResult[]> {
    try {
      return await connection.script(["commit", ...this.#opening(next)]);
    } catch (cause) {
      throw cause instanceof DatabaseError ? new CommitInDoubt(cause) : cause;
    }
  }

  /** Ends the transaction, and returns the error that says whose fault it was. */
  async #abandon(error: unknown, connection: Connection | undefined, hasBegun: boolean): Promise<unknown> {
    const isCutOff = error instanceof DeadlinePassed || error instanceof WorkerStopping;
    if (isCutOff) connection?.destroy(error);
    else await connection?.rollBack();
    if (error instanceof WorkerStopping || (error instanceof DeadlinePassed && error.stalled)) return error;
    // In a failover, packets may just vanish, and that looks like a slow handler.
    if (!hasBegun || (isCutOff && !(await this.#databaseAnswers())))
      return new DatabaseDown("The database failed.", { cause: error });
    if (!isCutOff && connection?.lost)
      return new ConnectionLost("The connection was lost.", { cause: error });
    return codeOf(error) === IN_FAILED_TRANSACTION ? new SwallowedError() : error;
  }

  #databaseAnswers(): Promise<boolean> {
    const ping = withConnection(this.#pool, (connection) => connection.query("select"), PING_MS);
    return rejectAfter(ping, PING_MS).then(
      () => true,
      () => false,
    );
  }
}
