import { and, desc, eq, isNotNull, lte, type SQL, sql } from "drizzle-orm";
import { type Database, selectRows } from "../../../db/connection.ts";
import { column, type RowOf } from "../../../db/rows.ts";
import { audit, consumers, deliveries, history, jobs, runs, tenants } from "../../../db/schema.ts";
import type { LetterQuery } from "../../deliveries/dead-letters.ts";

const RESULTS = {
  done: column.number,
  failedAgain: column.number,
  givenUp: column.number,
  heldAgain: column.number,
  open: column.number,
};

export interface RedriveResults {
  readonly done: number;
  readonly failedAgain: number;
  /** By its `onGiveUp`, a person or an erasure. */
  readonly givenUp: number;
  readonly heldAgain: number;
  /** They have no result yet. */
  readonly open: number;
}

export type Halt =
  | { readonly kind: "stopped" }
  | { readonly kind: "no_result"; readonly open: number }
  | { readonly kind: "failed"; readonly letter: number };

/** All that is needed to carry on. It holds no text from a message. */
export interface RedriveState {
  /** What is left to send. Absent once nothing more will be. */
  readonly sending?: {
    /** Its dates are ISO text. */
    readonly query: LetterQuery;
    /** These go first, and `firstsTried` of them have been. Then all others, from above `after`. */
    readonly firstIds: readonly number[];
    readonly firstsTried: number;
    readonly after: number;
    readonly isExhausted?: boolean;
    /** The first few have completed. */
    readonly isProven: boolean;
    /** When they must have, in milliseconds since 1970. */
    readonly provenBy?: number;
  };
  readonly total: number;
  readonly rate: number;
  readonly canaries: number;
  readonly waitSeconds: number;
  readonly sent: number;
  readonly skipped: number;
  readonly held: number;
  readonly halt?: Halt;
  /** As they were when last counted. */
  readonly results?: RedriveResults;
}

export interface StoredRedrive {
  readonly id: string;
  readonly auditId: number;
  readonly state: RedriveState;
  readonly startedAt: Date;
  /** Null once each letter that it sent has a result. */
  readonly nextAt: Date | null;
  readonly endedAt: Date | null;
}

const IS_REDRIVE = eq(runs.kind, "redrive");

export async function addRedrive(
  tx: Database,
  id: string,
  auditId: number,
  state: RedriveState,
): Promise<void> {
  await tx.insert(runs).values({ id, kind: "redrive", auditId, state, nextAt: sql`now()` });
}

/** The lock also holds for an ID that has no row yet. */
export async function lockRedrive(tx: Database, id: string): Promise<ListedRedrive | undefined> {
  await tx.execute(sql`select pg_advisory_xact_lock(uuid_hash_extended(${id}::uuid, 1))`);
  return (await selectRedrives(tx, { id }, 1))[0];
}

/** With no `nextAt`, it has ended. */
export async function saveRedrive(
  tx: Database,
  id: string,
  state: RedriveState,
  nextAt: Date | null,
): Promise<void> {
  await tx
    .update(runs)
    .set({ state, nextAt, endedAt: nextAt ? null : sql`now()` })
    .where(and(IS_REDRIVE, eq(runs.id, id)));
}

export async function dueRedrives(db: Database, withinMs: number): Promise<string[]> {
  const soon = sql`now() + make_interval(secs => ${withinMs / 1000})`;
  const due = await db
    .select({ id: runs.id })
    .from(runs)
    .where(and(IS_REDRIVE, lte(runs.nextAt, soon)));
  return due.map(({ id }) => id);
}

export type ListedRedrive = StoredRedrive & {
  readonly actor: string;
  readonly reason: string;
  readonly consumer: string | null;
};

/** Newest first. */
export async function selectRedrives(
  db: Database,
  { id, underWay }: { id?: string; underWay?: boolean },
  limit: number,
): Promise<ListedRedrive[]> {
  const rows = await db
    .select({ run: runs, actor: audit.actor, reason: audit.reason, consumer: audit.consumer })
    .from(runs)
    .innerJoin(audit, eq(audit.id, runs.auditId))
    .where(
      and(
        IS_REDRIVE,
        id === undefined ? undefined : eq(runs.id, id),
        underWay ? isNotNull(runs.nextAt) : undefined,
      ),
    )
    .orderBy(desc(runs.auditId))
    .limit(limit);
  return rows.map(({ run, ...who }) => ({ ...(run as StoredRedrive), ...who }));
}

