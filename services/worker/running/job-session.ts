import type { QueryResult } from "pg";
import { prepared, type Statement } from "../../../db/prepared.ts";
import type { SessionState } from "../../../db/sessions.ts";
import { literal } from "../../../db/values.ts";
import { currentWaits } from "../waiting/waits.ts";
import type { Catalog } from "./catalog.ts";
import type { Surroundings } from "./catalog-watch.ts";
import type { Plain } from "./commands.ts";
import type { Effects } from "./effects.ts";
import {
  type Ask,
  block,
  changeSettings,
  RECORD,
  readSettings,
  type SettingValues,
} from "./local-settings.ts";
import type { MadeTable } from "./temporary-tables.ts";

const CHANGES_NO_ROLE = /^\s*(insert|update|delete)\b/i;

/**
 * Takes each of the session's advisory locks for the transaction as well. What was written under one is
 * not committed when the handler unlocks it, so the next holder would work on stale rows.
 */
const KEEP_LOCKS = `select case
    when objsubid = 1 and mode = 'ShareLock' then pg_advisory_xact_lock_shared(classid::bigint << 32 | objid::bigint)
    when objsubid = 1 then pg_advisory_xact_lock(classid::bigint << 32 | objid::bigint)
    when mode = 'ShareLock' then pg_advisory_xact_lock_shared(classid::int, objid::int)
    else pg_advisory_xact_lock(classid::int, objid::int) end
  from pg_catalog.pg_locks where locktype = 'advisory' and pid = pg_backend_pid()`;

/** DISCARD ALL, as far as a transaction can, but for the locks. Behind a pooler, closing our connection would not clear the server's. */
export const DISCARD = [
  "close all",
  "unlisten *",
  "deallocate all",
  "discard temp",
  "reset session authorization",
  "reset all",
];

export const UNLOCK = "select pg_catalog.pg_advisory_unlock_all()";

const CLEAR = [...DISCARD, KEEP_LOCKS, UNLOCK];

const RESTORE = prepared("select onceward.restore_session($1, $2, $3)");

/** A handler may shorten the server's limits, but not lift them. */
const keepDeadline = (limitMs: number): string =>
  block(`begin perform set_config(name, '${limitMs}', true)
    from unnest(array['statement_timeout', 'idle_in_transaction_session_timeout']) as name
    where extract(epoch from current_setting(name)::interval) * 1000 not between 1 and ${limitMs}; end`);

/** Follows what a handler does to its connection, so that neither Onceward nor a later job meets any of it. */
export class JobSession {
  /** Something would stay on the connection, so it must not go back to the pool. */
  isTainted = false;
  /** None until `prepare`, if it changed just before the job. */
  catalog: Catalog | undefined;
  readonly #ask: Ask;
  readonly #began: SessionState;
  readonly #limitMs: number;
  readonly #surroundings: Surroundings;
  /** The settings that the app's functions make, as the job found them. */
  #found: SettingValues;
  /** Those of them that a function may make for the whole session. */
  #sessionNames: readonly string[] = [];
  #isPrepared = false;
  #mayHaveSwitchedRole = false;
  #mayHaveSwitchedUser = false;
  #hasChanged = false;

