import type { QueryConfig, QueryResult } from "pg";
import type { Connection } from "../../../db/connection.ts";
import { prepared, type Statement } from "../../../db/prepared.ts";
import { TEXT_ONLY } from "../../../db/rows.ts";
import type { SessionState } from "../../../db/sessions.ts";
import type { Isolation } from "../../app/consumer.ts";
import { withCallSite } from "./call-site.ts";
import type { Surroundings } from "./catalog-watch.ts";
import { type Command, commandsIn, isOrdinary, type Modes, ordinary, type Plain } from "./commands.ts";
import { combined, hasEffects } from "./effects.ts";
import { isServerTrouble, SERIALIZATION_FAILURE, sqlStateOf } from "./failure.ts";
import { JobSession } from "./job-session.ts";
import type { Ask } from "./local-settings.ts";
import { CHECK_CONSTRAINTS, NestedTransactions } from "./nested-transactions.ts";
import { Scopes, type Step, type Within } from "./scopes.ts";

export { IN_FAILED_TRANSACTION } from "./nested-transactions.ts";

/** A level cannot change once a transaction has read, so the handler is run again at the one that it asks for. */
export class NeedsIsolation extends Error {
  override readonly name = "NeedsIsolation";
  readonly isolation: Isolation;

  constructor(isolation: Isolation) {
    super(`The handler asked for ${isolation}, so it starts again in such a transaction.`);
    this.isolation = isolation;
  }
}

/** A handler set or made something that the next one in a shared transaction would find. */
export class ChangedSession extends Error {
  override readonly name = "ChangedSession";

  constructor() {
    super("A handler changed a setting, its role or its session.");
  }
}

/** What a handler may do with the transaction. */
export type LentTransaction = Pick<GuardedTransaction, "query" | "ownQuery" | "inTurn" | "queryInTurn">;

type Query = string | QueryConfig;

const STRICTNESS = ["repeatable read", "serializable"];
const ENDED = "This transaction has ended, so it takes no more queries.";
const STANDSTILL =
  "The handler's time ran out while a statement waited for a nested transaction that did nothing. If that transaction awaits work that was started outside it, each waits for the other: start the work inside it, or await it first.";
const OUTSIDER_UNDONE =
  "A ROLLBACK would also undo a statement that may have been sent beside its transaction, so nothing was written. Use tx.transaction in place of BEGIN, or await one before the other.";

/** Encloses a handler's own savepoints in a shared transaction, where the next could roll back to one and undo its work. */
const ENCLOSURE = "savepoint onceward_enclosure";
const answer = (command: string): QueryResult => ({ command, rowCount: null, oid: 0, rows: [], fields: [] });
const isEnding = ({ kind }: Command): boolean => kind === "commit" || kind === "rollback";

function stepOf(commands: readonly Command[] | undefined): Step {
  if (commands?.some(({ kind }) => kind === "begin")) return "begins";
  return commands?.some(isEnding) ? "ends" : "neither";
}

/**
 * The job's transaction as a handler gets it, whichever library it hands it to. BEGIN, COMMIT and
 * ROLLBACK become savepoints that run one at a time, settings last only as long as the job, and it takes no
 * query once the handler has returned.
 */
