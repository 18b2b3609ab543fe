import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/processes.ts";

const CORE = ["app", "db", "aws", "runtime"];
const SERVICES = [...CORE, "publish", "worker", "supervisor", "operations"];

/** What each part may import besides itself. "index" is the public entry point. */
const ALLOWED = {
  app: [],
  stacks: ["app"],
  db: ["app"],
  aws: ["app"],
  runtime: ["app", "aws"],
  publish: CORE,
  email: CORE,
  supervisor: CORE,
  worker: [...CORE, "publish"],
  operations: [...CORE, "publish"],
  index: SERVICES,
  cli: SERVICES,
  console: SERVICES,
  local: SERVICES,
  testing: [...SERVICES, "local"],
  bin: [...SERVICES, "cli", "console", "local"],
  minitickets: ["index", "email"],
};

const partOf = (file: string) => file.replace(/^services\//, "").split(/[/.]/)[0];

test("imports point one way", () => {
  const edges = globSync("{services,db,stacks}/**/*.ts", { cwd: ROOT, exclude: ["**/node_modules"] }).flatMap(
    (file) =>
      [...readFileSync(join(ROOT, file), "utf8").matchAll(/(?:from |import ?\(?)"(\.[^"]+\.ts)"/g)].map(
        ([, path]) => ({
          file,
          imported: join(dirname(file), path),
        }),
      ),
  );
  const wrong = edges.filter(
    ({ file, imported }) => ![partOf(file), ...ALLOWED[partOf(file)]].includes(partOf(imported)),
  );
  expect(edges.length).toBeGreaterThan(500);
  expect(wrong).toEqual([]);
});
