import type { Answer } from "../../../db/pipeline.ts";
import { column, readRows } from "../../../db/rows.ts";
import { ERASED } from "../../../db/schema.ts";
import { jsonLiteral, literal, storable } from "../../../db/values.ts";
import type { Arrival, Delivery, Facts, Input } from "../inputs.ts";
import type { Job } from "../job.ts";
import type { Rules } from "../rules.ts";
import { SUSPECTED } from "../suspicion.ts";
import { JOB_SELECTION, readJobs } from "./rows.ts";

// Whoever changes a job first takes its advisory lock. A row lock would not do: the first attempt
// of a job in the database inserts its row uncommitted, where nobody else can see it.

/** A job to lock, and the message to read the facts for, if there is one. */
export interface Wanted {
  readonly jobId: string;
  readonly input?: Input;
}

export interface Loaded {
  readonly job: Job | undefined;
  readonly facts: Facts;
}

const deliveryOf = ({ input }: Wanted): Arrival | Delivery | undefined =>
  input && "delivery" in input ? input.delivery : undefined;

/** The job under which the delivered message was parked or may have been found invalid, if that is another. */
export function earlierJobId(wanted: Wanted): string | undefined {
  if (wanted.input?.kind !== "delivered") return undefined;
  const { parked, unreadId } = wanted.input.delivery;
  const id = parked?.jobId ?? unreadId;
  return id === wanted.jobId ? undefined : id;
}

const MAY_START: readonly (Input["kind"] | undefined)[] = ["delivered", "failed", "reconciled"];

/**
 * Three statements for any number of jobs. Each sees what was committed before the locks were taken.
 * The planner takes any JSON list for 100 rows, so without `offset 0` it would read a table whole to answer an `exists`.
 */
export function loadStatements(
  { consumer, isOrdered }: Pick<Rules, "consumer" | "isOrdered">,
  wanted: readonly Wanted[],
  { waitsForLocks }: { waitsForLocks: boolean },
): string[] {
  const requests = wanted.map((one) => {
    const delivery = deliveryOf(one);
    return {
      job: one.jobId,
      earlier: earlierJobId(one),
      event: delivery?.eventId,
      group: delivery?.groupId,
      message: delivery && storable(delivery.message.id),
      parked: delivery && "parked" in delivery ? delivery.parked?.id : undefined,
      joins: isOrdered && MAY_START.includes(one.input?.kind),
    };
  });
  const ids = requests.flatMap(({ job, earlier }) => (earlier ? [job, earlier] : job)).map(literal);
  const json = jsonLiteral(requests);
  const name = literal(consumer);
  return [
    `select lock_jobs as busy from onceward.lock_jobs(${name}, ${json}, ${waitsForLocks})`,
    `select ${JOB_SELECTION} from onceward.jobs where id = any(array[${ids}]::uuid[])`,
    `select r.job, clock_timestamp() as now, beat.checkpoint, place.name as "groupId",
      case when beat.fence = (select fence from onceward.open_jobs where id = r.job) then beat.until end as "heartbeatUntil",
      past.interruptions, past.suspicions,
      open.event_id is not null and exists (select from onceward.events where event_id = r.event offset 0) as "isOwed",
      open.created_at as "owedSince",
      exists (select from onceward.subject_events where event_id = r.event and is_erased offset 0) as "isErased",
      place.name is null or r.event is not distinct from onceward.head_of_group(${name}, place.name) as "isHead",
      r.parked is not null and not exists (select from onceward.deliveries where parked_id = r.parked offset 0) as "isParkedNoMore",
      (select coalesce(json_agg(json_build_object('jobId', job_id, 'kind', kind)), '[]') from onceward.history
        where message_id = r.message and kind in ('invalid', 'exhausted')) as noted
    from json_to_recordset(${json}) as r(job uuid, event uuid, "group" text, message text, parked uuid, joins boolean)
    left join lateral (select * from onceward.heartbeats where job_id = r.job limit 1) beat on true
    left join lateral (
      select event_id, group_id, created_at from onceward.deliveries
      where event_id = r.event and consumer = ${name} and copy = 0 limit 1
    ) open on true,
    lateral (
      select count(*) filter (where kind = 'interrupted') as interruptions,
        count(*) filter (where kind = 'crashed' or detail::text = ${literal(JSON.stringify(SUSPECTED))}) as suspicions
      from onceward.history where job_id = r.job) past,
    lateral (select coalesce(case when r.joins then open.group_id end, r."group") as name) place`,
  ];
}

const { text, number, boolean, date, json, nullable } = column;

const FACTS = {
  job: text,
  now: date,
  checkpoint: nullable(text),
  groupId: nullable(text),
  heartbeatUntil: nullable(date),
  interruptions: number,
  suspicions: number,
  isOwed: boolean,
  owedSince: nullable(date),
  isErased: boolean,
  isHead: boolean,
  isParkedNoMore: boolean,
  noted: json<Facts["noted"]>(),
};

/** In the order of `wanted`. Undefined for a job that another transaction has. */
export function readLoaded(
  wanted: readonly Wanted[],
  results: readonly Pick<Answer, "rows">[],
): (Loaded | undefined)[] {
  const [locks = [], rows = [], around = []] = results.slice(-3).map((result) => result.rows);
  const busy = new Set(readRows(locks, { busy: text }).map((row) => row.busy));
  const jobs = new Map(readJobs(rows).map((job) => [job.id, job]));
  const factsOf = new Map(readRows(around, FACTS).map(({ job, ...facts }) => [job, facts]));
  return wanted.map((one) => {
    const facts = factsOf.get(one.jobId);
    if (!facts || busy.has(one.jobId)) return undefined;
    const job = jobs.get(one.jobId);
    const other = jobs.get(earlierJobId(one) ?? "");
    const earlier = deliveryOf(one)?.parked || other?.state === "invalid" ? other : undefined;
    const isKeyFree = job?.state === "discarded" && job.cause === ERASED && !facts.isErased;
    return {
      job,
      facts: { ...facts, isKeyFree, random: Math.random(), isNew: !job, earlier, givenUpInRow: 0 },
    };
  });
}
