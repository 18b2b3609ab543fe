import type { EventEmitter } from "node:events";
import type { PoolClient, Query } from "pg";
import { serialize } from "pg-protocol";
import { hasValues, type Prepared, type Statement, textOf } from "./prepared.ts";
import type { TextRow } from "./rows.ts";

// `pg` sends one statement with parameters in a round trip. This sends several in one write, and where the server's
// process stays ours, it has the server keep those that every job needs.

/** What a script's statement gave, with its values as text. */
export interface Answer {
  /** The first word of its tag, such as "COMMIT". */
  readonly command: string;
  readonly rowCount: number | null;
  readonly rows: TextRow[];
}

type PgClient = PoolClient & { connection: EventEmitter; host: string; port: number; database: string };

/** What the server has kept, for each client that is known to talk to it directly. */
const keptBy = new WeakMap<PoolClient, Set<Prepared>>();
/** The databases on which a statement has gone missing. */
const forgetful = new Set<string>();

const databaseOf = ({ host, port, database }: PgClient): string => `${host}:${port}/${database}`;

/** Call it once a client is known to have a server process to itself. A pooler might lose a statement. */
export function keepStatements(client: PoolClient): void {
  if (keptBy.has(client) || forgetful.has(databaseOf(client as PgClient))) return;
  const kept = new Set<Prepared>();
  keptBy.set(client, kept);
  // The pool may be an app's, which may clear its connections.
  (client as PgClient).connection.on("commandComplete", ({ text }: { text: string }) => {
    if (text.startsWith("DEALLOCATE") || text === "DISCARD ALL") kept.clear();
  });
}

/** Something that cannot be seen has dropped a statement, such as a function, or a proxy that passes for direct. */
export const NO_SUCH_STATEMENT = "26000";

const DESCRIBE = serialize.describe({ type: "P" });
const EXECUTE = serialize.execute();

function messagesOf(statements: readonly Statement[], kept: Set<Prepared> | undefined): Buffer[] {
  const messages: Buffer[] = [];
  for (const statement of statements) {
    const values = hasValues(statement) ? statement.values : undefined;
    const one = hasValues(statement) ? statement.prepared : statement;
    if (!kept || typeof one === "string") {
      messages.push(serialize.parse({ text: textOf(one) }), serialize.bind({ values }), DESCRIBE, EXECUTE);
      continue;
    }
    const { name, text } = one;
    // Closing a statement that does not exist is no error, and parsing one that does is.
    if (!kept.has(one)) messages.push(serialize.close({ type: "S", name }), serialize.parse({ name, text }));
    kept.add(one);
    messages.push(values ? serialize.bind({ statement: name, values }) : one.bindMessage);
    if (!one.columns) messages.push(DESCRIBE);
    messages.push(EXECUTE);
  }
  messages.push(serialize.sync());
  return messages;
}

type Callback = (error?: Error & { code?: string }) => void;

/**
 * Takes the place of the methods with which `pg` would send one statement, and build a result for each.
 *
 * An app's wrapper around `client.query` may take it for a plain config, and pass on a copy. So every method that
 * `pg` calls is an own property.
 */
function pipelineClass(Base: typeof Query) {
  const { emit, handleError, handleReadyForQuery } = Base.prototype as Query & Record<string, unknown>;
  return class Pipeline extends Base {
    readonly answers: Answer[] = [];
    override readonly emit = emit;
    readonly handleError = handleError;
    readonly handleReadyForQuery = handleReadyForQuery;
    readonly #statements: readonly Statement[];
    readonly #kept: () => Set<Prepared> | undefined;
    #columns: readonly string[] | undefined;
    #rows: TextRow[] = [];

    constructor(statements: readonly Statement[], kept: () => Set<Prepared> | undefined, callback: Callback) {
      // The text is only for those who watch the client, such as a tracer.
      super(statements.map(textOf).join(";"), callback);
      this.#statements = statements;
      this.#kept = kept;
    }

    override submit: Query["submit"] = ({ stream }) => {
      if (stream.writable) stream.write(Buffer.concat(messagesOf(this.#statements, this.#kept())));
    };

    /** The one whose answer is arriving. */
    get #prepared(): Prepared | undefined {
      const statement = this.#statements[this.answers.length] as Statement;
      if (typeof statement === "string") return undefined;
      return hasValues(statement) ? statement.prepared : statement;
    }

    readonly handleRowDescription = ({ fields }: { fields: { name: string }[] }): void => {
      this.#columns = fields.map(({ name }) => name);
    };

    readonly handleDataRow = ({ fields }: { fields: (string | null)[] }): void => {
      const row: TextRow = {};
      const columns = this.#columns ?? this.#prepared?.columns ?? [];
      for (let at = 0; at < columns.length; at += 1) row[columns[at] as string] = fields[at] ?? null;
      this.#rows.push(row);
    };

    readonly handleCommandComplete = ({ text }: { text: string }): void => {
      const prepared = this.#prepared;
      if (prepared) prepared.columns ??= this.#columns ?? [];
      // Such as "COMMIT", "SELECT 1" or "INSERT 0 1".
      const [first, last] = [text.indexOf(" "), text.lastIndexOf(" ")];
      const rowCount = first === -1 ? null : Number(text.slice(last));
      this.answers.push({ command: first === -1 ? text : text.slice(0, first), rowCount, rows: this.#rows });
      this.#columns = undefined;
      this.#rows = [];
    };
  };
}

/** By the `Query` of each copy of `pg`, since the pool may be from the app's. */
const pipelineClasses = new WeakMap<typeof Query, ReturnType<typeof pipelineClass>>();

/** `client.query` returns a pipeline as it is, where a wrapper around it expects a promise of the results. */
function passForPromise(pipeline: Query, answering: Promise<Answer[]>): void {
  const posing = pipeline as Query & Partial<Promise<Answer[]>>;
  // biome-ignore lint/suspicious/noThenProperty: It is meant to be awaited.
  posing.then = answering.then.bind(answering);
  posing.catch = answering.catch.bind(answering);
  posing.finally = answering.finally.bind(answering);
}

/** One round trip. After an error the server skips the rest. `mayKeep` must be false if a statement drops the kept ones. */
export function sendPipeline(
  client: PoolClient,
  statements: readonly Statement[],
  mayKeep: boolean,
): Promise<Answer[]> {
  const { Query: Base } = client.constructor as unknown as { Query: typeof Query };
  const Pipeline = pipelineClasses.get(Base) ?? pipelineClass(Base);
  pipelineClasses.set(Base, Pipeline);
  const { promise: answering, resolve, reject } = Promise.withResolvers<Answer[]>();
  const fail = (error: Error & { code?: string }): void => {
    // It cannot be told which of them the server has parsed.
    keptBy.get(client)?.clear();
    if (error.code === NO_SUCH_STATEMENT) {
      keptBy.delete(client);
      forgetful.add(databaseOf(client as PgClient));
    }
    reject(error);
  };
  const kept = (): Set<Prepared> | undefined => (mayKeep ? keptBy.get(client) : undefined);
  const pipeline: { answers: Answer[] } & Query = new Pipeline(statements, kept, (error) =>
    error ? fail(error) : resolve(pipeline.answers),
  );
  passForPromise(pipeline, answering);
  // A wrapper around the client may fail by itself.
  try {
    const sent: unknown = client.query(pipeline);
    if (sent instanceof Promise) sent.catch(fail);
  } catch (error) {
    reject(error);
  }
  return answering;
}
