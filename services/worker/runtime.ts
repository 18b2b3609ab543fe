import { createTableRelationsHelpers, extractTablesRelationalConfig } from "drizzle-orm";
import { drizzle, type NodePgDatabase, NodePgSession, NodePgTransaction } from "drizzle-orm/node-postgres";
import { PgDialect } from "drizzle-orm/pg-core";
import type { Pool } from "pg";
import type { Logger } from "pino";
import { asDrizzleClient, surviveLostConnections, withDatabase } from "../../db/connection.ts";
import { addCounts, isPaused, noteBreakerOpen } from "../../db/fleet.ts";
import type { AppDefinition } from "../app/app.ts";
import type { ConsumerDefinition, Transaction } from "../app/consumer.ts";
import { DefinitionError } from "../app/errors.ts";
import { embeddedMetrics, WORKER_METRICS } from "../app/metrics.ts";
import { type ConsumerPlan, consumerNamed, LOCAL_STAGE, planApp } from "../app/topology.ts";
import { messageOf } from "../runtime/outage-log.ts";
import { createLogger, type ServiceOptions } from "../runtime/service.ts";
import { Breaker } from "./breaker.ts";
import { withDeadline } from "./deadline.ts";
import { Tally } from "./tally.ts";
import { type Session, Transactions } from "./transaction.ts";

type Tables = Record<string, unknown>;

export interface ConsumerOptions extends ServiceOptions {
  /** The consumer's name. */
  readonly consumer: string;
  /** `process.env` by default. */
  readonly environment?: Readonly<Record<string, string | undefined>>;
  /** By default they are read from `environment`. */
  readonly secrets?: Readonly<Record<string, string>>;
}

const PROBE_SECONDS = 5;

function transactionMaker({
  drizzle: config,
}: ConsumerDefinition): (session: Session) => Transaction<Tables> {
  const dialect = new PgDialect({ casing: config?.casing });
  const fullSchema = config?.schema;
  const relations = fullSchema && extractTablesRelationalConfig(fullSchema, createTableRelationsHelpers);
  const schema = relations && {
    fullSchema,
    schema: relations.tables,
    tableNamesMap: relations.tableNamesMap,
  };
  return (session) => {
    const drizzleSession = new NodePgSession(asDrizzleClient(session), dialect, schema);
    return new NodePgTransaction(dialect, drizzleSession, schema) as unknown as Transaction<Tables>;
  };
}

/** One consumer in one process: all that its jobs share, whoever brings the messages. */
export class Runtime {
  readonly app: AppDefinition;
  readonly stage: string;
  readonly plan: ConsumerPlan;
  readonly pool: Pool;
  readonly log: Logger;
  readonly tally: Tally;
  readonly breaker: Breaker;
  readonly transactions: Transactions;
  readonly transactionOn: (session: Session) => Transaction<Tables>;
  readonly db: NodePgDatabase<Tables>;
  /** False on Lambda, whose poller cannot be told to wait. */
  readonly canStopReceiving: boolean;
  client: unknown;
  /** Undefined until the database has answered once. */
  paused: boolean | undefined;
  /** Called when there may be room for more messages. */
  onChange: () => void = () => {};
  readonly #options: ConsumerOptions;
  readonly #prefix: string;
  readonly #stopping: AbortSignal;
  #probing: Promise<unknown> | undefined;

  constructor(
    options: ConsumerOptions,
    stopping: AbortSignal,
    { canStopReceiving }: { canStopReceiving: boolean },
  ) {
    const topology = planApp(options.app, options.stage);
    this.#options = options;
    this.#prefix = topology.prefix;
    this.#stopping = stopping;
    this.canStopReceiving = canStopReceiving;
    this.app = options.app;
    this.stage = options.stage;
    this.pool = options.pool;
    this.plan = consumerNamed(topology, options.consumer);
    const { definition, settings } = this.plan;
    this.log = (options.log ?? createLogger()).child({ consumer: definition.name });
    this.tally = new Tally(this.log, this.stage === LOCAL_STAGE);
    const lanes = Math.max(1, Math.min(settings.poolSize, this.pool.options.max) - 1);
    this.transactions = new Transactions(this.pool, lanes, settings.timeoutSeconds);
    this.transactionOn = transactionMaker(definition);
    this.db = drizzle({ client: this.pool, ...definition.drizzle });
    this.breaker = new Breaker({
      canOpen: canStopReceiving,
      concurrency: settings.concurrency,
      log: this.log,
      stopping,
      probe: (dependency) => (dependency === "database" ? this.#readPause() : this.probe()),
      onChange: () => this.onChange(),
    });
    surviveLostConnections(this.pool);
  }

  get acceptsWork(): boolean {
    return this.paused === false && !this.breaker.isOpen;
  }

  async setUp(): Promise<void> {
    const { definition } = this.plan;
    const environment = { ...definition.environment, ...(this.#options.environment ?? process.env) };
    const secrets: Record<string, string> = {};
    const problems = [];
    for (const name of definition.secrets ?? []) {
      const value = this.#options.secrets?.[name] ?? environment[name];
      if (value) secrets[name] = value;
      else problems.push(`the secret ${name} has no value. Set the variable ${name}.`);
    }
    if (problems.length > 0) throw new DefinitionError(`Consumer "${definition.name}"`, problems);
    this.client = await definition.setup?.({ stage: this.stage, secrets, environment });
  }

  /** Throws if the consumer's probe does. Jobs that fail together share one call. */
  probe(): Promise<unknown> {
    this.#probing ??= withDeadline(PROBE_SECONDS, this.#stopping, ({ signal }) =>
      this.plan.definition.probe?.({ client: this.client, signal: signal() }),
    ).finally(() => {
      this.#probing = undefined;
    });
    return this.#probing;
  }

  databaseFailed(error: unknown): void {
    this.breaker.open("database", messageOf(error));
  }

  /** Reads the fleet's pause switch, and shares this worker's numbers and breaker. */
  async sync(): Promise<void> {
    const { name } = this.plan;
    const counts = this.tally.takeActivity();
    const { reason } = this.breaker;
    this.tally.breakerWasOpen ||= reason !== undefined;
    try {
      await this.#readPause();
      if (counts) await withDatabase(this.pool, (db) => addCounts(db, name, counts));
      if (reason) await withDatabase(this.pool, (db) => noteBreakerOpen(db, name, reason));
    } catch (error) {
      this.databaseFailed(error);
    }
    this.onChange();
  }

  emitMetrics(): void {
    const values = this.tally.takeMetrics(this.plan.settings.concurrency);
    this.#options.onMetrics?.(
      embeddedMetrics(WORKER_METRICS, { App: this.#prefix, Consumer: this.plan.name }, values),
    );
  }

  async #readPause(): Promise<void> {
    this.paused = await withDatabase(this.pool, (db) => isPaused(db, this.plan.name));
  }
}
