import type { Pool } from "pg";
import { runScript, WITHOUT_DISK } from "../../../db/connection.ts";
import { column, readRows } from "../../../db/rows.ts";
import { literal, storable } from "../../../db/values.ts";

// A mark is the history entry that a crash would deserve, written ahead and taken back if none came.

export interface Marked {
  readonly consumer: string;
  /** Of the SQS message, which only one reader has at a time. */
  readonly messageId: string;
  /** The job whose history shows the mark. */
  readonly jobId: string;
}

const REASON = literal("The process died or froze while it read this message, perhaps because of another.");

// A mark has to outlive the process, not the server, so its commit does not wait for the disk.

const marksOf = ({ consumer, messageId }: Marked): string =>
  `onceward.history
  where message_id = ${literal(storable(messageId))} and consumer = ${literal(consumer)} and reason = ${REASON}`;

/** Answers how many marks the message had, and adds one if that is the `expected` number. */
export async function addMark(pool: Pool, marked: Marked, expected: number): Promise<number> {
  const { consumer, messageId, jobId } = marked;
  const [, result] = await runScript(pool, [
    WITHOUT_DISK,
    `with found as (select count(*) from ${marksOf(marked)}),
      added as (
        insert into onceward.history (consumer, job_id, kind, message_id, reason)
        select ${literal(consumer)}, ${literal(jobId)}, 'crashed', ${literal(storable(messageId))}, ${REASON}
        from found where count = ${expected})
    select count from found`,
  ]);
  return readRows(result?.rows ?? [], { count: column.number })[0]?.count ?? 0;
}

export async function removeMarks(pool: Pool, marked: Marked): Promise<void> {
  await runScript(pool, [WITHOUT_DISK, `delete from ${marksOf(marked)}`]);
}
