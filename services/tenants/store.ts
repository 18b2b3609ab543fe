import type { Pool } from "pg";
import { assertCommitted, beginStatements, type Database, withConnection } from "../../db/connection.ts";
import type { Answer } from "../../db/pipeline.ts";
import { column, readRows } from "../../db/rows.ts";
import { jsonLiteral, literal } from "../../db/values.ts";
import { columnOf } from "../jobs/store/rows.ts";
import { LINE_COUNTED, type Tenant } from "./tenant.ts";

// A tenant's row is its lock. Whoever takes it has taken any jobs' and groups' locks already.

const { text, number, date, json, nullable } = column;

const COLUMNS = {
  name: text,
  concurrency: nullable(number),
  rateLimit: nullable(number),
  pausedAt: nullable(date),
  pausedReason: nullable(text),
  nextSlotMs: number,
  failures: number,
  reason: nullable(text),
  failedAt: nullable(date),
  downSince: nullable(date),
  probeAt: nullable(date),
  allowance: nullable(number),
  turnAt: nullable(date),
  recentStarts: number,
  startedAt: date,
} satisfies Partial<Record<keyof Tenant, unknown>>;

const FIELDS = Object.keys(COLUMNS) as (keyof typeof COLUMNS)[];
const SELECTION = FIELDS.map((field) => `(tenant_row).${columnOf(field)} as "${field}"`).join();
const LOADED = { ...COLUMNS, running: json<string[]>(), called: json<string[]>(), waiting: number };

/** `names` is SQL for a list of them. */
export const lockTenantsStatement = (consumer: string, names: string): string =>
  `select ${SELECTION}, to_json(running) as running, to_json(called) as called, waiting
  from onceward.lock_tenants(${literal(consumer)}, ${names}, ${LINE_COUNTED})`;

export const listOf = (names: readonly string[]): string => `array[${names.map(literal)}]::text[]`;

export const readTenants = (result: Pick<Answer, "rows"> | undefined): Tenant[] =>
  readRows(result?.rows ?? [], LOADED);

/** Writes those of `changed` whose rows differ from what was `loaded`. */
export function saveTenants(
  consumer: string,
  loaded: readonly Tenant[],
  changed: Iterable<Tenant>,
): string[] {
  // JSON has no Infinity, which a rate limit can be.
  const rowOf = (tenant: Tenant): object =>
    Object.fromEntries(
      FIELDS.map((field) => [columnOf(field), tenant[field] === Infinity ? "Infinity" : tenant[field]]),
    );
  const stored = new Set(loaded.map((tenant) => JSON.stringify(rowOf(tenant))));
  const rows = [...changed].map(rowOf).filter((row) => !stored.has(JSON.stringify(row)));
  if (rows.length === 0) return [];
  const names = FIELDS.map(columnOf);
  // As an insert it goes by the primary key, whatever the planner makes of the table's size.
  return [
    `insert into onceward.tenants (consumer, ${names})
    select ${literal(consumer)}, ${names} from json_populate_recordset(null::onceward.tenants, ${jsonLiteral(rows)})
    on conflict (consumer, name) do update set ${names.slice(1).map((name) => `${name} = excluded.${name}`)}`,
  ];
}

/** For a person's change, in the caller's transaction. Returns the tenant as it was. */
export async function changeTenant(
  { connection }: Database,
  consumer: string,
  name: string,
  change: (tenant: Tenant, now: Date) => Tenant,
): Promise<Tenant> {
  const [rows, now] = await connection.script([lockTenantsStatement(consumer, listOf([name])), NOW]);
  const [tenant] = readTenants(rows) as [Tenant];
  const saving = saveTenants(consumer, [tenant], [change(tenant, readNow(now))]);
  if (saving.length > 0) await connection.script(saving);
  return tenant;
}

export interface TenantsChange {
  readonly tenants: readonly Tenant[];
  /** More statements for the same transaction. */
  readonly statements?: readonly string[];
}

export const NOW = "select clock_timestamp() as now";
export const readNow = (result: Answer | undefined): Date =>
  readRows(result?.rows ?? [], { now: date })[0]?.now as Date;

/** Locks and loads tenants in one round trip, and writes the change in one more. Returns its statements' results. */
export function changeTenants(
  pool: Pool,
  consumer: string,
  names: readonly string[],
  change: (tenants: Tenant[], now: Date) => TenantsChange,
): Promise<Answer[]> {
  return withConnection(pool, async (connection) => {
    const loading = [...beginStatements(), lockTenantsStatement(consumer, listOf(names)), NOW];
    const [rows, now] = (await connection.script(loading)).slice(-2);
    const loaded = readTenants(rows);
    const { tenants, statements = [] } = change(loaded, readNow(now));
    const results = await connection.script([
      ...statements,
      ...saveTenants(consumer, loaded, tenants),
      "commit",
    ]);
    assertCommitted(results.at(-1));
    return results.slice(0, statements.length);
  });
}