  constructor(ask: Ask, began: SessionState, limitMs: number, surroundings: Surroundings) {
    this.#ask = ask;
    this.#began = began;
    this.#limitMs = limitMs;
    this.#surroundings = surroundings;
    this.#found = surroundings.settings;
    this.catalog = surroundings.catalog;
    if (this.catalog && this.#unread(this.catalog).length === 0) this.#start(this.catalog);
  }

  /** Reads what BEGIN's round trip could not, because the catalog was new. Call it before the handler's first statement. */
  async prepare(): Promise<Catalog> {
    const catalog = this.catalog ?? (await this.readCatalog());
    if (this.#isPrepared) return catalog;
    this.#found = new Map([...this.#found, ...(await readSettings(this.#ask, this.#unread(catalog)))]);
    this.#start(catalog);
    return catalog;
  }

  async readCatalog(): Promise<Catalog> {
    this.catalog = await this.#surroundings.readCatalog(this.#ask);
    return this.catalog;
  }

  /** Whether a statement that does nothing notable itself can be sent as it is. */
  isOrdinary(text: string): boolean {
    return this.#isPrepared && this.catalog?.effectsBehind(text) === undefined;
  }

  noteStatement(text: string): void {
    this.#mayHaveSwitchedRole ||= !CHANGES_NO_ROLE.test(text);
  }

  async run(text: string, effects: Effects, send: () => Promise<QueryResult>): Promise<QueryResult> {
    const maySet = (pattern: RegExp): boolean =>
      effects.settings.some(({ name }) => name === undefined || name === RECORD || pattern.test(name));
    this.noteStatement(text);
    this.isTainted ||= effects.outlasts;
    this.#mayHaveSwitchedRole ||= maySet(/^role$/);
    this.#mayHaveSwitchedUser ||= effects.settings.some(({ name }) => name === "session_authorization");
    if (effects.unlocks) await this.#ask(KEEP_LOCKS);
    const result = await send();
    if (maySet(/_timeout$/)) await this.#ask(keepDeadline(this.#limitMs));
    if (maySet(/^statement_timeout$/)) currentWaits()?.watchClosely();
    return result;
  }

  /** `effects` include those of the functions that the statement may have run. */
  noteOutcome(
    command: Plain,
    effects: Effects,
    made: readonly MadeTable[],
    { isNested }: { isNested: boolean },
  ): void {
    this.isTainted ||= made.some(({ onCommit }) => onCommit !== "drop");
    // Those that were found at the start are compared in the end.
    const settings = effects.settings.filter(({ name }) => name === undefined || !this.#found.has(name));
    const lastsTheJob = made.length > 0 || settings.length > 0 || command.cursor || command.setsConstraints;
    this.#hasChanged ||= isNested ? settings.some(({ scope }) => scope !== "local") : Boolean(lastsTheJob);
  }

  /** Whether another handler in the same transaction would find something that this one set or made. */
  async hasChanged(): Promise<boolean> {
    if (this.#hasChanged || this.isTainted) return true;
    const now = await readSettings(this.#ask, [...this.#found.keys()]);
    return [...now].some(([name, value]) => value !== this.#found.get(name));
  }

  async asWorker(send: () => Promise<QueryResult>): Promise<QueryResult> {
    if (!this.#mayHaveSwitchedRole && !this.#mayHaveSwitchedUser) return send();
    const { role } = this.#began;
    const user = this.#mayHaveSwitchedUser ? ["session_authorization"] : [];
    const handlers = await readSettings(this.#ask, [...user, "role"]);
    this.#mayHaveSwitchedRole = handlers.get("role") !== role;
    if (!this.#mayHaveSwitchedRole && !this.#mayHaveSwitchedUser) return send();
    await this.#ask(...this.#workersIdentity());
    const result = await send();
    await this.#ask(...changeSettings(new Map(), handlers));
    return result;
  }

  restoringStatements(): Statement[] {
    const { role, durability } = this.#began;
    // After RESET ALL, there is nothing to put back.
    const names = this.isTainted ? [] : this.#sessionNames;
    const found = names.map((name) => [name, this.#found.get(name)]);
    const settings = found.length > 0 ? JSON.stringify(Object.fromEntries(found)) : null;
    return [
      ...(this.isTainted ? [...CLEAR, keepDeadline(this.#limitMs)] : []),
      ...this.#workersIdentity().map(prepared),
      // Code whose text cannot be read may have set the role for the whole session, so that is always undone.
      RESTORE.with(role, durability, settings),
    ];
  }

  #workersIdentity(): string[] {
    return [
      ...(this.#mayHaveSwitchedUser ? ["set local session authorization default"] : []),
      `set local role = ${literal(this.#began.role)}`,
    ];
  }

  #unread(catalog: Catalog): string[] {
    return catalog.watchedNames.filter((name) => !this.#found.has(name));
  }

  #start(catalog: Catalog): void {
    this.#sessionNames = catalog.sessionNames;
    this.#isPrepared = true;
  }
}
