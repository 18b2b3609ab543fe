import { listAudit } from "../operations/audit.ts";
import { detailWords } from "../operations/audit-words.ts";
import type { Context } from "../operations/context.ts";
import { timestamp } from "../operations/words.ts";
import { printList, type ReadOptions } from "./terminal.ts";

export function audit(context: Context, options: ReadOptions & { since?: Date }): Promise<void> {
  return printList(options, (limit) => listAudit(context, options, limit), {
    none: "No changes.",
    head: ["WHEN", "WHO", "WHAT", "CONSUMER", "WHY", "DETAIL"],
    cells: ({ at, actor, action, consumer, reason, detail }) => [
      timestamp(at),
      actor,
      action,
      consumer,
      reason,
      detailWords({ action, detail }, { wholeIds: true }),
    ],
  });
}
