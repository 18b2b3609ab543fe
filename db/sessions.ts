import type { Pool } from "pg";
import { causeChain, codeOf, isError } from "../services/app/errors.ts";
import { rejectAfter, withConnection } from "./connection.ts";

/** What a handler's transaction was like when it began. */
export interface SessionState {
  readonly role: string;
  readonly isolation: "read uncommitted" | "read committed" | "repeatable read" | "serializable";
  readonly isReadOnly: boolean;
  readonly hasStandardStrings: boolean;
  /** A value of `synchronous_commit` under which a commit survives a crash or a failover. */
  readonly durability: string;
  readonly pid: number;
  /** Seconds since 1970, with all their digits. */
  readonly beganAt: string;
}

/** Reads the answer of `onceward.begin_job`. It starts with three limits, and ends with the only part that can hold a comma. */
export function readSession(answer: string): SessionState {
  const [pid, beganAt = "", isolation, readOnly, standardStrings, commits = "", ...role] = answer
    .split(",")
    .slice(3);
  return {
    role: role.join(","),
    isolation: isolation as SessionState["isolation"],
    isReadOnly: readOnly === "on",
    hasStandardStrings: standardStrings === "on",
    durability: commits === "off" || commits === "local" ? "on" : commits,
    pid: Number(pid),
    beganAt,
  };
}

const ANSWER_MS = 3000;

/** A wrong user or password, no such database, and a missing right. */
const REFUSED_STATES = /^(28...|3D000|42501)$/;
/** PgBouncer has one code for all its errors, and `pg` has none for a password that was left out. */
const REFUSED_WORDS = /^no such (database|user)|authentication failed|client password must be a/;

/** The server answers, and turns this login away. Waiting will not help. */
export const isAccessRefused = (error: unknown): boolean =>
  causeChain(error).some((link) => {
    const code = codeOf(link);
    if (code !== undefined && code !== "08P01") return REFUSED_STATES.test(code);
    return isError(link) && REFUSED_WORDS.test(link.message);
  });

function ask(pool: Pool, statement: string): Promise<unknown> {
  const asking = withConnection(pool, (connection) => connection.query(statement), ANSWER_MS);
  return rejectAfter(asking, ANSWER_MS);
}

const succeeds = (pool: Pool, statement: string): Promise<boolean> =>
  ask(pool, statement).then(
    () => true,
    () => false,
  );

/** A refusal is an answer too. */
export const databaseAnswers = (pool: Pool): Promise<boolean> =>
  ask(pool, "select").then(() => true, isAccessRefused);

/**
 * Ends a transaction of ours that is still running a statement. Its start tells it from a later one
 * of the same server process, behind a pooler. If this fails, the statement's own timeout ends it.
 */
export const endTransaction = (pool: Pool, { pid, beganAt }: SessionState): Promise<boolean> =>
  succeeds(
    pool,
    `select pg_terminate_backend(pid) from pg_stat_activity
    where pid = ${pid} and extract(epoch from xact_start) = ${beganAt} and state = 'active'`,
  );

/** For a connection that was closed under a statement, which the server would go on with. */
export const cancelStatement = (pool: Pool, pid: number): Promise<boolean> =>
  succeeds(
    pool,
    `select pg_cancel_backend(pid) from pg_stat_activity
    where pid = ${pid} and usename = session_user and state = 'active'`,
  );
