import type { Pool } from "pg";
import {
  assertCommitted,
  BOOKKEEPING_MS,
  COMMIT,
  type Connection,
  checkOut,
  NO_LOCK_TIMEOUT,
  OWN_TIMEOUT,
  rejectAfter,
  SwallowedError,
} from "../../../db/connection.ts";
import { type Answer, NO_SUCH_STATEMENT } from "../../../db/pipeline.ts";
import type { PoolShare } from "../../../db/pool-budget.ts";
import { type Bound, prepared, type Statement } from "../../../db/prepared.ts";
import { column } from "../../../db/rows.ts";
import { databaseAnswers, endTransaction, readSession, type SessionState } from "../../../db/sessions.ts";
import type { Isolation } from "../../app/consumer.ts";
import { backoff, pause } from "../../runtime/timing.ts";
import type { StopSignals } from "../protecting/stop-signals.ts";
import type { WaitWatch } from "../waiting/wait-watch.ts";
import type { Waits } from "../waiting/waits.ts";
import { CatalogWatch, type Surroundings } from "./catalog-watch.ts";
import { ConnectionQueue, type Waiter } from "./connection-queue.ts";
import { type Deadline, DeadlinePassed, JobCancelled, WorkerStopping, withDeadline } from "./deadline.ts";
import {
  CommitInDoubt,
  ConnectionLost,
  DatabaseDown,
  hasCode,
  isOutage,
  isServerTrouble,
  SERIALIZATION_FAILURE,
  sqlStateOf,
  TIMED_OUT,
} from "./failure.ts";
import {
  GuardedTransaction,
  IN_FAILED_TRANSACTION,
  type LentTransaction,
  NeedsIsolation,
} from "./guarded-transaction.ts";

/** What a handler works with, and only until it returns or its deadline passes. */
export interface Session {
  readonly transaction: LentTransaction;
  readonly deadline: Deadline;
}

export interface Script {
  /** A statement that shares BEGIN's round trip. `body` gets its result. */
  readonly opening?: Statement;
  body(session: Session & { readonly transaction: GuardedTransaction }, opened: Answer | undefined): unknown;
  /** Statements that share COMMIT's round trip. */
  closing?(facts: { seesLatestCommits: boolean }): Statement[];
  /** Start even while draining, because an outside call's result is in hand. */
  readonly isUrgent?: boolean;
  readonly isolation?: Isolation;
  /** A shorter deadline than the consumer's. */
  readonly timeoutSeconds?: number;
}

interface Begun {
  readonly connection: Connection;
  readonly session: SessionState;
  readonly surroundings: Surroundings;
  /** The result of the statement before the last. */
  readonly opened: Answer | undefined;
  readonly isDirect: boolean;
  /** When the connection was taken from the pool, by `performance.now()`. */
  readonly takenAt: number;
}

/** Who gets a transaction's connection after it, and the transaction that was begun there for them. */
interface Handover {
  next?: Waiter<Script | undefined, Begun>;
  begun?: Begun;
}

/** The server's limit comes after the worker's own, which can name the cause. */
const SERVER_MARGIN_MS = 500;
/**
 * Under load, COMMIT and the next job's BEGIN share a round trip, which saves one in three. A pooler
 * cannot give that connection to anyone else meanwhile, and we cannot see who waits for it. So the
 * chain is broken after this long.
 */
const LONGEST_CHAIN_MS = { pooled: 50, direct: 1000 };
/** A transaction that could not be serialized usually can at once, so it does not go back to the queue. */
const TRIES_TO_SERIALIZE = 8;
const READ_ONLY = "The server is read-only.";
const BEGIN = prepared("begin");
const BEGIN_JOB = prepared("select onceward.begin_job($1) as session");

const seesLatestCommits = ({ isolation }: SessionState): boolean => isolation.startsWith("read ");

interface TransactionsOptions {
  readonly share: PoolShare;
  readonly waitWatch: WaitWatch;
  readonly timeoutSeconds: number;
  readonly isolation?: Isolation;
}

/** Runs handlers in transactions with a deadline, a bounded number at once. */
export class Transactions {
  readonly #pool: Pool;
  readonly #waitWatch: WaitWatch;
  readonly #timeoutSeconds: number;
  readonly #limitMs: number;
  readonly #beginJob: Bound;
  readonly #isolation: Isolation | undefined;
  /** A transaction's wait here counts against no deadline. One with no script wants only a slot in the pool. */
  readonly #queue: ConnectionQueue<Script | undefined, Begun>;
  readonly #catalog = new CatalogWatch();

  constructor(pool: Pool, options: TransactionsOptions) {
    this.#pool = pool;
    this.#waitWatch = options.waitWatch;
    this.#timeoutSeconds = options.timeoutSeconds;
    this.#limitMs = Math.ceil(options.timeoutSeconds * 1000 + SERVER_MARGIN_MS);
    this.#beginJob = BEGIN_JOB.with(String(this.#limitMs));
    this.#isolation = options.isolation;
    this.#queue = new ConnectionQueue(options.share);
  }

