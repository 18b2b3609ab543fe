import type { QueryResult } from "pg";
import type { Answer } from "../../../db/pipeline.ts";
import { literal } from "../../../db/values.ts";
import type { SettingChange } from "./effects.ts";

/** Sends statements of the guard's own in one round trip. Their values arrive as text. */
export type Ask = (...statements: string[]) => Promise<QueryResult[]>;

/** A custom setting that was never made is empty, as it is after a transaction that made it. */
export type SettingValues = ReadonlyMap<string, string>;

export const textArray = (texts: Iterable<string>): string => `array[${Array.from(texts, literal)}]::text[]`;

/** RDS Proxy pins a connection on a bare `set_config`, and SET cannot take a list as one value. */
export const block = (body: string): string => `do ${literal(body)}`;

export const selectSettings = (names: Iterable<string>): string =>
  `select name as setting_name, coalesce(pg_catalog.current_setting(name, true), '') as setting
  from pg_catalog.unnest(${textArray(names)}) as name`;

const NONE: SettingValues = new Map();

export function settingsIn(results: readonly Answer[]): SettingValues {
  const rows = results.find(({ rows }) => rows[0]?.setting_name !== undefined)?.rows;
  return rows ? new Map(rows.map((row) => [String(row.setting_name), String(row.setting)])) : NONE;
}

export const readSettings = async (ask: Ask, names: readonly string[]): Promise<SettingValues> =>
  names.length > 0 ? settingsIn(await ask(selectSettings(names))) : NONE;

/** The statements that change settings from `now` to `wanted`, until the job ends. */
export function changeSettings(now: SettingValues, wanted: SettingValues): string[] {
  const differs = (name: string): boolean => now.get(name) !== wanted.get(name);
  // A new user drops the role, and both decide who may change the rest.
  const names = new Set([
    ...(differs("session_authorization") ? ["session_authorization", "role"] : []),
    ...["role", ...wanted.keys()].filter(differs),
  ]);
  const calls = Array.from(
    names,
    (name) => `perform pg_catalog.set_config(${literal(name)}, ${literal(wanted.get(name) ?? null)}, true);`,
  );
  return calls.length > 0 ? [block(`begin ${calls.join(" ")} end`)] : [];
}

/** What a nested transaction's settings must be after its COMMIT. Releasing a savepoint ends none. */
export interface AfterCommit {
  readonly values: SettingValues;
  /** Why that cannot be told. */
  readonly doubt?: string | undefined;
}

/** Holds the computed names that a statement has set, each with its value before. */
export const RECORD = "onceward.computed_settings";

/** An expression with the value of `name`, which adds it to the record. */
export const recorded = (name: string): string =>
  `case when pg_catalog.set_config('${RECORD}', pg_catalog.concat(pg_catalog.current_setting('${RECORD}', true), ',',
    pg_catalog.json_build_array(lower((${name})::text), coalesce(pg_catalog.current_setting((${name})::text, true), ''))), true)
    is not null then (${name})::text end`;

/** Empties the record. A name's first entry has the value that the statement found. */
async function takeRecord(ask: Ask): Promise<[string, string][]> {
  const entries = settingsIn(await ask(selectSettings([RECORD]), `set local ${RECORD} = ''`)).get(RECORD);
  return JSON.parse(`[${entries?.slice(1) ?? ""}]`).toReversed();
}

/** The statement by its first words, without the values that it may hold. */
const startOf = (text: string): string => /^[^'$\d]{0,60}/.exec(text.trim().replace(/\s+/g, " "))?.[0] ?? "";

/** Runs a statement of a nested transaction that may make `changes`. */
export async function trackSettings(
  ask: Ask,
  { values: known, doubt }: AfterCommit,
  text: string,
  all: readonly SettingChange[],
  run: () => Promise<void>,
): Promise<AfterCommit> {
  const changes = all.filter(({ name }) => name !== RECORD);
  const changesOf = (name: string): SettingChange[] => changes.filter((change) => change.name === name);
  const mayBe = (name: string, scope: "local" | "session"): boolean =>
    changesOf(name).some((change) => change.scope === scope || change.scope === "unknown");
  // One that is only ever made for the session needs no tracking.
  const names = [...new Set(changes.flatMap(({ name }) => name ?? []))].filter((name) =>
    mayBe(name, known.has(name) ? "session" : "local"),
  );
  const lasting = names.filter((name) => mayBe(name, "session"));
  const before = await readSettings(ask, names);
  await run();

  const computed = changes.length < all.length ? await takeRecord(ask) : [];
  const values = new Map([...computed, ...before, ...known]);
  for (const [name, value] of await readSettings(ask, lasting)) {
    const wasMade = value !== before.get(name) || changesOf(name).some(({ isCertain }) => isCertain);
    if (wasMade && !mayBe(name, "local")) values.set(name, value);
    else if (value !== values.get(name))
      doubt ??= `Onceward cannot tell whether ${name} was set until COMMIT or for the session`;
  }
  if (changes.some(({ name }) => name === undefined))
    doubt ??= `"${startOf(text)}…", or a function or trigger that it runs, may have made a setting whose name is computed, which Onceward cannot undo`;
  return { values, doubt };
}
