import type { Context } from "../operations/context.ts";
import { limitedWords, limitWords, tenantStateWords } from "../operations/result-words.ts";
import {
  limitTenant,
  listTenants,
  pauseTenant,
  resumeTenant,
  tenantPauseWords,
} from "../operations/tenants.ts";
import { timestamp } from "../operations/words.ts";
import { authorOf, type ChangeOptions, oneLine, printList, type ReadOptions, report } from "./terminal.ts";

type Options = ChangeOptions & ReadOptions;

export function list(
  context: Context,
  options: ReadOptions & { failing?: boolean },
  tenant?: string,
): Promise<void> {
  return printList(options, (limit) => listTenants(context, { ...options, tenant }, limit), {
    none: "No tenant matches. One appears with its first job.",
    head: [
      "CONSUMER",
      "TENANT",
      "RUNNING",
      "WAITING",
      "OLDEST",
      "ATTEMPTS/S",
      "DEAD",
      "GIVEN UP/H",
      "LIMITS",
      "STATE",
    ],
    cells: (row) => [
      row.consumer,
      row.tenant,
      row.running,
      row.waiting,
      row.waitingSince && timestamp(row.waitingSince),
      row.attemptsPerSecond,
      row.deadLetters,
      row.givenUp,
      limitWords(row),
      tenantStateWords(row),
    ],
  });
}

const switching =
  (paused: boolean) =>
  async (context: Context, options: Options, consumer: string, tenant: string): Promise<void> => {
    const result = await (paused ? pauseTenant : resumeTenant)(
      context,
      { consumer, tenant },
      authorOf(options),
    );
    report(options, { consumer, tenant, ...result }, () => [
      oneLine(tenantPauseWords(context, { consumer, tenant }, paused, result)),
    ]);
  };

export const pause = switching(true);
export const resume = switching(false);

export async function limit(
  context: Context,
  options: Options & { concurrency?: number; rate?: number; reset?: boolean },
  consumer: string,
  tenant: string,
): Promise<void> {
  const otherwise = options.reset ? null : undefined;
  const limits = {
    concurrency: options.concurrency ?? otherwise,
    rateLimitPerSecond: options.rate ?? otherwise,
  };
  await limitTenant(context, { consumer, tenant }, limits, authorOf(options));
  const found = await listTenants(context, { consumer, tenant }, 1);
  report(options, found[0], () => found.map((status) => oneLine(limitedWords(status))));
}
