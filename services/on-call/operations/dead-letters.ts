import { type AuditSubject, changesTo } from "../../../db/audit.ts";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { readEnvelope } from "../../app/envelope.ts";
import { tenantIdOf } from "../../app/identity.ts";
import {
  countLetters,
  type LetterCount,
  type LetterQuery,
  type LetterRow,
  readLetter,
  selectLetters,
} from "../../deliveries/dead-letters.ts";
import { wholeBody } from "../../events/large-events.ts";
import { type HistoryEntry, historyOf } from "../../jobs/store/queries.ts";
import { counted, number } from "../../runtime/quantities.ts";
import { databaseNow } from "../queries/activity.ts";
import { changedSince, entryWords } from "./changes.ts";
import { type Context, consumerNames, secondsBetween } from "./context.ts";
import { Refusal } from "./errors.ts";
import { HISTORY_SHOWN, jobIdsOf } from "./job.ts";

const PAGE_SIZE = 500;

export const LETTERS_SUBJECT: AuditSubject = {
  actions: ["dlq redrive", "dlq discard", "group resume", "group skip"],
};

/** What holds a selection to the dead letters that a person saw. */
export type Pins = "through" | "exceptRedriving";

export interface LetterFilter
  extends Omit<LetterQuery, "jobIds" | "consumers" | "wholeJobs" | "exceptFailedSince"> {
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
  /** The size of the whole body, if `body` is only its reference. */
  readonly withheldBytes?: number;
  /** Both bodies of its latest correction. A large one is only its reference. */
  readonly correction?: { readonly before: string; readonly after: string };
  readonly attributes: Record<string, unknown>;
  readonly history: readonly HistoryEntry[];
}

export function queryOf({ topology }: Context, { consumer, key, ...rest }: LetterFilter): LetterQuery {
  const consumers = consumerNames(topology, consumer);
  const tenant = rest.tenant === undefined ? undefined : tenantIdOf(rest.tenant);
  return { ...rest, consumers, tenant, jobIds: key === undefined ? undefined : jobIdsOf(consumers, key) };
}

export const summarizeLetters = (context: Context, filter: LetterFilter): Promise<LetterCount[]> => {
  const query = queryOf(context, filter);
  return inTransaction(context.pool, (db) => countLetters(db, query));
};

export const totalOf = (counts: readonly LetterCount[]): number =>
  counts.reduce((sum, row) => sum + row.count, 0);

export function listLetters(context: Context, filter: LetterFilter, limit: number): Promise<Letter[]> {
  const query = queryOf(context, filter);
  return inTransaction(context.pool, async (db) => {
    const now = await databaseNow(db);
    return (await selectLetters(db, query, limit)).map((row) => ({
      ...row,
      ageSeconds: secondsBetween(row.enqueuedAt, row.resolvedAt ?? now),
      deadSeconds: secondsBetween(row.deadAt, row.resolvedAt ?? now),
    }));
  });
}

/** Every match, oldest first, a page at a time. It never turns back, so none is seen twice. */
export async function* eachLetter(
  context: Context,
  filter: LetterFilter & Pick<LetterQuery, "exceptFailedSince">,
): AsyncIterable<Letter> {
  for (let after = filter.after; ; ) {
    const page = await listLetters(context, { ...filter, after }, PAGE_SIZE);
    yield* page;
    if (page.length < PAGE_SIZE) return;
    after = page.at(-1)?.id;
  }
}

/** A large event comes with its whole body, unless that is over `maxBytes`: then with its reference. */
export async function showLetter(
  context: Context,
  id: number,
  maxBytes: number = Number.POSITIVE_INFINITY,
): Promise<LetterDetail> {
  const [letter] = await listLetters(context, { ids: [id], includeResolved: true }, 1);
  const detail = await inTransaction(context.pool, async (db) => {
    const stored = await readLetter(db, id);
    if (!letter || !stored) throw new Refusal(`There is no dead letter ${id}.`);
    const history = await historyOf(db, letter.jobId, HISTORY_SHOWN);
    const { replacedBody: before, correctedBody: after } =
      history.findLast(({ detail }) => detail?.deadLetter === id && detail.correctedBody)?.detail ?? {};
    const correction =
      typeof before === "string" && typeof after === "string" ? { before, after } : undefined;
    return { ...letter, correction, body: stored.body, attributes: stored.attributes, history };
  });
  const envelope = readEnvelope(detail.body);
  if (envelope.kind === "reference" && envelope.bytes > maxBytes)
    return { ...detail, withheldBytes: envelope.bytes };
  return { ...detail, body: await wholeBody(context.pool, detail.body) };
}

/** The dead letters that a change would touch now. */
export interface Selection {
  /** It leaves out those that arrive later. */
  readonly filter: LetterFilter;
  readonly counts: readonly LetterCount[];
  readonly version: string;
}

/** With `seen`, it is refused if the selection is no longer what that person saw. */
export async function pinSelection(
  db: Database,
  context: Context,
  filter: LetterFilter,
  seen?: string,
): Promise<Selection> {
  const { ids = [] } = filter;
  const known = await selectLetters(db, queryOf(context, { ids, includeResolved: true }), ids.length);
  const knownIds = new Set(known.map(({ id }) => id));
  const unknown = ids.filter((id) => !knownIds.has(id));
  if (unknown.length > 0) throw new Refusal(`There is no dead letter ${unknown.join(" or ")}.`);
  // A version holds its own upper bound, so that what has arrived since is no change.
  const [seenThrough = filter.through, seenCount, , seenEntry = 0] = seen?.split("-").map(Number) ?? [];
  const idle = {
    ...filter,
    through: Number.isSafeInteger(seenThrough) ? seenThrough : undefined,
    exceptRedriving: true,
  };
  const changes = await changesTo(db, LETTERS_SUBJECT, 3);
  const counts = await countLetters(db, queryOf(context, idle));
  const through = counts.reduce((last, row) => Math.max(last, row.lastId), 0);
  const redrives = counts.reduce((sum, row) => sum + row.redrives, 0);
  const state = `${through}-${totalOf(counts)}-${redrives}-`;
  if (seen !== undefined && !seen.startsWith(state)) {
    const now =
      totalOf(counts) === seenCount
        ? "they have been redriven since"
        : `${number(totalOf(counts))} of them still wait`;
    const since = changes.filter(({ id }) => id > seenEntry).reverse();
    throw changedSince(
      `You saw ${counted(seenCount ?? 0, "dead letter")}, and ${now}.`,
      ...since.map(entryWords),
    );
  }
  return { filter: { ...idle, through }, counts, version: state + (changes[0]?.id ?? 0) };
}

/** The consumer of a selection that has only one. */
export function consumerOf({ counts }: Pick<Selection, "counts">): string | undefined {
  const [only, other] = new Set(counts.map(({ consumer }) => consumer));
  return other ? undefined : only;
}
