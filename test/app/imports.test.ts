import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ENTRY_POINTS } from "../support/entry-points.ts";
import { ROOT } from "../support/processes.ts";

const BASE = ["app", "db", "transport", "runtime"];
/** The three records and their rules. One transaction writes several of them, so they may use each other. */
const RECORDS = [...BASE, "events", "deliveries", "jobs", "tenants", "erasure"];
const SERVICES = [...RECORDS, "worker", "supervisor", "on-call"];

/** What each part may import besides itself. "index" is the public entry point. */
const ALLOWED = {
  app: [],
  clients: ["app", "db"],
  loader: ["app"],
  stacks: ["app", "loader", "sqs"],
  db: ["app"],
  transport: [...RECORDS, "sqs"],
  // Lambda's entry runs a worker.
  sqs: [...RECORDS, "worker"],
  runtime: ["app", "transport", "db"],
  email: [...BASE, "jobs"],
  events: RECORDS,
  deliveries: RECORDS,
  jobs: RECORDS,
  tenants: RECORDS,
  erasure: RECORDS,
  "define-app": RECORDS,
  worker: RECORDS,
  // Search reads an address as the email consumer does.
  "on-call": [...RECORDS, "email"],
  supervisor: [...RECORDS, "on-call"],
  "start-app": SERVICES,
  index: [...SERVICES, "sqs", "define-app", "start-app"],
  testing: [...SERVICES, "sqs", "email", "local"],
  local: [...SERVICES, "sqs", "loader"],
  bin: [...SERVICES, "sqs", "local", "loader", "stacks"],
  minitickets: [],
};

/** MiniTickets may import these alone, as any app may. */
const PUBLIC = Object.values(ENTRY_POINTS);

const partOf = (file: string) => file.replace(/^services\/(transport\/(?=sqs\/))?/, "").split(/[/.]/)[0];

const sources = globSync("{services,db,stacks}/**/*.ts", { cwd: ROOT, exclude: ["**/node_modules"] }).map(
  (file) => ({ file, text: readFileSync(join(ROOT, file), "utf8") }),
);

const edges = sources.flatMap(({ file, text }) =>
  [...text.matchAll(/(?:from |import ?\(?)"(\.[^"]+\.ts)"/g)].map(([, path]) => ({
    file,
    imported: join(dirname(file), path),
  })),
);

const outsideSqsWith = (pattern: RegExp) =>
  sources
    .filter(({ file, text }) => partOf(file) !== "sqs" && pattern.test(text))
    .map(({ file }) => file)
    .sort();

test("only the SQS transport imports the SQS and SNS clients", () => {
  expect(outsideSqsWith(/@aws-sdk\/client-(sqs|sns)/)).toEqual([]);
});

test("only the SQS transport knows of receive counts", () => {
  expect(outsideSqsWith(/receive[_ -]?count|RECEIVE_HEADROOM/i)).toEqual([
    // A dead letter's column: declared, written, read and shown.
    "db/tables/deliveries.ts",
    "services/deliveries/dead-letters.ts",
    "services/deliveries/save.ts",
    "services/on-call/cli/dead-letters.ts",
    "services/on-call/console/pages/dead-letters.ts",
    "services/transport/message.ts",
    // The queue's redrive policy, which it asks the transport for.
    "stacks/messaging/plan/queues.ts",
  ]);
  expect(outsideSqsWith(/\.forDeadLetter/)).toEqual(["services/deliveries/save.ts"]);
});

test("imports point one way", () => {
  const wrong = edges
    .filter(({ file, imported }) => partOf(file) !== "minitickets" || !PUBLIC.includes(imported))
    .filter(({ file, imported }) => ![partOf(file), ...ALLOWED[partOf(file)]].includes(partOf(imported)));
  expect(edges.length).toBeGreaterThan(500);
  expect(wrong).toEqual([]);
});

test("the topology command loads nothing of the stacks that needs CDKTF", () => {
  const loaded = new Set(["stacks/own-platform/plan.ts", "stacks/own-platform/describe.ts"]);
  const packages: string[] = [];
  for (const file of loaded) {
    const { text } = sources.find((source) => source.file === file);
    for (const [, path] of text.matchAll(/^(?:import|export) (?!type )[^;]*? from "(.+)";/gm)) {
      if (path.startsWith(".")) loaded.add(join(dirname(file), path));
      else if (file.startsWith("stacks/")) packages.push(`${file}: ${path}`);
    }
  }
  expect(loaded).toContain("stacks/monitoring/metrics.ts");
  expect(packages).toEqual([]);
});

test("on-call's operations know neither of their fronts", () => {
  const fromBelow = edges.filter(({ file }) =>
    /^services\/(on-call\/(operations|queries)|supervisor)\//.test(file),
  );
  expect(fromBelow.filter(({ imported }) => /on-call\/(cli|console)\//.test(imported))).toEqual([]);
});

test("no files import each other in a circle, not even for types", () => {
  // An import that starts or ends a chain is in no circle. What is left once all those are gone is.
  let left = edges;
  for (let before = 0; before !== left.length; ) {
    before = left.length;
    const importers = new Set(left.map(({ file }) => file));
    const importees = new Set(left.map(({ imported }) => imported));
    left = left.filter(({ file, imported }) => importers.has(imported) && importees.has(file));
  }
  expect(left).toEqual([]);
});
