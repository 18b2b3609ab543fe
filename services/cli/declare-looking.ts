import type { Command } from "commander";
import { consumer, examples, json, limit, since } from "./options.ts";
import type { Run } from "./run.ts";

export function declareLooking(program: Command, run: Run): void {
  examples(program.command("status"), "status", "status --check --json")
    .description("the handover: queues, rates, and all that needs a person")
    .option("--check", "exit with 3 if anything needs a person")
    .addOption(json())
    .action(run(async () => (await import("./status.ts")).status));

  examples(program.command("job"), "job order-1042")
    .description("one business key's history across all consumers")
    .argument("<key>", "a business key, a job's ID or a group")
    .addOption(json())
    .action(run(async () => (await import("./job.ts")).job));

  examples(program.command("audit"), "audit --since 12h", "audit --consumer payments --json")
    .description("who changed what, when and why")
    .addOption(consumer())
    .addOption(since("changes"))
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./audit.ts")).audit));

  examples(program.command("doctor"), "doctor", "doctor --json")
    .summary("report what in the queues and the database would break a guarantee")
    .description(
      "Reads the queues' attributes and the database, changes nothing, and reports what would break a guarantee. Exits with 3 if it finds a problem.",
    )
    .addOption(json())
    .action(run(async () => (await import("./doctor.ts")).doctor));
}
