import type { Database } from "../../db/connection.ts";
import { park, storedCopyOf } from "../../db/parked.ts";
import type { WaitsFor } from "../../db/schema.ts";
import type { Message } from "../aws/receive.ts";
import { DELETE, type Delivery, type Disposition, release } from "./delivery.ts";
import type { Runtime } from "./runtime.ts";

/** A longer wait is parked: it would count as age and in-flight work, and use up the queue's retention. */
const LONGEST_WAIT_IN_QUEUE_SECONDS = 900;
/** SQS refuses to hide a message for more than 12 hours after its receive. */
const LONGEST_VISIBILITY_SECONDS = 7200;
/** Park while this many receives are left, so that waiting never sends a message to the DLQ. */
const SPARE_RECEIVES = 2;

/** 1, 2, 4 … seconds, for a wait whose end nobody knows: every return spends a receive. */
export const growingWait = ({ receiveCount }: Pick<Message, "receiveCount">): number =>
  Math.min(LONGEST_WAIT_IN_QUEUE_SECONDS, 2 ** (receiveCount - 1));

/**
 * For a message that met a busy job, a pause or an outage. Another copy's run ends within its
 * timeout, and a poller takes nothing during the other two. Lambda goes on delivering.
 */
export const passingWait = ({ canStopReceiving, plan }: Runtime, message: Message): number =>
  canStopReceiving ? Math.min(growingWait(message), plan.settings.timeoutSeconds) : growingWait(message);

/** Makes a message wait: in the queue if that is short, and otherwise parked. Null seconds means until woken. */
export async function wait(
  { app, plan }: Runtime,
  tx: Database,
  delivery: Delivery,
  { seconds, waitsFor, isLong }: { seconds: number | null; waitsFor: WaitsFor; isLong: boolean },
): Promise<Disposition> {
  const { message, parked, jobId, eventId, groupId } = delivery;
  const fitsQueue =
    waitsFor === "time" &&
    !isLong &&
    (seconds ?? 0) <= LONGEST_WAIT_IN_QUEUE_SECONDS &&
    message.receiveCount < plan.maxReceiveCount - SPARE_RECEIVES;
  if (!parked && (fitsQueue || app.supervisor === false)) {
    return release(Math.min(LONGEST_VISIBILITY_SECONDS, seconds ?? growingWait(message)));
  }
  const copy = parked ?? storedCopyOf(plan.name, message);
  await park(tx, { ...copy, jobId, eventId, groupId, waitsFor }, seconds);
  return DELETE;
}
