import { type Command, Option } from "commander";
import { parseTime } from "../operations/input.ts";
import { audited, dryRun, examples, json, limit, parsedBy } from "./options.ts";
import type { Run } from "./run.ts";

const change = (parent: Command, name: string, ...shown: string[]): Command =>
  examples(audited(parent.command(name)), ...shown).addOption(json());

function declareTimers(program: Command, run: Run): void {
  const timer = program.command("timer").description("events that are published for later");
  const which = ["<timer>", "its name, or its event's ID"] as const;
  examples(timer, "timer list", 'timer cancel trial-ends:42 --reason "The customer asked"');

  examples(timer.command("list"), "timer list --name trial-ends:")
    .description("pending timers, earliest first")
    .option("--name <start>", "only those whose name starts with this")
    .option("--type <type>", "only events of this type")
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./timers.ts")).list));

  change(timer, "cancel", 'timer cancel trial-ends:42 --reason "The customer asked"')
    .description("never send a pending event")
    .argument(...which)
    .action(run(async () => (await import("./timers.ts")).cancel));

  change(timer, "run", 'timer run dunning:inv-7 --reason "The card is updated"')
    .description("send a pending event now")
    .argument(...which)
    .action(run(async () => (await import("./timers.ts")).runNow));
}

function declareSchedules(program: Command, run: Run): void {
  const schedule = program.command("schedule").description("events that are published by the clock");
  const which = ["<schedule>", "the schedule's name"] as const;
  examples(schedule, "schedule list", 'schedule run nightly-invoices --reason "Prices corrected"');

  examples(schedule.command("list"), "schedule list --json")
    .description("each schedule, with its last and next tick")
    .option("--name <start>", "only those whose name starts with this")
    .option("--troubled", "of those that were set at run time, only the paused and the overdue")
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./schedules.ts")).list));

  change(schedule, "pause", 'schedule pause nightly-invoices --reason "Prices are wrong"')
    .description("pass over its ticks until it is resumed")
    .argument(...which)
    .action(run(async () => (await import("./schedules.ts")).pause));

  change(schedule, "resume", 'schedule resume nightly-invoices --reason "Prices corrected"')
    .description("publish again from the next tick")
    .argument(...which)
    .action(run(async () => (await import("./schedules.ts")).resume));

  change(schedule, "run", 'schedule run nightly-invoices --time 2026-03-01T02:00Z --reason "It was paused"')
    .description("publish one extra tick now")
    .argument(...which)
    .addOption(
      new Option("--time <time>", "the time that `data` gets (default: now)").argParser(parsedBy(parseTime)),
    )
    .option("--future", "allow a time that has yet to come")
    .addOption(dryRun())
    .action(run(async () => (await import("./schedules.ts")).runNow));
}

function declareBatches(program: Command, run: Run): void {
  const batch = program
    .command("batch")
    .description("lists of events that publish one more when all are finished");
  const which = ["<id>", "from `batch list`"] as const;
  examples(batch, "batch list", "batch status <id>");

  examples(batch.command("list"), "batch list --all")
    .description("open batches with their counts, newest first")
    .option("--all", "also those that have ended")
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./batches.ts")).list));

  examples(batch.command("status"), "batch status <id> --json")
    .description("a batch's counts, and the consumers and dead letters that it waits for")
    .argument(...which)
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./batches.ts")).status));

  change(batch, "run", 'batch run <id> --reason "Finance needs the summary today"')
    .description("stop waiting, and publish its whenFinished event now")
    .argument(...which)
    .action(run(async () => (await import("./batches.ts")).runNow));

  change(batch, "cancel", 'batch cancel <id> --reason "The run was repeated"')
    .description("never publish its whenFinished event; its own events still run")
    .argument(...which)
    .action(run(async () => (await import("./batches.ts")).cancel));
}

export function declareTime(program: Command, run: Run): void {
  declareTimers(program, run);
  declareSchedules(program, run);
  declareBatches(program, run);
}