export class GuardedTransaction {
  /** The handler did something that fails the job even if it swallows the error. */
  violation: Error | undefined;
  /** The server itself is in trouble, by an error that came over this very connection. */
  serverTrouble: Error | undefined;
  /** The whole transaction must start again, even if a nested one caught this and went on. */
  conflict: Error | undefined;
  /** Why a handler that was cut off got no further, if it was waiting for itself. */
  standstill: string | undefined;
  /** One of Onceward's statements is waiting for its answer. */
  isInOwnStatement = false;
  readonly #connection: Connection;
  readonly #began: SessionState;
  readonly #ask: Ask = async (...statements) =>
    [await this.#send({ text: statements.join(";"), types: TEXT_ONLY })].flat();
  readonly #session: JobSession;
  readonly #nested = new NestedTransactions(this.#ask);
  readonly #scopes = new Scopes(this.#nested, () => {
    this.violation ??= new Error(OUTSIDER_UNDONE);
  });
  /** Set while something that takes several round trips is under way, which later queries must follow. */
  #busy: Promise<unknown> | undefined;
  #unanswered = 0;
  #enclosure: "unneeded" | "unmade" | "made" = "unneeded";
  #isClosed = false;

  constructor(connection: Connection, session: SessionState, limitMs: number, surroundings: Surroundings) {
    this.#connection = connection;
    this.#began = session;
    this.#session = new JobSession(this.#ask, session, limitMs, surroundings);
  }

  /** Something would stay on the connection, so it must not go back to the pool. */
  get isTainted(): boolean {
    return this.#session.isTainted;
  }

  readonly query = (query: Query, values?: unknown[]): Promise<QueryResult> =>
    withCallSite(
      this.#take(query, values, (step, send) => this.#scopes.send(step, send)),
      this.query,
    );

  /** Runs `work` while nothing else of the job does, but for what it starts itself. */
  readonly inTurn = <Value>(work: (within: Within) => PromiseLike<Value>): Promise<Value> =>
    this.#scopes.take(work);

  /** For a client that puts its statements and transactions in `inTurn` itself. */
  readonly queryInTurn = (query: Query, values?: unknown[]): Promise<QueryResult> =>
    this.#take(query, values, (step, send) => {
      if (step === "begins") return this.#scopes.beginInScope(send);
      return step === "ends" ? this.#scopes.afterInner(send) : send();
    });

  /** For Onceward's own statements, such as `publish`: they run under the worker's role, not the handler's. */
  ownQuery(config: QueryConfig): Promise<QueryResult> {
    const send = (): Promise<QueryResult> => {
      this.isInOwnStatement = true;
      return this.#send(config).finally(() => {
        this.isInOwnStatement = false;
      });
    };
    return this.#scopes.send("neither", () =>
      this.#isClosed ? Promise.reject(new Error(ENDED)) : this.#inOrder(() => this.#session.asWorker(send)),
    );
  }

  /** Takes no more queries. Resolves when those that it has taken are on their way, in order. */
  close(): Promise<unknown> | undefined {
    this.#isClosed = true;
    this.#scopes.close();
    if (this.#scopes.hasWaiters) {
      if (this.#unanswered === 0) this.standstill = STANDSTILL;
      this.#refuseWaiters();
    }
    return this.#busy;
  }

  /** Call it once the handler has returned. Throws whatever the handler swallowed or left unfinished. */
  assertSound(): void {
    const swallowed = this.violation ?? this.conflict;
    if (swallowed) throw swallowed;
    if (this.#nested.depth > 0)
      throw new Error(
        "The handler returned after a BEGIN with no COMMIT or ROLLBACK, so nothing was written.",
      );
    if (this.#nested.isInCallback)
      throw new Error(
        "The handler returned before a nested transaction ended, so nothing was written. Await it.",
      );
  }

  /** Runs one of several handlers, and throws unless it leaves the transaction as the next expects it. */
  async lend(handler: (transaction: LentTransaction) => unknown): Promise<void> {
    let hasReturned = false;
    this.#enclosure = "unmade";
    const refuse = (): Promise<never> => Promise.reject(new Error(ENDED));
    try {
      await handler({
        query: (query, values) => (hasReturned ? refuse() : this.query(query, values)),
        queryInTurn: (query, values) => (hasReturned ? refuse() : this.queryInTurn(query, values)),
        ownQuery: (config) => (hasReturned ? refuse() : this.ownQuery(config)),
        inTurn: (work) => (hasReturned ? refuse() : this.inTurn(work)),
      });
    } finally {
      hasReturned = true;
    }
    if (this.#scopes.hasWaiters) void this.close();
    await this.#busy;
    this.assertSound();
    // Its deferred triggers must see neither the next job's rows nor its settings.
    const isPending = this.#session.catalog?.hasDeferredTriggers && !(await this.#nested.passesConstraints());
    if (
      isPending ||
      this.#nested.readOnlySavepoint ||
      this.#nested.doubt ||
      (await this.#session.hasChanged())
    )
      throw new ChangedSession();
    await this.#dropSavepoints();
  }

  /** Gives the transaction back to Onceward, as it was when the handler got it. */
  restoringStatements(): Statement[] {
    const readOnly = this.#nested.readOnlySavepoint;
    return [
      ...(readOnly ? [`release ${readOnly}`] : []),
      // Deferred triggers belong to the handler, so they run under its role.
      prepared(CHECK_CONSTRAINTS),
      ...this.#session.restoringStatements(),
    ];
  }

  #refuseWaiters(): void {
    this.violation ??= new Error(
      "The handler returned while a statement still waited for a nested transaction, so nothing was written. Await every query.",
    );
    this.#scopes.dismiss();
  }

  async #dropSavepoints(): Promise<void> {
    this.#nested.failedCommits = 0;
    if (this.#enclosure === "made") await this.#ask(`release ${ENCLOSURE}`);
  }

  #take(
    query: Query,
    values: unknown[] | undefined,
    whenLetIn: (step: Step, send: () => Promise<QueryResult>) => Promise<QueryResult>,
  ): Promise<QueryResult> {
    const text = typeof query === "string" ? query : query?.text;
    const given = values ?? (typeof query === "string" ? undefined : query?.values) ?? [];
    const commands =
      typeof text !== "string" || isOrdinary(text)
        ? undefined
        : commandsIn(text, given, this.#began.hasStandardStrings);
    // A cursor or a stream must reach `pg` as it is. Neither can hold two statements.
    const isStream = typeof query === "object" && query !== null && "submit" in query;
    if (isStream && (commands ?? []).every(({ kind }) => kind === "plain")) {
      const refusal = this.#refusal();
      if (refusal) return refusal;
      const send = (): Promise<QueryResult> => this.#stream(query, values, commands as Plain[] | undefined);
      // It is refused only when the job has failed already.
      whenLetIn("neither", () => this.#refusal() ?? this.#inOrder(send)).catch(() => {});
      // `pg` too returns it at once, and starts it later.
      return query as unknown as Promise<QueryResult>;
    }

    if (this.#isClosed) return Promise.reject(new Error(ENDED));
    return whenLetIn(stepOf(commands), () => {
      const refusal = this.#refusal();
      if (refusal) return refusal;
      if (!commands && !this.#busy && !this.#nested.doubt && this.#session.isOrdinary(text ?? "")) {
        this.#session.noteStatement(text ?? "");
        return this.#send(query, values);
      }
      // The server refuses several statements with parameters, and answers none with an empty result.
      const isForServer = commands?.length === 0 || ((commands?.length ?? 1) > 1 && given.length > 0);
      return this.#inOrder(() =>
        isForServer || typeof text !== "string"
          ? this.#send(query, values)
          : this.#runCommands(commands ?? [ordinary(text)], isStream ? text : query, values),
      );
    });
  }

  #refusal(): Promise<never> | undefined {
    if (this.#isClosed) return Promise.reject(new Error(ENDED));
    // A handler's own loop of retries would meet the same conflict for ever, in the same snapshot.
    if (this.conflict) return Promise.reject(new Error("After a conflict, the whole handler starts again."));
    return undefined;
  }

  async #stream(
    query: QueryConfig,
    values: unknown[] | undefined,
    commands: Plain[] = [],
  ): Promise<QueryResult> {
    // What it does can be neither made local nor followed.
    const isNotable = commands.some(({ effects }) => hasEffects(effects));
    this.#session.isTainted ||=
      isNotable || this.#session.catalog?.effectsBehind(query.text ?? "") !== undefined;
    return this.#connection.query(query, values);
  }

  #inOrder(work: () => Promise<QueryResult>): Promise<QueryResult> {
    const result = this.#busy ? this.#busy.then(work) : work();
    const leave = (): void => {
      if (this.#busy === busy) this.#busy = undefined;
    };
    const busy = result.then(leave, leave);
    this.#busy = busy;
    return result;
  }

  async #send(query: Query, values?: unknown[]): Promise<QueryResult> {
    this.#unanswered += 1;
    try {
      return await this.#connection.query(query, values);
    } catch (error) {
      const state = sqlStateOf(error) ?? "";
      if (isServerTrouble(state)) this.serverTrouble ??= error as Error;
      if (state === SERIALIZATION_FAILURE && STRICTNESS.includes(this.#began.isolation))
        this.conflict ??= error as Error;
      throw error;
    } finally {
      this.#unanswered -= 1;
    }
  }

  /** Like `pg`, it answers several statements with a list of results. */
  async #runCommands(commands: Command[], query: Query, values?: unknown[]): Promise<QueryResult> {
    const config =
      typeof query === "string" ? {} : commands.length > 1 ? { ...query, name: undefined } : query;
    const results = [];
    let isBegun = false;
    for (const [at, command] of commands.entries()) {
      const catalog = await this.#session.prepare();
      const { doubt } = this.#nested;
      if (doubt)
        this.#refuse(
          new Error(
            `The handler cannot go on after its COMMIT, because ${doubt}. Use tx.transaction in place of BEGIN and COMMIT: what it sets and makes lasts until the job ends.`,
          ),
        );
      // The server takes the statements that stand before a BEGIN, in the same text, into its transaction.
      const next = commands.slice(at).find((later) => later.kind === "begin" || isEnding(later));
      if (!isBegun && next?.kind === "begin" && (next === command || this.#nested.depth === 0)) {
        this.#requireIsolation(next);
        await this.#nested.begin(catalog);
        isBegun = true;
      }
      results.push(await this.#run(command, config, values));
      if (command.kind === "begin") isBegun = false;
    }
    return (results.length === 1 ? results[0] : results) as QueryResult;
  }

  async #run(command: Command, config: Partial<QueryConfig>, values?: unknown[]): Promise<QueryResult> {
    switch (command.kind) {
      case "plain":
        return this.#runPlain(command, { ...config, text: command.text }, values);
      case "begin":
        await this.#setAccess(command);
        return answer("BEGIN");
      case "set_modes":
        this.#requireIsolation(command);
        if (command.isDefault && command.isReadOnly && (this.#nested.depth > 0 || this.#nested.isInCallback))
          this.#refuse(new Error("A handler cannot make its later transactions read-only from inside one."));
        await this.#setAccess(command);
        return answer("SET");
      case "commit":
      case "rollback":
        return answer(await this.#end(command));
      case "prepare":
        return this.#refuse(
          new Error("The handler ended its transaction with PREPARE TRANSACTION. Leave that to Onceward."),
        );
    }
  }

  async #runPlain(command: Plain, config: QueryConfig, values?: unknown[]): Promise<QueryResult> {
    const { text, savepoint, cursor, setsConstraints, changesCatalog } = command;
    const isNested = this.#nested.depth > 0;
    // One that is made after a BEGIN ends with it.
    if (savepoint?.action === "savepoint" && this.#enclosure === "unmade" && !isNested) {
      await this.#ask(ENCLOSURE);
      this.#enclosure = "made";
    }
    const catalog = await this.#session.prepare();
    const behind = changesCatalog ? undefined : catalog.effectsBehind(text);
    const recording = isNested ? command.recording : undefined;
    const own = recording?.effects ?? command.effects;
    const effects = behind ? combined([own, behind]) : own;
    const sent = recording ? { ...config, name: undefined, text: recording.text } : config;
    let result = answer("");
    const made = await this.#nested.track(text, effects, async () => {
      result = await this.#session.run(text, effects, () => this.#send(sent, values));
    });
    this.#session.noteOutcome(command, effects, made, { isNested });

    if (savepoint) this.#nested.noteSavepoint(savepoint.action, savepoint.name);
    if (cursor) this.#nested.noteCursor(cursor);
    if (setsConstraints) this.#nested.noteConstraintModes(text);
    if (changesCatalog) this.#nested.noteCatalog(catalog, await this.#session.readCatalog());
    return result;
  }

  #refuse(violation: Error): never {
    this.violation ??= violation;
    throw violation;
  }

  #requireIsolation({ isolation }: Modes): void {
    if (isolation && STRICTNESS.indexOf(isolation) > STRICTNESS.indexOf(this.#began.isolation)) {
      this.#refuse(new NeedsIsolation(isolation));
    }
  }

  /** READ ONLY ends with its savepoint, so that the job can still be completed. */
  async #setAccess({ isReadOnly }: Modes): Promise<void> {
    if (isReadOnly) await this.#nested.makeReadOnly();
    if (isReadOnly === false && this.#nested.readOnlySavepoint)
      this.#refuse(
        new Error("The handler made its transaction read-only, so it cannot go back to READ WRITE."),
      );
  }

  async #end({ kind, chains }: Command & { kind: "commit" | "rollback" }): Promise<string> {
    const nested = this.#nested;
    if (nested.depth === 0 && kind === "rollback" && nested.failedCommits > 0) {
      nested.failedCommits -= 1;
      return "ROLLBACK";
    }
    if (nested.depth === 0) {
      this.#refuse(
        new Error(
          `The handler ended its transaction itself, by a ${kind.toUpperCase()} with no BEGIN. Leave that to Onceward.`,
        ),
      );
    }
    const isReadOnly = nested.isInnermostReadOnly;
    const onUnfinished = (cause: unknown): never =>
      this.#refuse(new Error("A nested COMMIT could not end its settings or temporary tables.", { cause }));
    this.#session.noteStatement(kind);
    const outcome = kind === "commit" ? await nested.commit(onUnfinished) : await nested.rollBack();
    if (chains) await nested.begin(await this.#session.prepare());
    if (chains && isReadOnly) await nested.makeReadOnly();
    return outcome ?? "ROLLBACK";
  }
}
