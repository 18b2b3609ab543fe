import pg from "pg";

const { escapeIdentifier } = pg;

/**
 * As RDS's master user, creates two roles that log in with IAM tokens: `owner` may create tables and
 * `app` may not. Running it again changes nothing.
 */
export async function createRoles(pool: pg.Pool, roles: { owner: string; app: string }): Promise<void> {
  const { rows } = await pool.query<{ database: string; existing: string[] }>(
    "select current_database() as database, array(select rolname::text from pg_roles) as existing",
  );
  const { database, existing } = rows[0] as (typeof rows)[number];
  const missing = [roles.owner, roles.app].filter((role) => !existing.includes(role)).map(escapeIdentifier);
  const [owner, app] = [roles.owner, roles.app].map(escapeIdentifier);
  // Since PostgreSQL 16 a role's creator becomes its member, and RDS refuses the password of any
  // member of rds_iam, however indirect. So a passing role does the creating, not the master.
  const creation = [
    "create role onceward_creator createrole",
    "grant onceward_creator to current_user",
    "set local role onceward_creator",
    ...missing.map((role) => `create role ${role} login`),
    "reset role",
    "drop role onceward_creator",
    ...missing.map((role) => `grant rds_iam to ${role}`),
  ];
  const statements = [
    ...(missing.length > 0 ? creation : []),
    `grant connect, create on database ${escapeIdentifier(database)} to ${owner}`,
    `grant connect on database ${escapeIdentifier(database)} to ${app}`,
    `grant usage, create on schema public to ${owner}`,
  ];
  // Statements sent together are one transaction.
  await pool.query(statements.join(";\n"));
}

/** Lets `app` read and write the rows of whatever the connected role creates from now on. */
export async function shareFutureTables(pool: pg.Pool, app: string): Promise<void> {
  const role = escapeIdentifier(app);
  await pool.query(`
    alter default privileges grant usage on schemas to ${role};
    alter default privileges grant select, insert, update, delete on tables to ${role};
    alter default privileges grant usage, select on sequences to ${role}`);
}
