import { type SQL, sql } from "drizzle-orm";
import { uuidArray } from "../../db/queryable.ts";
import { column } from "../../db/rows.ts";
import { deliveries, openJobs } from "../../db/schema.ts";
import { forIds } from "../../db/statements.ts";

/**
 * For events that the transport took later than `PROMPT_SECONDS`, so that none of them passes for lost.
 * A delivery that is locked has reached its worker.
 */
export const noteSentLate = (eventIds: readonly string[]): string[] =>
  forIds(
    eventIds,
    (ids) => `update onceward.deliveries set sent_at = now() where ctid = any(array(
      select ctid from onceward.deliveries where event_id = any(${ids}) and state = 'queued' for update skip locked))`,
  );

export const UNTAKEN = { eventId: column.text };

/** In order, those of the sent events that none of their `consumers` has parked, leased or finished. */
export const selectUntaken = (eventIds: readonly string[], consumers: number): SQL => sql`
  select sent as "eventId" from unnest(${uuidArray(eventIds)}) sent
  where ${consumers} <= (
    select count(*) from ${deliveries} where event_id = sent and copy = 0 and state = 'queued'
      and not exists (select from ${openJobs} where id = keyed_job_id offset 0))`;
