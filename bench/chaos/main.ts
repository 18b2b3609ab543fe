import { chmod, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { InvalidArgumentError, program } from "commander";
import { messageOf } from "../../services/runtime/outage-log.ts";
import { runCampaign } from "./campaign.ts";
import { type Accepted, check, type Evidence, RULES, type Violation } from "./checker.ts";
import { Dice } from "./dice.ts";
import { gatherEvidence } from "./evidence.ts";
import { startStage } from "./stage.ts";

/** With fewer, some kinds of fault would have nothing to strike. */
const FEWEST_EVENTS = 1000;
const MOST_EVENTS = 1_000_000;
const EXAMPLES = 5;

const wholeBetween =
  (min: number, max: number) =>
  (text: string): number => {
    const value = Number(text);
    if (/^\d+$/.test(text) && value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
  };

const { seed, events, deleteBeforeCommit } = program
  .name("npm run chaos --")
  .description("Runs MiniTickets through faults on loopback, and checks the results. Exits 1 on a violation.")
  .option("--seed <n>", "decides the workload and the faults", wholeBetween(0, 2 ** 32), 1)
  .option("--events <n>", "how many to publish", wholeBetween(FEWEST_EVENTS, MOST_EVENTS), 100_000)
  .option("--delete-before-commit", "test the checker: exits 0 only if it then finds lost work", false)
  .parse()
  .opts<{ seed: number; events: number; deleteBeforeCommit: boolean }>();

const row = (label: string, value: number): void =>
  console.log(`${value.toLocaleString("en").padStart(9)}  ${label}`);

function report(dice: Dice, accepted: Accepted, evidence: Evidence, violations: Violation[]): void {
  console.log(`\nSeed ${seed}, ${(performance.now() / 1000).toFixed(0)} s\n\nAccepted`);
  row("bookings", accepted.bookings.length);
  row("payment operations", accepted.bookings.flatMap(({ operations }) => operations).length);
  row("door visits", accepted.visits.length);
  console.log("\nFaults");
  for (const [fault, times] of [...dice.struck].sort()) row(fault, times);
  console.log("\nResults");
  row("database effects", evidence.effects.length);
  row("entries in Stripe's ledger", evidence.ledger.length);
  row("emails", evidence.recipients.length);
  row("of them second emails", evidence.recipients.length - new Set(evidence.recipients).size);
  row("sends recorded as possible duplicates", evidence.possibleDuplicates.length);
  row("jobs with a dead letter", new Set(evidence.deadLetters).size);
  console.log("\nViolations");
  for (const rule of RULES) {
    const broken = violations.filter((violation) => violation.rule === rule);
    row(rule, broken.length);
    for (const { subject } of broken.slice(0, EXAMPLES)) console.log(`             ${subject}`);
  }
}

for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
const folder = await mkdtemp(join(tmpdir(), "onceward-chaos-"));
// PostgreSQL may run as another user.
await chmod(folder, 0o711);
const dice = new Dice(seed);
const stage = await startStage(folder, dice, deleteBeforeCommit);
const accepted: Accepted = { bookings: [], visits: [] };
await runCampaign(stage, dice, events, accepted).catch((error) => stage.surprises.push(messageOf(error)));
const evidence = await gatherEvidence(stage).finally(stage.close);
const violations = check(accepted, evidence);
report(dice, accepted, evidence, violations);
for (const surprise of stage.surprises) console.log(`\nUnexpected: ${surprise}`);

const asExpected = deleteBeforeCommit
  ? violations.some(({ rule }) => rule === "lost")
  : violations.length === 0;
if (asExpected && stage.surprises.length === 0) {
  console.log(deleteBeforeCommit ? "\nThe checker caught the early deletes." : "\nClean.");
  await rm(folder, { recursive: true });
} else {
  console.log(`\nFailed. The logs and the database are in ${folder}`);
  process.exitCode = 1;
}
