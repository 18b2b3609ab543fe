import type { Pool } from "pg";
import { runCall, WITHOUT_DISK } from "./connection.ts";
import { prepared } from "./prepared.ts";

// A lease says which of several processes leads. It only saves work, so nothing depends on it being exact.

/** A standby must not lock the row, which would write to the WAL each time that it asks. */
const RENEW = prepared(`
  insert into onceward.locks as lease (name, holder, expires_at)
  select $1::text, $2::uuid, now() + make_interval(secs => $3)
  where not exists (select from onceward.locks where name = $1 and holder <> $2 and expires_at >= now())
  on conflict (name) do update set holder = excluded.holder, expires_at = excluded.expires_at
  where lease.holder = excluded.holder or lease.expires_at < now()`);

const RESIGN = prepared("delete from onceward.locks where name = $1 and holder = $2");

/** Takes or renews it. Being a write, it also finds out that a server has become read-only. */
export async function renewLease(
  pool: Pool,
  name: string,
  holder: string,
  seconds: number,
): Promise<boolean> {
  const { rowCount } = await runCall(pool, [WITHOUT_DISK, RENEW.with(name, holder, String(seconds))]);
  return rowCount === 1;
}

export async function resignLease(pool: Pool, name: string, holder: string): Promise<void> {
  await runCall(pool, [RESIGN.with(name, holder)]);
}
