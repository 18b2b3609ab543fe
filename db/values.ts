import { type SQL, sql } from "drizzle-orm";

/** PostgreSQL's text holds neither NULs nor lone surrogates. */
export function storable(text: string, maxLength: number = Number.POSITIVE_INFINITY): string {
  const cut = text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
  return cut.toWellFormed().replaceAll("\0", "\ufffd");
}

const MAX_KEY_LENGTH = 1000;

export const storableKey = (key: string): string => storable(key, MAX_KEY_LENGTH);

/** On the database's clock, which is the one that every worker shares. */
export const secondsFromNow = (seconds: number): SQL =>
  sql`clock_timestamp() + make_interval(secs => ${seconds})`;
