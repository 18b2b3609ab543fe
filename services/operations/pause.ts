import { inTransaction } from "../../db/connection.ts";
import { markPaused, markResumed } from "../../db/operations/consumers.ts";
import { consumerNamed } from "../app/topology.ts";
import { type Author, type Context, recordChange } from "./context.ts";

/** Stops or restarts all of a consumer's workers receiving. Returns false if they already were so. */
export function setPaused(context: Context, name: string, paused: boolean, author: Author): Promise<boolean> {
  const consumer = consumerNamed(context.topology, name).name;
  return inTransaction(context.pool, async (tx) => {
    const changed = await (paused ? markPaused(tx, consumer, author.reason) : markResumed(tx, consumer));
    if (changed)
      await recordChange(tx, author, { action: paused ? "pause" : "resume", consumer, detail: {} });
    return changed;
  });
}
