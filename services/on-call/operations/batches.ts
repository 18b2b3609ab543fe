import { type Database, inTransaction } from "../../../db/connection.ts";
import { isUuid } from "../../app/identity.ts";
import { endBatches } from "../../events/batches.ts";
import {
  type Batch,
  countHoldingLetters,
  findBatches,
  type HoldingLetter,
  holdingLetters,
  owedByConsumer,
} from "../queries/batches.ts";
import { kindsOwedTo } from "../queries/waits.ts";
import { type Author, type Context, recordChange, requireSupervisor } from "./context.ts";
import { Refusal } from "./errors.ts";
import { type Wait, withWaits } from "./waits.ts";

const MOST_WAITS = 50;

/** Some of a batch's events, which wait for the same thing. The wait is that of the one that has waited longest. */
export interface BatchWait extends Wait {
  readonly consumer: string;
  readonly events: number;
  readonly longestEventId: string;
}

export interface BatchStatus extends Batch {
  /** How many of its events each consumer has no result for. */
  readonly owed: { consumer: string; events: number }[];
  /** What those wait for, longest first. */
  readonly waits: BatchWait[];
  /** There are more kinds of wait than these. */
  readonly hasMoreWaits: boolean;
  /** The batch cannot finish until each of these is redriven to a result, or discarded. */
  readonly deadLetters: HoldingLetter[];
  /** Also those that are not listed. */
  readonly deadLetterCount: number;
}

/** Newest first. */
export const listBatches = ({ pool }: Context, all: boolean, limit: number): Promise<Batch[]> =>
  inTransaction(pool, (db) => findBatches(db, { all }, limit));

async function batchWithId(db: Database, text: string): Promise<Batch> {
  const id = text.trim().toLowerCase();
  const [batch] = isUuid(id) ? await findBatches(db, { id }, 1) : [];
  if (batch) return batch;
  throw new Refusal(`There is no batch "${text}". Give an ID from the list of batches.`);
}

export const readBatch = ({ pool }: Context, id: string): Promise<Batch> =>
  inTransaction(pool, (db) => batchWithId(db, id));

/** `after` is the ID of the last dead letter of the page before. */
export function batchStatus(
  context: Context,
  id: string,
  mostLetters: number,
  after?: number,
): Promise<BatchStatus> {
  return inTransaction(context.pool, async (db) => {
    const batch = await batchWithId(db, id);
    const kinds = await kindsOwedTo(db, batch.id, MOST_WAITS + 1);
    const waits = await withWaits(db, context, kinds.slice(0, MOST_WAITS));
    return {
      ...batch,
      owed: await owedByConsumer(db, batch.id),
      waits: waits.map(({ consumer, events, eventId, wait }) => ({
        consumer,
        events,
        longestEventId: eventId,
        ...wait,
      })),
      hasMoreWaits: kinds.length > MOST_WAITS,
      deadLetters: await holdingLetters(db, batch.id, mostLetters, after),
      deadLetterCount: await countHoldingLetters(db, batch.id),
    };
  });
}

export const MORE_WAITS_WORDS = `These are the ${MOST_WAITS} longest waits, and there are more.`;

/** Stops waiting, and publishes the `whenFinished` event now or never. The batch's own events still run. */
export function endBatchNow(
  context: Context,
  id: string,
  how: "publish" | "cancel",
  author: Author,
): Promise<Batch> {
  if (how === "publish") requireSupervisor(context.topology, "Finishing a batch");
  return inTransaction(context.pool, async (tx) => {
    const ended = await endBatches(tx, [(await batchWithId(tx, id)).id], how);
    const batch = await batchWithId(tx, id);
    if (ended === 0) throw new Refusal(`The batch ${batch.id} is ${batch.state} already.`);
    const detail = { batch: batch.id, whenFinished: batch.whenFinished, open: batch.open };
    await recordChange(tx, author, { action: how === "publish" ? "batch run" : "batch cancel", detail });
    return batch;
  });
}
