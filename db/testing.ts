import { sql } from "drizzle-orm";
import { escapeIdentifier, type Pool } from "pg";
import type { Database } from "./connection.ts";
import { jobs } from "./schema.ts";

/** Ends the job's lease or wait now, so that the test kit need not sit it out. */
export async function skipWait(db: Database, jobId: string): Promise<void> {
  await db.execute(sql`update ${jobs} set until = now() where id = ${jobId} and until > now()`);
}

export async function createDatabase(server: Pool, name: string): Promise<void> {
  await server.query(`create database ${escapeIdentifier(name)}`);
}

export async function dropDatabase(server: Pool, name: string): Promise<void> {
  await server.query(`drop database ${escapeIdentifier(name)} with (force)`);
}
