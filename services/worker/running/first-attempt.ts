import type { Pool } from "pg";
import { runScript } from "../../../db/connection.ts";
import { prepared } from "../../../db/prepared.ts";
import { column } from "../../../db/rows.ts";
import type { Delivery } from "../../jobs/inputs.ts";
import type { Rules } from "../../jobs/rules.ts";
import { type Claim, claimStatement, headCompletion, readClaims } from "../../jobs/store/fast-paths.ts";
import type { Work } from "../../runtime/content.ts";
import { isolationGate } from "../protecting/isolation-gate.ts";
import { concernsWholeBatch, inHalves } from "./halves.ts";
import type { Handlers } from "./handlers.ts";
import { type Forms, oneAfterAnother } from "./shared-transactions.ts";
import { runToCompletion, type StepOptions } from "./steps.ts";
import type { Script } from "./transactions.ts";

// The short ways in for a job that has no row yet, which is nearly every job.

/** `follower` is the group's parked message whose turn has come. */
export type FirstRun =
  | { readonly kind: "done" | Exclude<Claim, "claimed">; readonly follower?: string }
  | { readonly kind: "failed"; readonly error: unknown };

interface FirstAttemptOptions extends Pick<StepOptions, "rules" | "transactions" | "stop" | "pool"> {
  readonly handlers: Pick<Handlers, "handle">;
}

/** Writes the keys and, in the same transaction, runs `handle` on the jobs that turn out to be new. */
async function claimAndHandle(
  options: FirstAttemptOptions,
  deliveries: Delivery<Work>[],
  handle: (claimed: Delivery<Work>[], session: Parameters<Script["body"]>[0]) => unknown,
  timeoutSeconds?: number,
): Promise<FirstRun[]> {
  let claims: Claim[] = [];
  let claimed: Delivery<Work>[] = [];
  const script: Script = {
    timeoutSeconds,
    opening: claimStatement(options.rules, deliveries, { leases: false }),
    body(session, opened) {
      claims = readClaims(opened, deliveries);
      claimed = deliveries.filter((_, at) => claims[at] === "claimed");
      return claimed.length > 0 && handle(claimed, session);
    },
  };
  const follower = await isolationGate.run(false, () =>
    runToCompletion(options, script, (snapshot) =>
      claimed[0]?.groupId ? headCompletion(options.rules, claimed[0], snapshot) : undefined,
    ),
  );
  return claims.map((claim) => ({ kind: claim === "claimed" ? "done" : claim, follower }));
}

/** One call of `handleBatch`, or of `handle` for the only job. A batch that fails is split in two. */
export async function runUnleased(
  options: FirstAttemptOptions,
  deliveries: Delivery<Work>[],
): Promise<FirstRun[]> {
  try {
    return await claimAndHandle(options, deliveries, (claimed, session) =>
      options.handlers.handle(claimed, 1, session),
    );
  } catch (error) {
    if (deliveries.length === 1 || concernsWholeBatch(error))
      return deliveries.map(() => ({ kind: "failed", error }));
    return inHalves(deliveries, (part) => runUnleased(options, part));
  }
}

export const handleForms = (options: FirstAttemptOptions): Forms<Delivery<Work>, FirstRun | undefined> => ({
  alone: async (delivery) => (await runUnleased(options, [delivery]))[0],
  together: (deliveries, timeoutSeconds) =>
    claimAndHandle(
      options,
      deliveries,
      (claimed, shared) =>
        oneAfterAnother(shared, claimed, (delivery, session) =>
          options.handlers.handle([delivery], 1, session),
        ),
      timeoutSeconds,
    ),
});

export interface FirstLease {
  readonly claim: Claim;
  readonly at: Date;
}

const NOW = prepared("select now()");

/** Commits a first lease for each job in one round trip. It is the intent to make the job's outside call. */
export async function leaseNew(
  pool: Pool,
  rules: Rules,
  deliveries: Delivery<Work>[],
): Promise<FirstLease[]> {
  const claim = claimStatement(rules, deliveries, { leases: true });
  const [claimed, now] = await runScript(pool, [claim, NOW]);
  const at = column.date(now?.rows[0]?.now ?? null);
  return readClaims(claimed, deliveries).map((claim) => ({ claim, at }));
}
