import { type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column } from "../../../db/rows.ts";
import { batches, deliveries } from "../../../db/schema.ts";
import type { BatchCounts } from "../../app/publisher.ts";
import { IS_OPEN_LETTER, IS_OWED } from "../../deliveries/rows.ts";
import { countsOf, GIVEN_UP_COUNT, OPEN_COUNT } from "../../events/batches.ts";

export interface Batch extends BatchCounts {
  readonly id: string;
  readonly state: "open" | "finished" | "cancelled";
  /** The type of its events. */
  readonly type: string;
  /** The type of the event that it publishes at its end. */
  readonly whenFinished: string;
  readonly createdAt: Date;
  readonly endedAt: Date | null;
}

export interface BatchFilter {
  readonly id?: string;
  /** Also those that have ended. */
  readonly all?: boolean;
}

/** Newest first. */
export async function findBatches(db: Database, { id, all }: BatchFilter, limit: number): Promise<Batch[]> {
  const wanted = id === undefined ? sql`${all === true} or ended_at is null` : sql`id = ${id}`;
  const rows = await selectRows(
    db,
    sql`select id, member_type as type, type as "whenFinished", created_at as "createdAt", ended_at as "endedAt",
          case when cancelled then 'cancelled' when ended_at is null then 'open' else 'finished' end as state,
          total, ${GIVEN_UP_COUNT} as "givenUp", ${OPEN_COUNT} as open
        from (select * from ${batches} where ${wanted} order by created_at desc, id limit ${limit}) batch
        order by created_at desc, id`,
    {
      id: column.text,
      state: column.oneOf(["open", "finished", "cancelled"]),
      type: column.text,
      whenFinished: column.text,
      createdAt: column.date,
      endedAt: column.nullable(column.date),
      total: column.number,
      givenUp: column.number,
      open: column.number,
    },
  );
  return rows.map((row) => ({ ...row, ...countsOf(row.total, row.givenUp, row.open) }));
}

const owedOf = (id: string): SQL => sql`
  select event_id, consumer from ${deliveries} where batch_id = ${id} and ${IS_OWED}`;

/** How many of the batch's events each consumer still owes. */
export const owedByConsumer = (db: Database, id: string): Promise<{ consumer: string; events: number }[]> =>
  selectRows(db, sql`select consumer, count(*) as events from (${owedOf(id)}) owed group by 1 order by 1`, {
    consumer: column.text,
    events: column.number,
  });

export interface HoldingLetter {
  readonly id: number;
  readonly consumer: string;
  readonly key: string | null;
  readonly eventId: string;
  readonly cause: string;
}

/** It looks up each member. With no statistics, the planner would go through all dead letters for each. */
const holdingOf = (id: string): SQL => sql`
  (${owedOf(id)}) owed, lateral (
    select letter_id, key, cause, ${IS_OPEN_LETTER} as is_open from ${deliveries}
    where event_id = owed.event_id and consumer = owed.consumer offset 0) letter
  where is_open`;

export async function countHoldingLetters(db: Database, id: string): Promise<number> {
  const [row] = await selectRows(db, sql`select count(*) from ${holdingOf(id)}`, { count: column.number });
  return row?.count ?? 0;
}

/** The open dead letters that the batch waits for, oldest first, from the one behind `after`. */
export const holdingLetters = (
  db: Database,
  id: string,
  limit: number,
  after = 0,
): Promise<HoldingLetter[]> =>
  selectRows(
    db,
    sql`select letter_id as id, consumer, key, event_id as "eventId", cause
        from ${holdingOf(id)} and letter_id > ${after} order by letter_id limit ${limit}`,
    {
      id: column.number,
      consumer: column.text,
      key: column.nullable(column.text),
      eventId: column.text,
      cause: column.text,
    },
  );
