import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { ENTRY_POINTS } from "../support/entry-points.ts";
import { ROOT, spawnProcess } from "../support/processes.ts";
import { examplesOf, find, MANUAL, read } from "./pages.ts";

/** Apps that tests run, and whose files the manual shows over one page or several. */
const TESTED_APPS = ["test/billing", "test/charges", "test/first-job", "test/saas", "test/webhooks"];

const asShown = (file: string) =>
  `// ${basename(file)}\n${read(file).replace(/"\.\.\/\.\.\/services(\/\w+)?\/index\.ts"/g, '"onceward$1"')}`;

const testedFiles = new Map(
  TESTED_APPS.flatMap((app) => find(`${app}/*.{ts,mts}`)).map((file) => [asShown(file), file]),
);

// Under node_modules' parent, so that the examples find their libraries.
mkdirSync(join(ROOT, ".tools"), { recursive: true });
const folder = realpathSync(mkdtempSync(join(ROOT, ".tools/docs-")));
afterAll(() => rmSync(folder, { recursive: true }));

function write(file: string, code: string) {
  const path = join(folder, file);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, code);
  return path;
}

const examples = MANUAL.flatMap((page) => {
  // A page with no app.ts of its own refers to the one that `onceward init` writes.
  const template = JSON.stringify(relative(join(folder, page), join(ROOT, "template/app.ts")));
  write(join(page, "app.ts"), `export * from ${template};\nexport { default } from ${template};`);
  return examplesOf(page).map((code, at) => {
    const name = code.match(/^\/\/ ([\w.-]+\.m?ts)\n/)?.[1] ?? `example-${at + 1}.ts`;
    return { code, path: write(testedFiles.get(code) ?? join(page, name), code) };
  });
});

const sources = Object.fromEntries(
  Object.entries(ENTRY_POINTS).map(([name, file]) => [name, join(ROOT, file)]),
);

async function outputOf(command: string, args: string[], env?: Record<string, string>) {
  const child = spawnProcess(command, args, env);
  const { code } = await child.exited;
  expect(code, child.output()).toBe(0);
  return child.output();
}

test("every TypeScript example compiles", async () => {
  const paths = Object.fromEntries(Object.entries(sources).map(([name, file]) => [name, [file]]));
  const files = examples.map(({ path }) => path);
  const config = { extends: join(ROOT, "tsconfig.json"), compilerOptions: { paths }, include: [], files };
  write("tsconfig.json", JSON.stringify(config));
  expect(await outputOf(join(ROOT, "node_modules/.bin/tsc"), ["--project", folder])).toBe("");
  expect(files.length).toBeGreaterThan(40);
});

test("the manual shows each file of the tested apps as it is", () => {
  const shown = examples.map(({ code }) => code);
  expect([...testedFiles].filter(([code]) => !shown.includes(code)).map(([, file]) => file)).toEqual([]);
});

test("the other examples load, and each consumer that they define is accepted", async () => {
  // Those that would reach a database or AWS, make a stack or need a test runner are only compiled.
  const needsMore = /new SQSClient|connectOperations|drizzle\(|synthesize\(|PrometheusExporter|"vitest"/;
  const files = examples
    .filter(({ code }) => !testedFiles.has(code) && !needsMore.test(code))
    .map(({ path }) => path);
  const script = `import { registerHooks } from "node:module";
    const sources = ${JSON.stringify(sources)};
    registerHooks({ resolve: (specifier, context, next) => next(sources[specifier] ?? specifier, context) });
    const { defineApp } = await import("onceward");
    for (const file of ${JSON.stringify(files)}) {
      const consumers = Object.values(await import(file)).filter((value) => value.key && value.events);
      if (consumers.length > 0) defineApp({ name: "example", consumers });
    }`;
  await outputOf(process.execPath, [write("load.mjs", script)], {
    AWS_REGION: "eu-west-1",
    ONCEWARD_ACCOUNT_ID: "111122223333",
  });
  expect(files.length).toBeGreaterThan(12);
});

// Its folder has "type": "commonjs", as `npm init -y` writes.
test("the first job prints what its page says, and writes one invoice however often it is run", async () => {
  const database = await createDatabase();
  onTestFinished(database.drop);
  const [printed] = /^done .*$/m.exec(read("docs/start/existing-app.md")) as RegExpExecArray;
  for (const run of ["first", "second"]) {
    const output = await outputOf(process.execPath, [join(ROOT, "test/first-job/try.mts")], {
      DATABASE_URL: database.url,
    });
    expect(output, `the ${run} run`).toContain(printed);
  }
});
