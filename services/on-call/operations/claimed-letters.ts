import type { Database } from "../../../db/connection.ts";
import { countCommonLetters, type LetterQuery } from "../../deliveries/dead-letters.ts";
import { number } from "../../runtime/quantities.ts";
import { type ListedRedrive, selectRedrives } from "../queries/redrives.ts";
import { Refusal } from "./errors.ts";
import { lettersAhead, unsentOf } from "./redrive-steps.ts";

// A dead letter belongs to the redrive that has yet to send it. Otherwise rates would add up, and a stop not hold.

interface Claim {
  readonly run: ListedRedrive;
  /** How many of the wanted letters it may still send. */
  readonly count: number;
}

export class LettersClaimed extends Refusal {
  readonly runId: string;

  constructor({ run: { id, actor, reason }, count }: Claim) {
    super(
      `${actor}'s redrive ${id} has yet to send ${number(count)} of these (${reason}). Wait for it, or stop it first.`,
      `Use \`redrive watch ${id}\` or \`redrive stop ${id}\`.`,
    );
    this.runId = id;
  }
}

/** A job is redriven or given up with all of its dead letters, so a claim on any of them counts. */
export async function findClaim(db: Database, wanted: LetterQuery): Promise<Claim | undefined> {
  for (const run of await selectRedrives(db, { underWay: true }, Number.MAX_SAFE_INTEGER)) {
    const ahead = lettersAhead(run.state);
    const common = ahead ? await countCommonLetters(db, ahead, { ...wanted, wholeJobs: true }) : 0;
    if (common > 0) return { run, count: Math.min(common, unsentOf(run.state)) };
  }
  return undefined;
}

export async function refuseClaimedLetters(db: Database, wanted: LetterQuery): Promise<void> {
  const claim = await findClaim(db, wanted);
  if (claim) throw new LettersClaimed(claim);
}
