import type { Pool } from "pg";
import { runCall, WITHOUT_DISK } from "./connection.ts";
import { literal } from "./values.ts";

// A lease says which of several processes leads. It only saves work, so nothing depends on it being exact.

/** Takes or renews it. Being a write, it also finds out that a server has become read-only. */
export async function renewLease(
  pool: Pool,
  name: string,
  holder: string,
  seconds: number,
): Promise<boolean> {
  const { rowCount } = await runCall(pool, [
    WITHOUT_DISK,
    // A standby must not lock the row, which would write to the WAL each time that it asks.
    `insert into onceward.locks as lease (name, holder, expires_at)
    select ${literal(name)}, ${literal(holder)}, now() + make_interval(secs => ${seconds})
    where not exists (
      select from onceward.locks where name = ${literal(name)} and holder <> ${literal(holder)} and expires_at >= now())
    on conflict (name) do update set holder = excluded.holder, expires_at = excluded.expires_at
    where lease.holder = excluded.holder or lease.expires_at < now()`,
  ]);
  return rowCount === 1;
}

export async function resignLease(pool: Pool, name: string, holder: string): Promise<void> {
  await runCall(pool, [
    `delete from onceward.locks where name = ${literal(name)} and holder = ${literal(holder)}`,
  ]);
}