  /** Returns only after a COMMIT that the server confirmed, with the last closing statement's result. */
  async run(stop: StopSignals, asked: Script): Promise<Answer | undefined> {
    for (let tries = 1, script = asked; ; tries += 1) {
      try {
        return await this.#runOnce(stop, script);
      } catch (error) {
        const mayTryAgain = tries < TRIES_TO_SERIALIZE && error instanceof CouldNotSerialize;
        if (error instanceof NeedsIsolation) script = { ...script, isolation: error.isolation };
        else if (mayTryAgain) await pause(Math.random() * backoff(tries, 10, 200), stop.aborted);
        else throw error instanceof CouldNotSerialize ? error.cause : error;
      }
    }
  }

  /** For a handler's connection outside any of these transactions. Call the result once, to give the slot back. */
  async takeSlot(): Promise<() => void> {
    // Its deadline is running, and if that passed in this line, its outside call would be unknown.
    await this.#queue.enter(undefined, { goesAhead: true });
    return () => this.#queue.leave();
  }

  async #runOnce(stop: StopSignals, script: Script): Promise<Answer | undefined> {
    let begun = await this.#queue.enter(script);
    const handover: Handover = {};
    try {
      if (stop.draining.aborted && !script.isUrgent) {
        await begun?.connection.rollBack();
        throw new WorkerStopping();
      }
      begun ??= await this.#begin(script);
      const ours = begun;
      // The commit is watched too, since deferred constraints wait for locks there.
      return await this.#waitWatch.watch((waits) => this.#runAndCommit(stop, script, ours, waits, handover));
    } finally {
      this.#queue.leave(handover.next, handover.begun);
    }
  }

  async #runAndCommit(
    stop: StopSignals,
    script: Script,
    begun: Begun,
    waits: Waits,
    handover: Handover,
  ): Promise<Answer | undefined> {
    const { connection, session, takenAt } = begun;
    waits.pids.add(session.pid);
    const transaction = await this.#runBody(stop, script, begun, waits);

    const isLoose = seesLatestCommits(session);
    const closing = script.closing?.({ seesLatestCommits: isLoose }) ?? [];
    // An opening can fail, which leaves this commit in doubt. Only a job with no lease is sure to run again by itself.
    const mayBeInDoubt = closing.length > 0 && this.#queue.nextWish?.opening !== undefined;
    const mayChain = isLoose && !mayBeInDoubt && !transaction.isTainted;
    if (mayChain && this.#mayKeep(begun)) handover.next = this.#queue.takeNext();
    const own = closing.length > 0 ? [OWN_TIMEOUT, NO_LOCK_TIMEOUT, ...closing] : [];
    const ending = [...transaction.restoringStatements(), ...own, COMMIT];
    const results = await this.#commit(begun, transaction, ending, handover.next?.wish);
    if (handover.next?.wish) handover.begun = this.#headStartFrom(connection, results, takenAt);
    else if (transaction.isTainted) connection.destroy(new Error("A handler left something on it."));
    else connection.release();
    return results[ending.length - 2];
  }

  #mayKeep({ isDirect, takenAt }: Begun): boolean {
    const isUnwanted = isDirect && this.#pool.waitingCount === 0;
    return performance.now() - takenAt < (isUnwanted ? LONGEST_CHAIN_MS.direct : LONGEST_CHAIN_MS.pooled);
  }

  #openingStatements({ opening, isolation = this.#isolation }: Script): Statement[] {
    const begin = isolation ? prepared(`begin isolation level ${isolation}`) : BEGIN;
    const own = opening ? [OWN_TIMEOUT, opening] : [];
    return [begin, ...this.#catalog.openingStatements(), ...own, this.#beginJob];
  }

  #begunFrom(connection: Connection, results: Answer[], takenAt: number): Begun {
    const session = readSession(column.text(results.at(-1)?.rows[0]?.session ?? null));
    const surroundings = this.#catalog.read(results);
    const isDirect = connection.noteServer(session.pid);
    return { connection, session, surroundings, opened: results.at(-2), isDirect, takenAt };
  }

  /** None if the server has become read-only. The next job then begins by itself, and meets that as an outage. */
  #headStartFrom(connection: Connection, results: Answer[], takenAt: number): Begun | undefined {
    const begun = this.#begunFrom(connection, results, takenAt);
    if (!begun.session.isReadOnly) return begun;
    connection.destroy(new Error(READ_ONLY));
    return undefined;
  }

  async #begin(script: Script): Promise<Begun> {
    let connection: Connection | undefined;
    try {
      connection = await checkOut(this.#pool);
      const takenAt = performance.now();
      const results = await rejectAfter(connection.script(this.#openingStatements(script)), BOOKKEEPING_MS);
      const begun = this.#begunFrom(connection, results, takenAt);
      if (begun.session.isReadOnly) throw new Error(READ_ONLY);
      return begun;
    } catch (error) {
      if (sqlStateOf(error) === SERIALIZATION_FAILURE) {
        await connection?.rollBack();
        throw new CouldNotSerialize(error);
      }
      // After a switchover, a new connection may find the new primary.
      connection?.destroy(error as Error);
      // From now on no statement is kept, so this happens once to each connection at most.
      if (sqlStateOf(error) === NO_SUCH_STATEMENT) return this.#begin(script);
      throw isOutage(error) ? new DatabaseDown("The database failed.", { cause: error }) : error;
    }
  }

  async #runBody(stop: StopSignals, script: Script, begun: Begun, waits: Waits): Promise<GuardedTransaction> {
    const transaction = new GuardedTransaction(
      begun.connection,
      begun.session,
      this.#limitMs,
      begun.surroundings,
    );
    try {
      await withDeadline(script.timeoutSeconds ?? this.#timeoutSeconds, stop.aborted, async (deadline) => {
        try {
          await waits.run(() => script.body({ transaction, deadline }, begun.opened));
        } finally {
          await transaction.close();
          deadline.check();
        }
      });
      transaction.assertSound();
      return transaction;
    } catch (error) {
      void transaction.close();
      const isCutOff =
        error instanceof DeadlinePassed || error instanceof WorkerStopping || error instanceof JobCancelled;
      throw isCutOff
        ? await this.#cutOff(error, begun, transaction)
        : await this.#rollBack(error, begun, transaction);
    }
  }

  /** Ends the transaction, and returns the error that says whose fault it was. */
  async #rollBack(error: unknown, { connection }: Begun, transaction: GuardedTransaction): Promise<unknown> {
    await connection.rollBack({ closes: transaction.isTainted });
    if (connection.lost) return new ConnectionLost("The connection was lost.", { cause: error });
    const { violation, conflict, serverTrouble } = transaction;
    if (violation instanceof NeedsIsolation) return violation;
    if (conflict) return new CouldNotSerialize(conflict);
    // A function can raise any code. One that says that the connection is gone is evidently wrong.
    if (serverTrouble && hasCode(serverTrouble, (code) => /^5[38]/.test(code))) {
      return new DatabaseDown("The database failed.", { cause: serverTrouble });
    }
    return hasCode(error, (code) => code === IN_FAILED_TRANSACTION) ? new SwallowedError() : error;
  }

  /** The same for a handler that is still running. */
  async #cutOff(
    error: DeadlinePassed | WorkerStopping | JobCancelled,
    { connection, session }: Begun,
    transaction: GuardedTransaction,
  ): Promise<unknown> {
    const wasOursWaiting = transaction.isInOwnStatement;
    connection.destroy(error);
    // The server would notice the closed connection only when its statement ends.
    await endTransaction(this.#pool, session);
    if (!(error instanceof DeadlinePassed) || error.stalled) return error;
    // In a failover, packets may just vanish, and that looks like a slow handler.
    if (!(await databaseAnswers(this.#pool)))
      return new DatabaseDown("The database failed.", { cause: error });
    if (transaction.standstill) return new Error(transaction.standstill, { cause: error });
    return wasOursWaiting
      ? new ConnectionLost("The database kept publish waiting.", { cause: error })
      : error;
  }

  async #commit(
    { connection }: Begun,
    { isTainted }: GuardedTransaction,
    ending: Statement[],
    next: Script | undefined,
  ): Promise<Answer[]> {
    try {
      const statements = next ? [...ending, ...this.#openingStatements(next)] : ending;
      const answering = connection.script(statements, { dropsPrepared: isTainted });
      const results = await rejectAfter(answering, BOOKKEEPING_MS + this.#limitMs);
      assertCommitted(results[ending.length - 1]);
      return results;
    } catch (error) {
      const state = sqlStateOf(error);
      if (state) await connection.rollBack({ closes: isTainted });
      else connection.destroy(error as Error);
      if (error instanceof SwallowedError || state === IN_FAILED_TRANSACTION) throw new SwallowedError();
      if (!state || connection.lost) throw new ConnectionLost("The connection was lost.", { cause: error });
      if (state === NO_SUCH_STATEMENT) throw new CommitInDoubt(error);
      if (isServerTrouble(state)) throw new DatabaseDown("The database failed.", { cause: error });
      if (next?.opening) throw new CommitInDoubt(error);
      if (state === TIMED_OUT)
        throw new ConnectionLost("The database kept the commit waiting.", { cause: error });
      throw state === SERIALIZATION_FAILURE ? new CouldNotSerialize(error) : error;
    }
  }
}

class CouldNotSerialize extends Error {
  constructor(cause: unknown) {
    super("The transaction could not be serialized.", { cause });
  }
}
