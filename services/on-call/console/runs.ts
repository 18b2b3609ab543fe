import { inTransaction } from "../../../db/connection.ts";
import { isUuid } from "../../app/identity.ts";
import { explain } from "../../runtime/explain.ts";
import { every, pause } from "../../runtime/timing.ts";
import type { Watch } from "../../runtime/watch.ts";
import { type Author, type Context, recordChange } from "../operations/context.ts";
import { findRedrive, listRedrives, type Redrive, stopRedrive, wentWell } from "../operations/redrive.ts";
import { redriveWords } from "../operations/redrive-report.ts";
import type { RedriveHold } from "../queries/redrives.ts";
import {
  addSubmission,
  askToStop,
  type Ending,
  findSubmission,
  submissionsUnderWay,
  touchSubmission,
} from "../queries/submissions.ts";

const TOUCH_MS = 500;
const LOOK_MS = 50;
const REDRIVES_LISTED = 20;

const INTERRUPTED: Ending = {
  tone: "warn",
  lines: [
    "The console stopped before this ended. The audit list says how far it got. Start it again to carry on.",
  ],
};

/** A change that someone has submitted. It is stored, so any console can show and stop it. */
export interface Run {
  readonly id: string;
  readonly title: string;
  /** The page to go back to. */
  readonly back: string;
  readonly progress: readonly string[];
  /** Set once it changes nothing more. */
  readonly ending?: Ending;
  /** It has ended, and what it set off has yet to. */
  readonly isFollowing?: boolean;
  /** Who started it. */
  readonly actor?: string;
  /** Why, if it is a redrive. */
  readonly reason?: string;
  /** What keeps its work from running. */
  readonly holds?: readonly RedriveHold[];
}

function runOfRedrive(redrive: Redrive): Run {
  const { id, state, actor, reason, holds, skipped } = redrive;
  const lines = redriveWords(redrive);
  // Letters that were skipped may have been given up, which is not what this person wanted for them.
  const tone = wentWell(redrive) && skipped === 0 && holds.length === 0 ? "good" : "warn";
  const run = {
    id,
    title: "Redrive dead letters",
    back: "/dead-letters",
    progress: lines,
    actor,
    reason,
    holds,
  };
  return state === "sending" ? run : { ...run, ending: { tone, lines }, isFollowing: state === "following" };
}

/** Changes that go on when the page is closed. */
export class Runs {
  readonly #context: Context;
  readonly #closing = new AbortController();
  readonly #working = new Set<Promise<void>>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** Does nothing if a run with this ID was started before, by any console. */
  async startOnce(
    run: Pick<Run, "id" | "title" | "back" | "actor">,
    work: (watch: Watch) => Promise<Ending>,
  ): Promise<void> {
    if (
      !(await inTransaction(this.#context.pool, (db) => addSubmission(db, { ...run, progress: "Starting." })))
    )
      return;
    const working = this.#work(run.id, work).finally(() => this.#working.delete(working));
    this.#working.add(working);
  }

  async #work(id: string, work: (watch: Watch) => Promise<Ending>): Promise<void> {
    const [stopping, ended] = [new AbortController(), new AbortController()];
    let progress = "Starting.";
    // If the database fails, so does the work, and the run shows as interrupted.
    const touch = (ending?: Ending): Promise<boolean> =>
      inTransaction(this.#context.pool, (db) => touchSubmission(db, id, { progress, ending })).catch(
        () => false,
      );
    const touching = every(TOUCH_MS, ended.signal, async () => (await touch()) && stopping.abort());
    const signal = AbortSignal.any([stopping.signal, this.#closing.signal]);
    const onProgress = (text: string): void => {
      progress = text;
    };
    const ending = await Promise.resolve({ signal, onProgress })
      .then(work)
      .catch((error): Ending => ({ tone: "bad", lines: [explain(error)] }));
    ended.abort();
    await touching;
    await touch(ending);
  }

  /** The run once it has ended, or as it is after `ms`. */
  async awaitEnding(id: string, ms: number): Promise<Run | undefined> {
    for (const deadline = performance.now() + ms; ; await pause(LOOK_MS)) {
      const run = await findRun(this.#context, id);
      if (!run || run.ending || performance.now() > deadline) return run;
    }
  }

  /** Stops what this console is doing. A redrive is the supervisor's, and goes on. */
  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all(this.#working);
  }
}

export async function findRun(context: Context, id: string): Promise<Run | undefined> {
  if (!isUuid(id)) return undefined;
  // In this order, since a submission ends only once its redrive is stored.
  const found = await inTransaction(context.pool, (db) => findSubmission(db, id));
  const redrive = await findRedrive(context, id);
  if (redrive) return runOfRedrive(redrive);
  return (
    found && {
      ...found,
      progress: [found.progress],
      ending: found.ending ?? (found.isAlive ? undefined : INTERRUPTED),
    }
  );
}

/** Does nothing to one that has ended, or that someone has stopped already. */
export async function stopRun(context: Context, id: string, author: Author): Promise<void> {
  if (await findRedrive(context, id)) {
    await stopRedrive(context, id, author);
    return;
  }
  await inTransaction(context.pool, async (tx) => {
    const title = isUuid(id) ? await askToStop(tx, id) : undefined;
    if (title) await recordChange(tx, author, { action: "stop", detail: { run: id, stopped: `"${title}"` } });
  });
}

export async function runsUnderWay(context: Context): Promise<Run[]> {
  const redrives = await listRedrives(context, { underWay: true }, REDRIVES_LISTED);
  const others = await inTransaction(context.pool, submissionsUnderWay);
  return [
    ...redrives.filter(({ state }) => state !== "ended").map(runOfRedrive),
    ...others.map((one) => ({ ...one, progress: [one.progress], ending: undefined })),
  ];
}
