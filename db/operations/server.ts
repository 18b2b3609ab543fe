import { sql } from "drizzle-orm";
import type { Database } from "../connection.ts";

export type ServerSettings = {
  readonly fsync: string;
  readonly synchronousCommit: string;
  readonly readOnly: string;
};

export async function serverSettings(db: Database): Promise<ServerSettings> {
  const { rows } = await db.execute<ServerSettings>(sql`select
    current_setting('fsync') as "fsync",
    current_setting('synchronous_commit') as "synchronousCommit",
    current_setting('transaction_read_only') as "readOnly"`);
  return rows[0] as ServerSettings;
}
