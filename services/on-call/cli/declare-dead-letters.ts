import { type Command, InvalidArgumentError, Option } from "commander";
import { parseWhole, REDRIVE_DEFAULTS } from "../operations/input.ts";
import { MEANING_WORDS } from "../operations/words.ts";
import {
  audited,
  consumer,
  dryRun,
  examples,
  json,
  limit,
  parsedBy,
  rate,
  seen,
  since,
  until,
  whole,
} from "./options.ts";
import type { Run } from "./run.ts";

/** Takes a meaning's name, as in JSON, or the words that the lists print for it. */
function meaning(): Option {
  const names = Object.keys(MEANING_WORDS);
  return new Option("--meaning <meaning>", "only this meaning, also as `dlq list` prints it")
    .choices(names)
    .argParser((text) => {
      const found = Object.entries(MEANING_WORDS).find(([name, { label }]) => [name, label].includes(text));
      if (!found) throw new InvalidArgumentError(`Allowed choices are ${names.join(", ")}.`);
      return found[0];
    });
}

const filtered = (command: Command): Command =>
  command
    .addOption(consumer())
    .option("--tenant <tenant>", "only this tenant")
    .option("--cause <cause>", "only this cause, exactly as `dlq summary` prints it")
    .option("--thrown-from <place>", "only this file and line, exactly as `dlq summary` prints it")
    .addOption(meaning())
    .option("--key <key>", "only this business key or job ID")
    .addOption(since("dead letters"))
    .addOption(until("dead letters"))
    .addOption(json());

const changing = (command: Command): Command =>
  audited(filtered(command))
    .argument("[id...]", "only these dead letters", (id, ids: number[] = []) => [...ids, whole(id)])
    .addOption(dryRun())
    .addOption(seen("--dry-run --json"));

function declareRedrives(program: Command, run: Run): void {
  const redrive = program.command("redrive").description("see and stop redrives, wherever they were started");
  const which = ["<id>", "from `redrive list`"] as const;
  examples(redrive, "redrive list", "redrive watch <id>");

  examples(redrive.command("list"), "redrive list")
    .description("redrives with their results, newest first")
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./redrives.ts")).list));

  examples(redrive.command("watch"), "redrive watch <id>")
    .description("wait until each of its letters has a result; exits with 3 unless all are done")
    .argument(...which)
    .addOption(json())
    .action(run(async () => (await import("./redrives.ts")).watch));

  examples(audited(redrive.command("stop")), 'redrive stop <id> --reason "The provider is struggling"')
    .description("send no more of its letters")
    .argument(...which)
    .addOption(json())
    .action(run(async () => (await import("./redrives.ts")).stop));
}

export function declareDeadLetters(program: Command, run: Run): void {
  const dlq = program.command("dlq").description("see, redrive and discard dead letters");
  examples(dlq, "dlq summary", "dlq show 17", 'dlq redrive --consumer email --reason "Sender verified"');

  examples(filtered(dlq.command("summary")), "dlq summary", "dlq summary --consumer email --since 2h")
    .description("open dead letters by cause, and what they mean for the business")
    .action(run(async () => (await import("./dead-letters.ts")).summary));

  examples(filtered(dlq.command("list")), "dlq list --consumer email", "dlq list --key order-1042 --resolved")
    .description("dead letters one by one, oldest first")
    .option("--resolved", "include those that are completed or given up")
    .addOption(limit())
    .action(run(async () => (await import("./dead-letters.ts")).list));

  examples(dlq.command("show"), "dlq show 17", "dlq show 17 --body > body.json")
    .description("one dead letter, with its body and its job's history")
    .argument("<id>", "from `dlq list`", whole)
    .addOption(new Option("--body", "print only the body, to correct it").conflicts("json"))
    .addOption(json())
    .action(run(async () => (await import("./dead-letters.ts")).show));

  examples(
    changing(dlq.command("redrive")),
    "dlq redrive --consumer email --dry-run",
    'dlq redrive --consumer email --count 500 --rate 20 --reason "Sender verified"',
    'dlq redrive 17 --body body.json --reason "Corrected the address"',
  )
    .summary("give dead letters fresh attempts")
    .description(
      "Sends a few dead letters first, halts (exit code 3) if one fails again, and otherwise sends the rest. Ctrl-C stops it; if the terminal dies, the supervisor carries on. Completed work is skipped, and an unknown outcome is reconciled before anything is sent.",
    )
    .option("--count <n>", "the most to send", whole)
    .addOption(rate(REDRIVE_DEFAULTS.rate))
    .option(
      "--canaries <n>",
      "how many must complete before the rest are sent",
      parsedBy((text) => parseWhole(text, 0)),
      REDRIVE_DEFAULTS.canaries,
    )
    .option("--wait <seconds>", "how long they may take", whole, REDRIVE_DEFAULTS.waitSeconds)
    .option("--body <file>", "a corrected body for one dead letter, or - for standard input")
    .option("--follow", "wait for every result, and exit with 3 unless all are done")
    .option("--new-key", "let that body change the job's key, group, tenant or singleton")
    .action(run(async () => (await import("./repair.ts")).redriveLetters));

  examples(
    changing(dlq.command("discard")),
    'dlq discard 17 18 --reason "Test orders"',
    "dlq discard --consumer email --meaning invalid --dry-run",
  )
    .summary("give dead letters up for good")
    .description(
      "Gives these jobs up for good: a later copy or replay does not run them either, unless no worker could read their key. It leaves alone (exit code 3) an unknown outcome, an unrecorded result and the head of a paused group.",
    )
    .option("--all", "every open dead letter, if you give no ID and no filter")
    .action(run(async () => (await import("./repair.ts")).discardLetters));

  declareRedrives(program, run);
}
