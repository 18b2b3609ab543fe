import { randomUUID } from "node:crypto";
import type { Watch } from "../operations/context.ts";
import { explain } from "../operations/explain.ts";

const FINISHED_RUNS_KEPT = 50;

export interface Ending {
  readonly tone: "good" | "warn" | "bad";
  readonly lines: readonly string[];
}

export interface Run {
  readonly id: string;
  readonly title: string;
  /** The page to go back to. */
  readonly back: string;
  readonly ended: Promise<void>;
  progress: string;
  ending?: Ending;
  stop(): void;
}

/** Changes that the console has started. They go on when the page is closed. */
export class Runs {
  readonly #runs = new Map<string, Run>();

  start(title: string, back: string, work: (watch: Watch) => Promise<Ending>): Run {
    const stopping = new AbortController();
    const onProgress = (progress: string): void => {
      run.progress = progress;
    };
    const ended = Promise.resolve({ signal: stopping.signal, onProgress })
      .then(work)
      .catch((error): Ending => ({ tone: "bad", lines: [explain(error)] }))
      .then((ending) => {
        run.ending = ending;
      });
    const run: Run = {
      id: randomUUID(),
      title,
      back,
      ended,
      progress: "Starting.",
      stop: () => stopping.abort(),
    };
    const finished = [...this.#runs.values()].filter((earlier) => earlier.ending);
    for (const { id } of finished.slice(0, -FINISHED_RUNS_KEPT)) this.#runs.delete(id);
    this.#runs.set(run.id, run);
    return run;
  }

  find(id: string): Run | undefined {
    return this.#runs.get(id);
  }

  get active(): Run[] {
    return [...this.#runs.values()].filter((run) => !run.ending);
  }

  async stopAll(): Promise<void> {
    for (const run of this.active) run.stop();
    await Promise.all(this.active.map((run) => run.ended));
  }
}
