import { sql } from "drizzle-orm";
import type { Database } from "./connection.ts";
import { consumers, deadLetters, jobs, openEvents, outbox, parked } from "./schema.ts";

/** What may need a person, for one consumer. */
export interface Trouble {
  readonly deadLetters: number;
  readonly held: number;
  /** Unresolved jobs with an unknown outcome, the held ones included. */
  readonly unknown: number;
  /** Since the first call of the oldest job that is still being reconciled. */
  readonly unknownAgeSeconds: number;
  readonly pausedGroups: number;
  readonly newerVersion: number;
  readonly paused: boolean;
}

export const NO_TROUBLE: Trouble = {
  deadLetters: 0,
  held: 0,
  unknown: 0,
  unknownAgeSeconds: 0,
  pausedGroups: 0,
  newerVersion: 0,
  paused: false,
};

/** By consumer. One with nothing to report may be absent. */
export async function countTrouble(db: Database): Promise<Map<string, Trouble>> {
  const statements = [
    sql`select consumer, count(*)::int as "deadLetters" from ${deadLetters} where resolved_at is null group by 1`,
    // By group first, because count(distinct) would sort every row.
    sql`select consumer, sum(held)::int as held, sum(unknown)::int as unknown,
          coalesce(extract(epoch from now() - min(reconciling_since)), 0)::float8 as "unknownAgeSeconds",
          (count(group_id) filter (where is_stuck))::int as "pausedGroups"
        from (
          select consumer, group_id, count(*) filter (where state = 'held') as held, count(unknown_at) as unknown,
            min(first_call_at) filter (
              where unknown_at is not null and state in ('unknown', 'running', 'waiting')) as reconciling_since,
            bool_or(state in ('exhausted', 'invalid', 'held')) as is_stuck
          from ${jobs} where resolved_at is null group by 1, 2) groups
        group by 1`,
    sql`select consumer, count(*)::int as "newerVersion" from ${parked} where waits_for = 'newer_worker' group by 1`,
    sql`select name as consumer, true as paused from ${consumers} where paused_at is not null`,
  ];
  const trouble = new Map<string, Trouble>();
  for (const statement of statements) {
    for (const { consumer, ...counts } of (await db.execute<{ consumer: string }>(statement)).rows) {
      trouble.set(consumer, { ...(trouble.get(consumer) ?? NO_TROUBLE), ...counts });
    }
  }
  return trouble;
}

/** The open event is neither parked nor a dead letter, so it ought to be in a queue or on its way there. */
export const inNoTable = sql`
  not exists (select from ${parked} stored
    where stored.consumer = ${openEvents}.consumer and stored.event_id = ${openEvents}.event_id)
  and not exists (select from ${deadLetters} letter where letter.resolved_at is null
    and letter.consumer = ${openEvents}.consumer and letter.event_id = ${openEvents}.event_id)`;

export type OutboxLag = {
  readonly unpublished: number;
  readonly ageSeconds: number;
  /** Why SNS refused one of them, if it did. */
  readonly reason: string | null;
};

export async function outboxLag(db: Database): Promise<OutboxLag> {
  const { rows } = await db.execute<OutboxLag>(sql`
    select count(*)::int as unpublished, max(reason) as reason,
      coalesce(extract(epoch from now() - min(created_at)), 0)::float8 as "ageSeconds"
    from ${outbox} where published_at is null`);
  return rows[0] as OutboxLag;
}
