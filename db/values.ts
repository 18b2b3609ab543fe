import { type SQL, sql } from "drizzle-orm";

/** PostgreSQL's text holds neither NULs nor lone surrogates. */
export function storable(text: string, maxLength: number = Number.POSITIVE_INFINITY): string {
  const cut = text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
  return cut.toWellFormed().replaceAll("\0", "\ufffd");
}

/**
 * `pg`'s `escapeLiteral` builds its answer a character at a time, which was the largest source of a
 * busy worker's garbage. An E string reads the same whatever `standard_conforming_strings` says.
 */
export const literal = (text: string | null): string =>
  text === null ? "null" : `E'${text.replace(/['\\]/g, "$&$&")}'`;

/** A list as one parameter. */
export const arrayText = (items: readonly (string | null)[]): string =>
  `{${items.map((item) => (item === null ? "null" : `"${item.replace(/["\\]/g, "\\$&")}"`))}}`;

export const jsonLiteral = (value: unknown): string => `${literal(JSON.stringify(value))}::json`;

const MAX_KEY_LENGTH = 1000;

export const storableKey = (key: string): string => storable(key, MAX_KEY_LENGTH);

/** On the database's clock, which is the one that every worker shares. */
export const secondsFromNow = (seconds: number): SQL =>
  sql`clock_timestamp() + make_interval(secs => ${seconds})`;

/** A row's `paused_reason` with a second person's after it. */
export const withReason = (reason: string): SQL =>
  sql`concat_ws('; ', paused_reason, ${storable(reason)}::text)`;
