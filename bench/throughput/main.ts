import { availableParallelism, cpus } from "node:os";
import { Command, Option } from "commander";
import { commandStart } from "./commands.ts";
import { defaultSettings, inDatabase, largeTable, orderedGroups, outsideCalls } from "./contests.ts";
import { jobStatus, manySchedules, sharedQuota } from "./everyday.ts";
import { deepBacklog, heldVacuum, idleFleet } from "./on-postgres.ts";
import { publishing, relayRate } from "./outbox.ts";
import { markdownTable, type Section } from "./report.ts";
import { Rig } from "./rig.ts";
import { idleLatency, memory } from "./solos.ts";
import { wholeWay } from "./whole-way.ts";

const PARTS: Record<string, (rig: Rig, rounds: number) => Promise<Section>> = {
  a: (rig, rounds) => inDatabase(rig, rounds, "A"),
  b: (rig, rounds) => inDatabase(rig, rounds, "B"),
  c: outsideCalls,
  d: wholeWay,
  e: defaultSettings,
  fifo: orderedGroups,
  publish: publishing,
  relay: relayRate,
  latency: (rig) => idleLatency(rig, "sqs"),
  memory,
  table: largeTable,
  "postgres-latency": (rig) => idleLatency(rig, "postgres"),
  "postgres-idle": idleFleet,
  "postgres-backlog": deepBacklog,
  "postgres-vacuum": heldVacuum,
  schedules: manySchedules,
  quota: sharedQuota,
  status: jobStatus,
  commands: commandStart,
};

const command = new Command("npm run bench --")
  .description(
    "Measures Onceward beside its peers and its last release, on loopback. All parts take about an hour.",
  )
  .addOption(new Option("--only <parts...>", "run only these").choices(Object.keys(PARTS)))
  .option("--rounds <count>", "the most rounds of a contest, if its ratios do not get steady", "30")
  .option("--json", "print JSON")
  .option("--check", "exit with 1 if a target is missed")
  .parse();
const {
  only = Object.keys(PARTS),
  rounds,
  json,
  check,
} = command.opts<{ only?: string[]; rounds: string; json?: true; check?: true }>();
if (!/^[1-9]\d*$/.test(rounds)) command.error(`--rounds is "${rounds}". Give a whole number from 1.`);

const sections: Section[] = [];
for (const [name, measure] of Object.entries(PARTS)) {
  if (!only.includes(name)) continue;
  const rig = await Rig.start();
  const section = await measure(rig, Number(rounds)).finally(() => rig.close());
  sections.push(section);
  if (!json) console.log(`\n${section.title}\n\n${markdownTable(section.rows)}\n`);
}

const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.versions.node}`;
const targets = sections.flatMap((section) => section.targets);
const verdicts = targets.map(({ name, wanted, measured, met }) => ({
  Target: name,
  Wanted: wanted,
  Measured: measured,
  Met: met ? "yes" : "no",
}));
console.log(json ? JSON.stringify({ machine, sections }, null, 2) : machine);
if (!json && verdicts.length > 0) console.log(`\n${markdownTable(verdicts)}`);
if (check && targets.some(({ met }) => !met)) process.exitCode = 1;
