import { type Claim, type ClaimAnswers, claimAnswers, claimStatement } from "../../db/claims.ts";
import { withConnection } from "../../db/connection.ts";
import type { Work } from "../runtime/content.ts";
import type { Lease } from "./admission.ts";
import type { Delivery } from "./delivery.ts";
import { type Failure, failureOf } from "./failure.ts";
import { callHandle } from "./handlers.ts";
import type { Runtime } from "./runtime.ts";
import type { Shift } from "./shift.ts";
import { solitude } from "./solitude.ts";
import { leaseSeconds } from "./transitions.ts";

// The short ways in for a job that has no row yet, which is nearly every job. Undefined means
// that the job is known, busy or behind another, and has to go through admission.

const claimOf = ({ jobId, eventId, groupId, message, content }: Delivery<Work>): Claim => ({
  jobId,
  eventId,
  groupId,
  key: content.key,
  messageId: message.id,
});

export type FirstRun = "done" | "duplicate" | Failure | undefined;

/** Writes the keys and runs the handler in one transaction. A batch that fails is split in two. */
export async function runUnleased(
  runtime: Runtime,
  shift: Shift,
  deliveries: Delivery<Work>[],
): Promise<FirstRun[]> {
  let answers: ClaimAnswers = new Map();
  const isClaimed = ({ jobId }: Delivery): boolean => answers.get(jobId)?.outcome === "claimed";
  try {
    await solitude.run(false, () =>
      runtime.transactions.run(shift, {
        opening: claimStatement(runtime.plan.name, deliveries.map(claimOf)),
        body(session, opened) {
          answers = claimAnswers(opened);
          const claimed = deliveries.filter(isClaimed);
          return claimed.length > 0 && callHandle(runtime, claimed, 1, session);
        },
      }),
    );
    return deliveries.map((delivery) =>
      isClaimed(delivery) ? "done" : answers.has(delivery.jobId) ? "duplicate" : undefined,
    );
  } catch (error) {
    const failure = failureOf(error);
    const concernsAll = ["database", "stop", "dependency"].includes(failure.blame);
    if (concernsAll || deliveries.length === 1) return deliveries.map(() => failure);
    const half = Math.ceil(deliveries.length / 2);
    const halves = [deliveries.slice(0, half), deliveries.slice(half)];
    return (await Promise.all(halves.map((part) => runUnleased(runtime, shift, part)))).flat();
  }
}

/** Commits a first lease for each job in one statement. For an outside call, that is its intent. */
export async function leaseNew(
  runtime: Runtime,
  deliveries: Delivery<Work>[],
): Promise<(Lease | "duplicate" | undefined)[]> {
  const { plan, pool } = runtime;
  const terms = { seconds: leaseSeconds(plan), calls: plan.definition.perform !== undefined };
  const statement = claimStatement(plan.name, deliveries.map(claimOf), terms);
  const answers = claimAnswers(await withConnection(pool, (connection) => connection.query(statement)));
  return deliveries.map(({ jobId }) => {
    const answer = answers.get(jobId);
    if (answer?.outcome !== "claimed") return answer?.outcome;
    return {
      step: "attempt",
      fence: 1,
      attempt: 1,
      startedAt: answer.at,
      firstCallAt: answer.at,
      result: null,
    };
  });
}
