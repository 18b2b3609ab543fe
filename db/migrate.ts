import { fileURLToPath } from "node:url";
import { type MigrationConfig, readMigrationFiles } from "drizzle-orm/migrator";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate as applyFolder } from "drizzle-orm/node-postgres/migrator";
import type { Pool } from "pg";
import type { AppDefinition } from "../services/app/app.ts";
import { surviveLostConnections } from "./connection.ts";

type Folder = Required<MigrationConfig> & { owner: string };
type Migratable = Pick<AppDefinition, "name" | "migrations">;

/** Each folder has its own journal. The app's is Drizzle's default, so drizzle-kit agrees with it. */
function foldersOf({ name, migrations }: Migratable): Folder[] {
  const own: Folder = {
    owner: "onceward",
    migrationsFolder: fileURLToPath(new URL("./migrations", import.meta.url)),
    migrationsSchema: "onceward",
    migrationsTable: "migrations",
  };
  if (!migrations) return [own];
  const migrationsFolder = migrations instanceof URL ? fileURLToPath(migrations) : migrations;
  return [
    own,
    { owner: name, migrationsFolder, migrationsSchema: "drizzle", migrationsTable: "__drizzle_migrations" },
  ];
}

/** Applies Onceward's migrations, then the app's. Any number of processes may call it at once. */
export async function migrate(app: Migratable, pool: Pool): Promise<void> {
  surviveLostConnections(pool);
  const client = await pool.connect();
  try {
    await client.query("select pg_advisory_lock(hashtextextended('onceward migrations', 0))");
    // For a role named "onceward", the default path would put the app's tables into Onceward's schema.
    await client.query(`select set_config('search_path', replace(current_setting('search_path'), '"$user",', ''), false)
      where current_user = 'onceward'`);
    for (const folder of foldersOf(app)) await applyFolder(drizzle(client), folder);
  } finally {
    // Closing the connection frees the lock, whatever state a failure left it in.
    client.release(true);
  }
}

/** Counts the migrations that `migrate` would apply, and changes nothing. */
export async function pendingMigrations(
  app: Migratable,
  pool: Pool,
): Promise<{ owner: string; count: number }[]> {
  const pending = [];
  for (const folder of foldersOf(app)) {
    const journal = `${folder.migrationsSchema}.${folder.migrationsTable}`;
    const exists = (await pool.query("select to_regclass($1) is not null as found", [journal])).rows[0].found;
    const last = exists ? (await pool.query(`select max(created_at) as at from ${journal}`)).rows[0].at : 0;
    const count = readMigrationFiles(folder).filter((file) => file.folderMillis > Number(last)).length;
    if (count > 0) pending.push({ owner: folder.owner, count });
  }
  return pending;
}
