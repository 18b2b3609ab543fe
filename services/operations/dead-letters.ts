import { withDatabase } from "../../db/connection.ts";
import { databaseNow } from "../../db/operations/activity.ts";
import {
  countLetters,
  type LetterCount,
  type LetterQuery,
  type LetterRow,
  readLetter,
  selectLetters,
} from "../../db/operations/dead-letters.ts";
import { type HistoryEntry, historyOf } from "../../db/operations/jobs.ts";
import { type Context, consumerNames, secondsBetween } from "./context.ts";
import { Refusal } from "./errors.ts";
import { HISTORY_SHOWN, jobIdsOf } from "./job.ts";

const PAGE_SIZE = 500;

export interface LetterFilter extends Omit<LetterQuery, "jobIds" | "consumers"> {
  readonly consumer?: string;
  /** A business key or a job's ID. */
  readonly key?: string;
}

export interface Letter extends LetterRow {
  /** Since the message was first enqueued. */
  readonly ageSeconds: number;
  readonly deadSeconds: number;
}

export interface LetterDetail extends Letter {
  readonly body: string;
  readonly attributes: Record<string, unknown>;
  readonly history: readonly HistoryEntry[];
}

function queryOf({ topology }: Context, { consumer, key, ...rest }: LetterFilter): LetterQuery {
  const consumers = consumerNames(topology, consumer);
  return { ...rest, consumers, jobIds: key === undefined ? undefined : jobIdsOf(consumers, key) };
}

export const summarizeLetters = (context: Context, filter: LetterFilter): Promise<LetterCount[]> => {
  const query = queryOf(context, filter);
  return withDatabase(context.pool, (db) => countLetters(db, query));
};

export const totalOf = (counts: readonly LetterCount[]): number =>
  counts.reduce((sum, row) => sum + row.count, 0);

export function listLetters(context: Context, filter: LetterFilter, limit: number): Promise<Letter[]> {
  const query = queryOf(context, filter);
  return withDatabase(context.pool, async (db) => {
    const now = await databaseNow(db);
    return (await selectLetters(db, query, limit)).map((row) => ({
      ...row,
      ageSeconds: secondsBetween(row.enqueuedAt, row.resolvedAt ?? now),
      deadSeconds: secondsBetween(row.deadAt, row.resolvedAt ?? now),
    }));
  });
}

/** Every match, oldest first, a page at a time. It never turns back, so none is seen twice. */
export async function* eachLetter(context: Context, filter: LetterFilter): AsyncIterable<Letter> {
  for (let after = filter.after; ; ) {
    const page = await listLetters(context, { ...filter, after }, PAGE_SIZE);
    yield* page;
    if (page.length < PAGE_SIZE) return;
    after = page.at(-1)?.id;
  }
}

export async function showLetter(context: Context, id: number): Promise<LetterDetail> {
  const [letter] = await listLetters(context, { ids: [id], includeResolved: true }, 1);
  return withDatabase(context.pool, async (db) => {
    const stored = await readLetter(db, id);
    if (!letter || !stored) throw new Refusal(`There is no dead letter ${id}.`);
    const history = await historyOf(db, letter.jobId, HISTORY_SHOWN);
    return { ...letter, body: stored.body, attributes: stored.attributes, history };
  });
}

/** What a change would touch now. `filter` leaves out dead letters that arrive later. */
export async function pinSelection(
  context: Context,
  filter: LetterFilter,
): Promise<{ filter: LetterFilter; counts: LetterCount[] }> {
  const { ids = [] } = filter;
  const known = await listLetters(context, { ids, includeResolved: true }, ids.length);
  const knownIds = new Set(known.map(({ id }) => id));
  const unknown = ids.filter((id) => !knownIds.has(id));
  if (unknown.length > 0) throw new Refusal(`There is no dead letter ${unknown.join(" or ")}.`);
  const idle = { ...filter, exceptRedriving: true };
  const counts = await summarizeLetters(context, idle);
  const through = counts.reduce((last, row) => Math.max(last, row.lastId), 0);
  return { filter: { ...idle, through }, counts };
}
