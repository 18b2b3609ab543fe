import { forIds, forRows } from "../../db/statements.ts";
import { jsonLiteral, storable } from "../../db/values.ts";
import type { EffectsOf } from "../jobs/decision.ts";
import type { Arrival, Delivery } from "../jobs/inputs.ts";
import type { Job } from "../jobs/job.ts";
import { unreadIdOf } from "./unread-id.ts";

// What the job machine's decisions write to deliveries. The job store sends these statements with its own.

/** As the columns of a delivery. JSON travels as text inside it, since reading \u0000 there would fail. */
function columnsOf({ id, consumer }: Job, delivery: Arrival & Partial<Delivery>): object {
  const { message, parked, eventId, groupId, content } = delivery;
  return {
    consumer,
    event_id: eventId,
    parked_id: parked?.id ?? unreadIdOf(consumer, message),
    job_id: id,
    keyed_job_id: content?.kind === "work" ? id : undefined,
    group_id: groupId,
    message_id: storable(message.id),
    body: storable(message.body),
    attributes: JSON.stringify(message.attributes),
    enqueued_at: message.enqueuedAt,
  };
}

export function park(parkings: EffectsOf<"park">): string[] {
  const rows = parkings.map(({ job, delivery, waitsFor, seconds }) => ({
    ...columnsOf(job, delivery),
    // The message's own, whose line it joins. The job's row may be from before its event had a tenant.
    tenant: (delivery.content?.kind === "work" && delivery.content.tenant) || job.tenant,
    state: waitsFor,
    seconds,
    needs_type: delivery.needs && storable(delivery.needs.type, 200),
    needs_version: delivery.needs?.version,
  }));
  return rows.length === 0 ? [] : [`select onceward.park_messages(${jsonLiteral(rows)}, false)`];
}

export function addDeadLetters(letters: EffectsOf<"dead_letter">): string[] {
  const rows = letters.map(({ job, delivery, source }) => ({
    ...columnsOf(job, delivery),
    key: job.key,
    cause: job.cause ?? "already completed",
    source,
    receive_count: delivery.message.forDeadLetter?.receiveCount ?? 0,
  }));
  return rows.length === 0 ? [] : [`select onceward.add_dead_letters(${jsonLiteral(rows)})`];
}

/**
 * Makes the jobs' dead letters due, or only the one that has a corrected body. That body replaces any parked copy's
 * too, unless the copy may be another event to which its producer gave the same ID.
 */
export function requeue(requeues: EffectsOf<"requeue">): string[] {
  const rows = requeues.map(({ job, corrected }) => ({
    job: job.id,
    letter: corrected?.id,
    corrected: corrected && storable(corrected.body),
  }));
  return forRows(
    rows,
    "job uuid, letter bigint, corrected text",
    (given) => `with requeues as (select * from ${given}),
      replaced as (
        update onceward.deliveries other set body = corrected from requeues, onceward.deliveries fixed
        where fixed.letter_id = any(array(select letter from requeues)) and fixed.letter_id = letter
          and (other.event_id, other.consumer) = (fixed.event_id, fixed.consumer) and other.parked_id is not null
          and (other.job_id = job or (exists (select from onceward.events where event_id = fixed.event_id offset 0)
            and onceward.message_of(other.body, other.event_id) = onceward.message_of(fixed.body, fixed.event_id))))
      update onceward.deliveries
      set state = 'time', due_at = now(), parked_id = gen_random_uuid(), parked_at = now(), wakes = 0, lost_wakes = 0,
        tenant = coalesce((select tenant from onceward.open_jobs where id = job), tenant),
        body = coalesce(corrected, body), redriven_at = now(), redrives = redrives + 1
      from requeues
      where job_id = any(array(select job from requeues)) and job_id = job and state = 'dead'
        and coalesce(letter_id = letter, true)`,
  );
}

/** Hands an event's messages from the job that they were stored under to another. */
export const moveToJobs = (moves: readonly Record<"job" | "earlier" | "event", string>[]): string[] =>
  forRows(
    moves,
    "job uuid, earlier uuid, event uuid",
    (given) => `with moves as (select * from ${given})
      update onceward.deliveries set job_id = job, keyed_job_id = coalesce(keyed_job_id, job) from moves
      where job_id = any(array(select earlier from moves)) and (job_id, event_id) = (earlier, event)`,
  );

/** Makes the jobs' parked messages due, except any that wait behind another event. */
export const wakeJobs = (jobIds: readonly string[]): string[] =>
  forIds(
    jobIds,
    (ids) => `update onceward.deliveries set state = 'time', due_at = now(), wake_id = null, wakes = 0
      where job_id = any(${ids}) and state not in ('turn', 'dead', 'closed')`,
  );

/** For parked messages whose wake message ended in the DLQ. */
export const wakeAgain = (parkedIds: readonly string[]): string[] =>
  forIds(
    parkedIds,
    (
      ids,
    ) => `update onceward.deliveries set lost_wakes = lost_wakes + 1, due_at = now(), wake_id = null, wakes = 0
      where parked_id = any(${ids})`,
  );
