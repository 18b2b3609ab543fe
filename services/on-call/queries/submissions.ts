import { and, eq, type SQL, sql } from "drizzle-orm";
import type { Database } from "../../../db/connection.ts";
import { runs } from "../../../db/schema.ts";
import { storable } from "../../../db/values.ts";

export interface Ending {
  readonly tone: "good" | "warn" | "bad";
  readonly lines: readonly string[];
  /** The page that shows what it set off. */
  readonly link?: { readonly to: string; readonly label: string };
}

/** A form that was submitted to a console. */
export interface Submission {
  readonly id: string;
  readonly title: string;
  /** The page to go back to. */
  readonly back: string;
  readonly actor?: string;
  readonly progress: string;
  readonly ending?: Ending;
  readonly isStopping?: boolean;
}

const IS_SUBMISSION = eq(runs.kind, "submission");

/** The console that does the work renews this. */
const NEXT_SIGN_OF_LIFE = sql`now() + interval '20 seconds'`;
const IS_ALIVE = sql<boolean>`${runs.nextAt} > now()`;

const stateOf = (fields: Partial<Submission>): SQL =>
  sql`${JSON.stringify(fields, (_name, value) => (typeof value === "string" ? storable(value) : value))}::jsonb`;

const submissionOf = ({ id, state }: { id: string; state: unknown }): Submission => ({
  ...(state as Omit<Submission, "id">),
  id,
});

/** False if a form with this ID was submitted before. */
export async function addSubmission(
  db: Database,
  { id, title, back, actor, progress, ending }: Submission,
): Promise<boolean> {
  const added = await db
    .insert(runs)
    .values({
      id,
      kind: "submission",
      state: stateOf({ title, back, actor, progress, ending }),
      nextAt: NEXT_SIGN_OF_LIFE,
    })
    .onConflictDoNothing()
    .returning();
  return added.length > 0;
}

/** Also shows that its console is alive. Returns whether someone has asked to stop it. */
export async function touchSubmission(
  db: Database,
  id: string,
  change: Partial<Pick<Submission, "progress" | "ending">>,
): Promise<boolean> {
  const [row] = await db
    .update(runs)
    .set({ state: sql`state || ${stateOf(change)}`, nextAt: NEXT_SIGN_OF_LIFE })
    .where(and(IS_SUBMISSION, eq(runs.id, id)))
    .returning();
  return row !== undefined && submissionOf(row).isStopping === true;
}

/** Returns its title, unless it has ended or was asked before. */
export async function askToStop(db: Database, id: string): Promise<string | undefined> {
  const [row] = await db
    .update(runs)
    .set({ state: sql`state || ${stateOf({ isStopping: true })}` })
    .where(and(IS_SUBMISSION, eq(runs.id, id), IS_ALIVE, sql`not state ?| array['ending', 'isStopping']`))
    .returning();
  return row && submissionOf(row).title;
}

export async function findSubmission(
  db: Database,
  id: string,
): Promise<(Submission & { isAlive: boolean }) | undefined> {
  const [row] = await db
    .select({ id: runs.id, state: runs.state, isAlive: IS_ALIVE })
    .from(runs)
    .where(and(IS_SUBMISSION, eq(runs.id, id)));
  return row && { ...submissionOf(row), isAlive: row.isAlive };
}

export async function submissionsUnderWay(db: Database): Promise<Submission[]> {
  const rows = await db
    .select()
    .from(runs)
    .where(and(IS_SUBMISSION, IS_ALIVE, sql`state -> 'ending' is null`));
  return rows.map(submissionOf);
}
