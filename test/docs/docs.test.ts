import { existsSync, globSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { DEFAULT_SETTINGS } from "../../services/app/settings.ts";
import { ROOT, spawnProcess } from "../support/processes.ts";

const read = (page: string) => readFileSync(join(ROOT, page), "utf8");
const pages = ["README.md", ...globSync("docs/*.md", { cwd: ROOT })];

/** The package's entry points, as the sources that they are built from. */
const paths = Object.fromEntries(
  Object.entries(JSON.parse(read("package.json")).exports).map(([name, built]) => [
    join("onceward", name),
    [join(ROOT, String(built).replace("dist/", "").replace(/\.js$/, ".ts"))],
  ]),
);

test("every TypeScript example compiles", async ({ onTestFinished }) => {
  // Under node_modules' parent, so that the examples find their libraries.
  mkdirSync(join(ROOT, ".tools"), { recursive: true });
  const folder = mkdtempSync(join(ROOT, ".tools/docs-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const files = pages.flatMap((page) => {
    const own = join(folder, basename(page));
    mkdirSync(own);
    // A page with no app.ts of its own refers to the one that `onceward init` writes.
    writeFileSync(join(own, "app.ts"), 'export { default } from "../../../template/app.ts";');
    return [...read(page).matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], at) => {
      const file = join(own, code.match(/^\/\/ ([\w-]+\.ts)\n/)?.[1] ?? `example-${at + 1}.ts`);
      writeFileSync(file, code);
      return file;
    });
  });
  const config = { extends: join(ROOT, "tsconfig.json"), compilerOptions: { paths }, include: [], files };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(config));
  const tsc = spawnProcess(join(ROOT, "node_modules/.bin/tsc"), ["--project", folder]);
  const { code } = await tsc.exited;
  expect([tsc.output(), code]).toEqual(["", 0]);
  expect(files.length).toBeGreaterThan(8);
});

test("every link between pages leads to a file and a heading", () => {
  const anchorsOf = (page: string) =>
    [...read(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)].flatMap(([link, path, anchor]) => {
      const target = path ? join(dirname(page), path) : page;
      return existsSync(join(ROOT, target)) && (!anchor || anchorsOf(target).includes(anchor))
        ? []
        : `${page}: ${link}`;
    }),
  );
  expect(broken).toEqual([]);
});

test("the documented defaults are the real ones", () => {
  const rows = read("docs/configuration.md").matchAll(/^\| `(\w+)` \| `([^`]+)` \|/gm);
  const documented = [...rows].map(([, name, value]) => [
    name,
    value === "Infinity" ? Number(value) : JSON.parse(value),
  ]);
  expect(Object.fromEntries(documented)).toEqual(DEFAULT_SETTINGS);
});
