import { sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column } from "../../../db/rows.ts";
import { audit } from "../../../db/schema.ts";

/** An extra tick that a person published. */
export interface ManualRun {
  readonly at: Date;
  readonly actor: string;
  readonly eventId: string;
}

const RUN = { schedule: column.text, at: column.date, actor: column.text, eventId: column.text };

/** The latest of each of the schedules that has had one. Only the audit list records them. */
export async function lastManualRuns(
  db: Database,
  names: readonly string[],
): Promise<Map<string, ManualRun>> {
  if (names.length === 0) return new Map();
  // Materialized, since another action's old entry may have an escape that PostgreSQL cannot read.
  const statement = sql`
    with entries as materialized (select id, at, actor, detail from ${audit} where action = 'schedule run')
    select distinct on (1) detail ->> 'schedule' as schedule, at, actor, detail ->> 'eventId' as "eventId"
    from entries where detail ->> 'schedule' = any(${sql.param(names)}::text[]) order by 1, id desc`;
  return new Map((await selectRows(db, statement, RUN)).map(({ schedule, ...run }) => [schedule, run]));
}