/** A row for each letter that the run has sent. One that is gone has been erased. */
const sentBy = (id: string): SQL => sql`
  with sent as (
    select letter_id, job_id, case
        when redrives > (redriven_by ->> ${id}::text)::int or redriven_at is null then 'failedAgain'
        when resolution = 'done' then 'done'
        when resolved_at is not null then 'givenUp'
        when (select state from ${jobs} where id = letter.job_id) = 'held' then 'heldAgain'
        else 'open' end as result
    from ${deliveries} letter where redriven_by ? ${id}::text)
  table sent union all
  select null, null, 'givenUp' from ${runs}, generate_series((select count(*) from sent) + 1, (state ->> 'sent')::int)
  where id = ${id}::uuid and ${IS_REDRIVE}`;

const RESULT_COUNTS = sql.join(
  Object.keys(RESULTS).map((name) => sql.raw(`count(*) filter (where result = '${name}') as "${name}"`)),
  sql`, `,
);

/** What has become of the letters that it has sent so far. */
export async function countResults(db: Database, id: string): Promise<RedriveResults> {
  const [row] = await selectRows(db, sql`select ${RESULT_COUNTS} from (${sentBy(id)}) results`, RESULTS);
  return row as RedriveResults;
}

const HOLD = {
  kind: column.oneOf(["consumer_paused", "tenant_paused", "tenant_down", "breaker_open", "group"] as const),
  consumer: column.text,
  tenant: column.nullable(column.text),
  count: column.number,
  reason: column.nullable(column.text),
  since: column.nullable(column.date),
};

/** Something that keeps letters which a redrive has sent from running. */
export interface RedriveHold {
  /** "group": an earlier job of their group has yet to end. */
  readonly kind: "consumer_paused" | "tenant_paused" | "tenant_down" | "breaker_open" | "group";
  readonly consumer: string;
  /** Null unless the tenant is what holds them. */
  readonly tenant: string | null;
  readonly count: number;
  readonly reason: string | null;
  readonly since: Date | null;
}

/** Those that hold the most come first. */
export function selectHolds(db: Database, id: string, limit: number): Promise<RedriveHold[]> {
  const statement = sql`
    with waiting as (
      select consumer, tenant, state = 'turn' as is_behind, count(*) from ${deliveries}
      where redriven_by ? ${id}::text and redrives = (redriven_by ->> ${id}::text)::int and parked_id is not null
      group by 1, 2, 3)
    select hold.kind, waiting.consumer, hold.tenant, sum(waiting.count) as count, hold.reason, hold.since
    from waiting left join ${consumers} fleet on fleet.name = waiting.consumer
      left join ${tenants} own on (own.consumer, own.name) = (waiting.consumer, waiting.tenant),
      lateral (
        select * from (values
          (1, fleet.paused_at is not null, 'consumer_paused', null, fleet.paused_reason, fleet.paused_at),
          (2, own.paused_at is not null, 'tenant_paused', own.name, own.paused_reason, own.paused_at),
          (3, own.down_since is not null, 'tenant_down', own.name, own.reason, own.down_since),
          (4, fleet.breaker_open_until > now(), 'breaker_open', null, fleet.breaker_reason, null),
          (5, is_behind, 'group', null, null, null)) holds(rank, applies, kind, tenant, reason, since)
        where applies order by rank limit 1) hold
    group by 1, 2, 3, 5, 6 order by 4 desc, 2, 3 limit ${limit}`;
  return selectRows(db, statement, HOLD);
}

/** What went wrong for a job after its latest redrive, first first. */
const failuresOf = (jobId: SQL): SQL => sql`
  select reason from ${history} where job_id = ${jobId} and kind in ('failed', 'crashed', 'dead_lettered', 'held')
    and id > (select max(id) from ${history} where job_id = ${jobId} and kind = 'redriven')
  order by id`;

const CANARIES = {
  ...RESULTS,
  /** A letter that has not completed, and has had a failure since it was sent. */
  firstToFail: column.nullable(column.number),
};

/** In one statement: a canary that failed between two would be neither open nor failed, and so pass for done. */
export async function canaryResults(db: Database, id: string): Promise<RowOf<typeof CANARIES>> {
  const hasFailed = sql`result in ('failedAgain', 'heldAgain')
    or (result <> 'done' and exists (${failuresOf(sql`results.job_id`)}))`;
  const statement = sql`
    select ${RESULT_COUNTS}, min(letter_id) filter (where ${hasFailed}) as "firstToFail" from (${sentBy(id)}) results`;
  const [row] = await selectRows(db, statement, CANARIES);
  return row as RowOf<typeof CANARIES>;
}

export async function failureOfLetter(db: Database, id: number): Promise<string | null> {
  const statement = sql`
    select coalesce((${failuresOf(sql`letter.job_id`)} limit 1), (select reason from ${jobs} where id = letter.job_id)) as reason
    from ${deliveries} letter where letter_id = ${id}`;
  return (await selectRows(db, statement, { reason: column.nullable(column.text) }))[0]?.reason ?? null;
}
