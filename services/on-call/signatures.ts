import type { AuditEntry, AuditFilter } from "../../db/audit.ts";
import type { LetterCount } from "../deliveries/dead-letters.ts";
import type { Timer, TimerFilter } from "../events/timers.ts";
import type { Finding } from "../runtime/findings.ts";
import type { Watch } from "../runtime/watch.ts";
import type { Link } from "../transport/links.ts";
import type { MountedConsole } from "./console/mount.ts";
import type { BatchStatus } from "./operations/batches.ts";
import type { CancelFilter, CancelPlan, CancelReport } from "./operations/cancel.ts";
import type { PauseResult } from "./operations/changes.ts";
import type { Concern } from "./operations/concerns.ts";
import type { Author } from "./operations/context.ts";
import type { Letter, LetterDetail, LetterFilter, Pins } from "./operations/dead-letters.ts";
import type { DiscardPlan, DiscardReport } from "./operations/discard.ts";
import type { GroupName, PausedGroup } from "./operations/groups.ts";
import type { JobFilter, JobStory, JobView } from "./operations/job.ts";
import type { Redrive, RedrivePlan, RedriveRequest } from "./operations/redrive.ts";
import type { Abandonment } from "./operations/removed-consumers.ts";
import type { ReplayFilter } from "./operations/replay.ts";
import type { ExtraTick, ScheduleFilter, ScheduleStatus } from "./operations/schedules.ts";
import type { Status } from "./operations/status.ts";
import type { Story } from "./operations/story.ts";
import type { LimitChange, TenantFilter, TenantName, TenantStatus } from "./operations/tenants.ts";
import type { UnknownOutcome, Verdict } from "./operations/unknown.ts";
import type { Batch } from "./queries/batches.ts";

type PublicLetterFilter = Omit<LetterFilter, Pins>;

type Public<WithFilter> = Omit<WithFilter, "filter"> & { readonly filter: PublicLetterFilter };

/** What `onceward/operations` promises. The functions behind it may change, and this may only grow. */
export interface Operations {
  status(): Promise<Status & { concerns: Concern[] }>;
  search(text: string): Promise<Story>;
  listJobs(filter: Omit<JobFilter, "longerThan">, limit: number): Promise<(JobStory & { cursor: string })[]>;
  listAudit(filter: AuditFilter, limit: number): Promise<AuditEntry[]>;
  doctor(): Promise<Finding[]>;
  verify(timeoutSeconds: number, watch?: Watch): Promise<Link[]>;

  summarizeDeadLetters(filter: PublicLetterFilter): Promise<LetterCount[]>;
  listDeadLetters(filter: PublicLetterFilter, limit: number): Promise<Letter[]>;
  showDeadLetter(id: number, maxBytes?: number): Promise<LetterDetail>;
  planRedrive(request: Public<RedriveRequest>, seen?: string): Promise<Public<RedrivePlan>>;
  /** Resolves to the run's ID, or to nothing if no dead letter matched. */
  startRedrive(request: Public<RedriveRequest>, author: Author): Promise<string | undefined>;
  readRedrive(id: string): Promise<Redrive>;
  watchRedrive(id: string, watch?: Watch): Promise<Redrive>;
  stopRedrive(id: string, author: Author): Promise<Redrive>;
  listRedrives(filter: { underWay?: boolean }, limit: number): Promise<Redrive[]>;
  planDiscard(filter: PublicLetterFilter, seen?: string): Promise<Public<DiscardPlan>>;
  discard(filter: PublicLetterFilter, author: Author, watch?: Watch): Promise<DiscardReport>;

  listUnknown(consumer: string | undefined, limit: number): Promise<UnknownOutcome[]>;
  showUnknown(job: { consumer: string; key: string }): Promise<UnknownOutcome & { body: string | null }>;
  /** With no key, for all of the consumer's unknown outcomes. Resolves to how many. */
  reconcile(jobs: { consumer: string; key?: string }, author: Author): Promise<number>;
  resolveUnknown(job: { consumer: string; key: string }, verdict: Verdict, author: Author): Promise<void>;

  listPausedGroups(consumer: string | undefined, limit: number): Promise<PausedGroup[]>;
  resumeGroup(group: GroupName, author: Author): Promise<JobView>;
  skipGroupHead(group: GroupName & { readonly acceptUnrecorded?: boolean }, author: Author): Promise<JobView>;

  planCancel(filter: CancelFilter): Promise<CancelPlan>;
  cancelJobs(filter: CancelFilter, author: Author, watch?: Watch): Promise<CancelReport>;

  setPaused(consumer: string, paused: boolean, author: Author): Promise<PauseResult>;
  countReplay(filter: ReplayFilter, watch?: Watch): Promise<number>;
  replay(filter: ReplayFilter & { readonly rate?: number }, author: Author, watch?: Watch): Promise<number>;
  abandonConsumer(consumer: string, author: Author, watch?: Watch): Promise<Abandonment>;

  listTenants(filter: TenantFilter, limit: number): Promise<TenantStatus[]>;
  pauseTenant(tenant: TenantName, author: Author): Promise<PauseResult>;
  resumeTenant(tenant: TenantName, author: Author): Promise<PauseResult>;
  limitTenant(tenant: TenantName, limits: LimitChange, author: Author): Promise<void>;

  listTimers(filter: TimerFilter, limit: number): Promise<(Timer & { data: unknown })[]>;
  cancelTimer(nameOrId: string, author: Author): Promise<Timer>;
  runTimer(nameOrId: string, author: Author): Promise<Timer>;
  /** `limit` is for those that were set at run time, and is 1,000 by default. */
  listSchedules(filter?: ScheduleFilter, limit?: number): Promise<ScheduleStatus[]>;
  setSchedulePaused(schedule: string, paused: boolean, author: Author): Promise<PauseResult>;
  runSchedule(tick: ExtraTick, author: Author): Promise<{ eventId: string; time: Date }>;
  listBatches(includeEnded: boolean, limit: number): Promise<Batch[]>;
  /** `after` is the ID of the last dead letter of the page before. */
  showBatch(id: string, mostLetters: number, after?: number): Promise<BatchStatus>;
  endBatch(id: string, how: "publish" | "cancel", author: Author): Promise<Batch>;

  /** The console, for your own server to serve under `basePath`. */
  console(options?: { readonly basePath?: string }): MountedConsole;
  /** Closes its consoles and its AWS clients. The pool stays yours. */
  close(): Promise<void>;
}
