import pg from "pg";
import { surviveLostConnections } from "../../../db/connection.ts";
import { createRoles, shareFutureTables } from "../../../db/roles.ts";
import { POOL_SIZES } from "../../app/settings.ts";
import { deployedDatabase } from "./database.ts";

async function withPool(env: NodeJS.ProcessEnv, work: (pool: pg.Pool) => Promise<void>): Promise<void> {
  const pool = new pg.Pool({ ...deployedDatabase(env), max: POOL_SIZES.migrate });
  surviveLostConnections(pool);
  try {
    await work(pool);
  } finally {
    await pool.end();
  }
}

/**
 * What a deploy runs inside the VPC before new code starts. The master user creates the roles and
 * does nothing else; the migrations run as the role that owns the tables.
 */
export async function prepareDeployment(
  env: NodeJS.ProcessEnv,
  runMigrations: (pool: pg.Pool) => Promise<void>,
): Promise<void> {
  const { ONCEWARD_DATABASE_USER: owner, ONCEWARD_DATABASE_APP_USER: app } = env;
  const { ONCEWARD_DATABASE_MASTER_USER: master, ONCEWARD_DATABASE_MASTER_SECRET: masterSecret } = env;
  if (master && owner && app) {
    const asMaster = { ...env, ONCEWARD_DATABASE_USER: master, ONCEWARD_DATABASE_SECRET: masterSecret };
    await withPool(asMaster, (pool) => createRoles(pool, { owner, app }));
  }
  await withPool(env, async (pool) => {
    if (app && app !== owner) await shareFutureTables(pool, app);
    await runMigrations(pool);
  });
}
