import { randomUUID } from "node:crypto";
import pg from "pg";
import { inject } from "vitest";

async function administer(statement: string) {
  const client = new pg.Client(inject("postgresUrl"));
  await client.connect();
  await client.query(statement).finally(() => client.end());
}

/** A fresh, empty database. */
export async function createDatabase() {
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  await administer(`create database ${name}`);
  const url = new URL(inject("postgresUrl"));
  url.pathname = name;
  const pool = new pg.Pool({ connectionString: url.href, max: 20 });
  // Tests cut idle connections on purpose, and so does `drop`.
  pool.on("error", () => {});
  return {
    url: url.href,
    pool,
    async drop() {
      // Not awaited: it would wait for ever on a client that a failed test still holds.
      if (!pool.ending) void pool.end();
      await administer(`drop database ${name} with (force)`);
    },
  };
}
