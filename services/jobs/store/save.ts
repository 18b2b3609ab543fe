import type { Answer } from "../../../db/pipeline.ts";
import { column, readRows } from "../../../db/rows.ts";
import { forIds, forRows } from "../../../db/statements.ts";
import { jsonLiteral, storable } from "../../../db/values.ts";
import { addDeadLetters, moveToJobs, park, requeue, wakeAgain, wakeJobs } from "../../deliveries/save.ts";
import { moveSingletonsOn } from "../../deliveries/singletons.ts";
import type { Decision, Effect } from "../decision.ts";
import { type EffectsOf, effectsOf } from "../decision.ts";
import type { Job } from "../job.ts";
import { firstHeartbeatSeconds, type Rules } from "../rules.ts";
import { JOB_FIELDS } from "./rows.ts";

// Each kind of write is one statement for all of the decisions, and none if no decision has it.
// JSON values travel as text inside the JSON of the rows, since reading \u0000 there would fail.

const OPEN_FIELDS = JOB_FIELDS.filter(({ field }) => field !== "resolvedAt");

/** A job that has just ended is written as an open one too. `finish_job`, which comes last, moves it. */
function writeOpenJobs(jobs: readonly Job[]): string[] {
  if (jobs.length === 0) return [];
  const rows = jobs.map((job) => {
    const open = job.resolvedAt ? { ...job, state: "waiting" } : job;
    return Object.fromEntries(
      OPEN_FIELDS.map(({ field, name }) => [
        name,
        typeof open[field] === "string" ? storable(open[field]) : open[field],
      ]),
    );
  });
  const names = OPEN_FIELDS.map(({ name }) => name);
  const changing = names.filter((name) => name !== "id" && name !== "created_at");
  return [
    `insert into onceward.open_jobs (${names})
    select ${names} from json_populate_recordset(null::onceward.open_jobs, ${jsonLiteral(rows)}) given
    where (select id from onceward.finished_jobs where id = given.id) is null
    on conflict (id) do update set ${changing.map((name) => `${name} = excluded.${name}`)}`,
  ];
}

/** All that can change of a job that had ended before is when it last met a duplicate. */
const renewKeys = (jobs: readonly Job[]): string[] =>
  forIds(
    jobs.flatMap(({ id, resolvedAt }) => (resolvedAt ? id : [])),
    (ids) => `update onceward.finished_jobs
      set details = coalesce(details, '{}') || jsonb_build_object('updatedAt', clock_timestamp()) where id = any(${ids})`,
  );

function writeHistory(decisions: readonly Decision[]): string[] {
  const rows = decisions.flatMap(({ job, history }) =>
    history.map(({ kind, attempt, messageId, reason, detail, stack }) => ({
      consumer: job.consumer,
      job: job.id,
      kind,
      attempt,
      message: messageId && storable(messageId),
      reason: reason && storable(reason),
      detail: JSON.stringify(detail),
      stack: stack && storable(stack),
    })),
  );
  return forRows(
    rows,
    "consumer text, job uuid, kind text, attempt int, message text, reason text, detail text, stack text",
    (
      given,
    ) => `insert into onceward.history (consumer, job_id, kind, attempt, message_id, reason, detail, stack)
      select consumer, job, kind, attempt, message, reason, detail::json, stack from ${given}`,
  );
}

function startHeartbeats(rules: Rules, decisions: readonly Decision[]): string[] {
  const seconds = firstHeartbeatSeconds(rules);
  const leased = decisions.filter(({ next }) => next.kind === "run" && seconds !== null);
  return forRows(
    leased.map(({ job: { id, fence } }) => ({ id, fence })),
    "id uuid, fence int",
    (given) => `insert into onceward.heartbeats (job_id, fence, until)
      select id, fence, clock_timestamp() + make_interval(secs => ${seconds}) from ${given}
      on conflict (job_id) do update set fence = excluded.fence, until = excluded.until`,
  );
}

function adopt(adoptions: EffectsOf<"adopt">): string[] {
  const rows = adoptions.map(({ job, from, eventId }) => ({
    job: job.id,
    earlier: from,
    event: eventId,
  }));
  return [
    ...moveToJobs(rows),
    // The earlier key never had an effect, so a later event with that key must be free to run.
    ...forRows(
      rows,
      "job uuid, earlier uuid",
      (given) => `with moves as (select * from ${given}),
        emptied as (
          delete from onceward.open_jobs old where id = any(array(select earlier from moves))
            and not exists (select from onceward.deliveries where job_id = old.id and state <> 'closed')
          returning id)
        update onceward.history set job_id = job from moves where job_id = any(array(table emptied)) and job_id = earlier`,
    ),
  ];
}

/** Closing comes last, so that it wakes a follower which these same decisions have parked. */
export function saveStatements(rules: Rules, decisions: readonly Decision[]): string[] {
  const all = <Kind extends Effect["kind"]>(kind: Kind): EffectsOf<Kind> => effectsOf(decisions, kind);
  const changed = decisions.filter(({ isChanged }) => isChanged).map(({ job }) => job);
  return [
    ...adopt(all("adopt")),
    ...writeOpenJobs(changed),
    ...renewKeys(changed),
    ...startHeartbeats(rules, decisions),
    ...writeHistory(decisions),
    ...addDeadLetters(all("dead_letter")),
    ...park(all("park")),
    ...requeue(all("requeue")),
    ...wakeJobs(all("wake").map(({ job }) => job.id)),
    ...wakeAgain(all("wake_again").map(({ parkedId }) => parkedId)),
    ...moveSingletonsOn(all("free_singleton").map(({ singleton }) => singleton)),
    // Progress through the old body says nothing about the corrected one.
    ...forIds(
      all("requeue").flatMap(({ job, corrected }) => (corrected ? job.id : [])),
      (ids) => `delete from onceward.heartbeats where job_id = any(${ids})`,
    ),
    ...forIds(
      all("forget").map(({ job }) => job.id),
      (ids) => `with open as (delete from onceward.open_jobs where id = any(${ids}))
        delete from onceward.finished_jobs where id = any(${ids})`,
    ),
    ...forRows(
      all("close").map(({ job, eventId }) => ({ job: job.id, state: job.state, event: eventId })),
      "job uuid, state text, event uuid",
      (given) => `select job, onceward.finish_job(job, state, null, event) as follower from ${given}`,
    ),
  ];
}

/** By job: its group's parked message whose turn has come. */
export function readFollowers(results: readonly Answer[]): Map<string, string | null> {
  const closed = results.find(({ rows }) => rows[0]?.follower !== undefined);
  const rows = readRows(closed?.rows ?? [], { job: column.text, follower: column.nullable(column.text) });
  return new Map(rows.map(({ job, follower }) => [job, follower]));
}
