import type { Command } from "commander";
import { parseRateLimit } from "../operations/input.ts";
import { audited, consumer, examples, json, limit, parsedBy, whole } from "./options.ts";
import type { Run } from "./run.ts";

export function declareTenants(program: Command, run: Run): void {
  const tenant = program.command("tenant").description("see, pause and limit a consumer's tenants");
  const change = (name: string, ...shown: string[]): Command =>
    examples(audited(tenant.command(name)), ...shown)
      .argument("<consumer>", "the consumer's name")
      .argument("<tenant>", "from `tenant list`")
      .addOption(json());
  examples(tenant, "tenant list --failing", 'tenant pause webhooks acme --reason "They asked"');

  examples(tenant.command("list"), "tenant list", "tenant list --failing", "tenant list acme --json")
    .description("tenants, busiest first")
    .argument("[tenant]", "only this one")
    .option("--failing", "only those that are failing, down or paused")
    .addOption(consumer())
    .addOption(limit())
    .addOption(json())
    .action(run(async () => (await import("./tenants.ts")).list));

  change("pause", 'tenant pause webhooks acme --reason "They asked"')
    .description("start no more of its jobs in this consumer")
    .action(run(async () => (await import("./tenants.ts")).pause));

  change("resume", 'tenant resume webhooks acme --reason "Their endpoint is back"')
    .description("end its pause and, if it is down, try a job now")
    .action(run(async () => (await import("./tenants.ts")).resume));

  change("limit", 'tenant limit webhooks acme --concurrency 20 --rate 50 --reason "Enterprise plan"')
    .description("give it limits of its own, at once and in every worker")
    .option("--concurrency <n>", "jobs at once", whole)
    .option("--rate <n>", 'attempts a second, or "unlimited"', parsedBy(parseRateLimit))
    .option("--reset", "return the limits that you do not give to the consumer's perTenant")
    .action(run(async () => (await import("./tenants.ts")).limit));
}
