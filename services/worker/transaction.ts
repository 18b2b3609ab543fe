import type { QueryResult } from "pg";
import {
  assertCommitted,
  beginStatements,
  type Connection,
  checkOut,
  SwallowedError,
} from "../../db/connection.ts";
import type { TransactionContext } from "../app/consumer.ts";
import { codeOf } from "../app/errors.ts";
import { publish } from "../publish/publish.ts";
import { type Deadline, DeadlinePassed, WorkerStopping, withDeadline } from "./deadline.ts";
import { DatabaseDown } from "./failure.ts";
import type { Runtime } from "./runtime.ts";
import type { Shift } from "./shift.ts";

type HandlerContext = TransactionContext<unknown, Record<string, unknown>>;

/** Adds its argument's fields to what every handler in a transaction gets. */
export type MakeContext = <More extends object>(more: More) => HandlerContext & More;

interface Script {
  /** Shares BEGIN's round trip. */
  readonly opening?: string;
  body(context: MakeContext, opened?: QueryResult): unknown;
  /** Shares COMMIT's round trip. */
  readonly closing?: string;
  /** Start even while draining, because an outside call's result is in hand. */
  readonly isUrgent?: boolean;
}

/** The server's limit comes after the worker's own, which can name the cause. */
const SERVER_MARGIN_MS = 500;
const IN_FAILED_TRANSACTION = "25P02";

function contextOn(
  runtime: Runtime,
  connection: Connection,
  deadline: Deadline,
  more: object,
): HandlerContext {
  let tx: HandlerContext["tx"] | undefined;
  const context: HandlerContext = {
    client: runtime.client,
    get signal() {
      return deadline.signal;
    },
    get tx() {
      tx ??= runtime.transactionOn(connection);
      return tx;
    },
    query: (text, values) => connection.query(text, values),
    publish: (event, data) => publish(runtime.app, context.tx, event, data),
  };
  return Object.assign(context, more);
}

async function transact(runtime: Runtime, shift: Shift, script: Script): Promise<QueryResult | undefined> {
  if (shift.draining.aborted && !script.isUrgent) throw new WorkerStopping();
  const { timeoutSeconds } = runtime.plan.settings;
  const connection = await checkOut(runtime.pool).catch((cause) => {
    throw new DatabaseDown("No connection to the database.", { cause });
  });
  let hasBegun = false;
  try {
    return await withDeadline(timeoutSeconds, shift.aborted, async (deadline) => {
      const begin = beginStatements(timeoutSeconds * 1000 + SERVER_MARGIN_MS);
      const opened = await connection.script(script.opening ? [...begin, script.opening] : begin);
      hasBegun = true;
      try {
        await script.body((more) => contextOn(runtime, connection, deadline, more) as never, opened.at(-1));
      } finally {
        deadline.check();
      }
      if (!connection.inTransaction)
        throw new Error("The handler ended its transaction itself. Leave that to Onceward.");
      const closed = await connection.script(script.closing ? [script.closing, "commit"] : ["commit"]);
      assertCommitted(closed);
      return closed[0];
    });
  } catch (error) {
    if (error instanceof DeadlinePassed || error instanceof WorkerStopping) connection.destroy(error);
    else await connection.rollBack();
    const isOurs =
      error instanceof WorkerStopping || (error instanceof DeadlinePassed && (hasBegun || error.stalled));
    if (!isOurs && (connection.lost || !hasBegun))
      throw new DatabaseDown("The database failed.", { cause: error });
    throw codeOf(error) === IN_FAILED_TRANSACTION ? new SwallowedError() : error;
  } finally {
    connection.release();
  }
}

/**
 * Runs a handler in a transaction with a deadline. It returns only after a COMMIT that the server
 * confirmed, with the closing statement's result.
 */
export const runTransaction = (
  runtime: Runtime,
  shift: Shift,
  script: Script,
): Promise<QueryResult | undefined> => runtime.transactions(transact, runtime, shift, script);
