import type { Answer } from "../../db/pipeline.ts";
import { column, readRows } from "../../db/rows.ts";
import { forIds } from "../../db/statements.ts";
import { jsonLiteral, literal } from "../../db/values.ts";
import type { Delivery, SingletonFacts } from "../jobs/inputs.ts";
import type { Work } from "../runtime/content.ts";

// A delivery's singleton is stored once, by `publish` or else by the first worker, and obeyed.
//
// When a job arrives and its singleton is free, the last one that is stored is chosen, queued or not, and all before
// it are told so. Only a job that has not been told chooses again. So under a backlog with steady events, a chosen
// job runs when it arrives, and is not put off for ever by newer ones behind it.

/** One statement, or none if no delivery has a singleton. */
export function joinSingletons(consumer: string, deliveries: readonly Delivery<Work>[]): string[] {
  const rows = deliveries.flatMap(({ jobId, eventId, content: { singleton } }) =>
    singleton ? { job: jobId, event: eventId, derived: singleton } : [],
  );
  if (rows.length === 0) return [];
  return [
    `select job, its_singleton as id, is_busy as "isBusy", chosen
    from onceward.join_singletons(${literal(consumer)}, ${jsonLiteral(rows)})`,
  ];
}

const { text, boolean, nullable } = column;

/** By job. One that another transaction has is absent. */
export function readSingletons(result: Answer | undefined): Map<string, SingletonFacts> {
  const rows = readRows(result?.rows ?? [], { job: text, id: text, isBusy: boolean, chosen: nullable(text) });
  return new Map(rows.map(({ job, ...facts }) => [job, facts]));
}

export const moveSingletonsOn = (ids: readonly string[]): string[] =>
  forIds(ids.toSorted(), (list) => `select onceward.move_singleton_on(id) from unnest(${list}) id`);
