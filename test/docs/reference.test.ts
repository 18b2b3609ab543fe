import { join } from "node:path";
import { describe, expect, test } from "vitest";
import * as metrics from "../../services/app/metrics.ts";
import { DEFAULT_SETTINGS } from "../../services/app/settings.ts";
import { VARIABLES } from "../../stacks/options.ts";
import { ENTRY_POINTS } from "../support/entry-points.ts";
import { ROOT, spawnProcess } from "../support/processes.ts";
import { codeSpansOf, find, linksOf, MANUAL, namesIn, read } from "./pages.ts";
import { readPublicSurface } from "./public-surface.ts";

const reference = (name: string) => read(`docs/reference/${name}.md`);

const rowsOf = (text: string) =>
  [...text.matchAll(/^\|(.*)\|$/gm)].map(([, row]) => row.split("|").map((cell) => cell.trim()));

describe("the exports", () => {
  const INDEX = "docs/reference/functions.md";
  const surface = readPublicSurface();

  /** The rows of the entry point's section, up to its first subheading. */
  const rowsUnder = (entryPoint: string) =>
    rowsOf(read(INDEX).split(`\n## \`${entryPoint}\`\n`)[1]?.split("\n#")[0] ?? "");

  test.each(Object.keys(ENTRY_POINTS))("of %s are those that the index lists", (entryPoint) => {
    const listed = rowsUnder(entryPoint).flatMap(([names]) => [...namesIn(names)]);
    const real = surface.filter((one) => one.entryPoint === entryPoint).map(({ name }) => name);
    expect(listed.sort()).toEqual(real.sort());
  });

  test("have each option and member explained on a page that their row links to", () => {
    const explained = surface.flatMap(({ entryPoint, name, fields }) => {
      const row = (rowsUnder(entryPoint).find(([names]) => namesIn(names).has(name)) ?? []).join();
      const names = namesIn([row, ...linksOf(INDEX, row).map(({ target }) => read(target))].join("\n"));
      return fields.filter((field) => names.has(field.name)).map(({ declaredAt }) => declaredAt);
    });
    const unexplained = surface.flatMap(({ name, fields }) =>
      fields
        .filter(({ declaredAt }) => !explained.includes(declaredAt))
        .map((field) => `${name}: ${field.name}`),
    );
    expect(unexplained).toEqual([]);
  });

  test.each(["through", "exceptRedriving", "longerThan"])(
    "leave out the console's own filter %s",
    (field) => {
      const { fields } = surface.find(({ name }) => name === "Operations");
      expect(fields.map(({ name }) => name)).not.toContain(field);
    },
  );

  test.each([
    ["defineConsumer", "batchingWindowSeconds"],
    ["defineApp", "perSecond"],
    ["startWorker", "onMetrics"],
    ["Operations", "canaries"],
    ["StackOptions", "secretArn"],
  ])("are read deeply enough to find that %s has %s", (name, field) => {
    expect(surface.find((one) => one.name === name)?.fields.map((one) => one.name)).toContain(field);
  });
});

describe("the commands", async () => {
  const printer = join(import.meta.dirname, "print-commands.ts");
  const child = spawnProcess(process.execPath, ["--import", printer, join(ROOT, "services/bin/onceward.ts")]);
  await child.exited;
  const { "": globalFlags, ...commands }: Record<string, string[]> = JSON.parse(child.output());
  const names = Object.keys(commands);
  const isGroup = (name: string) => names.some((other) => other.startsWith(`${name} `));
  const flagsIn = (text: string) => text.match(/(?<![\w-])--[a-z][\w-]*/g) ?? [];
  const page = reference("commands");

  test("are those of the reference, each with exactly its flags", () => {
    const filters = flagsIn(/^Filters: .*$/m.exec(page)?.[0] ?? "");
    const tables = page.match(/^\| `onceward …` .*\n(\|.*\n)+/gm) ?? [];
    const documented = tables
      .flatMap((table) => rowsOf(table).slice(2))
      .map(([usage, , cell]) => {
        const flags = [...flagsIn(cell), ...(cell.includes("Filters") ? filters : [])];
        if (flags.includes("--reason")) flags.push("--actor");
        return [/^`([a-z -]*[a-z])/.exec(usage)?.[1], flags.sort()];
      });
    const real = names.filter((name) => !isGroup(name)).map((name) => [name, commands[name].toSorted()]);
    expect(Object.fromEntries(documented)).toEqual(Object.fromEntries(real));
    expect(flagsIn(page)).toEqual(expect.arrayContaining([...globalFlags, "--actor"]));
  });

  test("that any page shows exist, with their flags", () => {
    const wrong = MANUAL.flatMap((shownOn) => {
      const text = read(shownOn);
      const lines = [...codeSpansOf(text), ...(text.match(/^```sh\n.*?^```/gms) ?? [])].join("\n");
      return [...lines.replaceAll("\\\n", " ").matchAll(/(?<=^|[ `])onceward (?:-- )?([a-z][^`#|\n]*)/gm)]
        .map(([, line]) => line.split(" -- ")[0])
        .filter((line) => {
          const name = names.findLast((one) => `${line} `.startsWith(`${one} `));
          if (!name || (isGroup(name) && line.trim() !== name)) return true;
          return flagsIn(line).some((flag) => ![...commands[name], ...globalFlags].includes(flag));
        })
        .map((line) => `${shownOn}: onceward ${line}`);
    });
    expect(wrong).toEqual([]);
  });
});

test("every variable that the code reads or sets is documented", () => {
  const source = find("{services,db,stacks}/**/*.ts")
    .filter((file) => !file.startsWith("services/minitickets/"))
    .map(read)
    .join("\n")
    // A warning's code looks like a variable.
    .replace(/code: "\w+"/g, "");
  const used = [...source.matchAll(/\bONCEWARD_[A-Z_]+|(?<=\benv(?:ironment)?\.)[A-Z_]{3,}\b(?! \|\|=)/g)];
  const documented = namesIn(`${reference("environment")}\n${reference("stack-options")}\n\`PATH\``);
  expect(used.length).toBeGreaterThan(50);
  expect([...new Set(used.map(([name]) => name))].filter((name) => !documented.has(name))).toEqual([]);
});

test("each stack option's variable stands beside it", () => {
  const rows = rowsOf(reference("stack-options")).map(([option, variable]) => [option, variable]);
  for (const [option, variable] of Object.entries(VARIABLES))
    expect(rows).toContainEqual([`\`${option}\``, `\`${variable}\``]);
});

test("the documented defaults are the real ones", () => {
  const rows = reference("definitions")
    .split("\n## Settings\n")[1]
    .matchAll(/^\| `(\w+)` \| `([^`]+)` \|/gm);
  const documented = [...rows].map(([, name, value]) => [
    name,
    value === "Infinity" ? Number(value) : JSON.parse(value),
  ]);
  expect(Object.fromEntries(documented)).toEqual(DEFAULT_SETTINGS);
});

test("the documented metrics are the real ones", () => {
  const printed = [metrics.WORKER_METRICS, metrics.CONSUMER_METRICS, metrics.APP_METRICS];
  const real = Object.entries(metrics)
    .filter(([name]) => name.endsWith("_METRICS"))
    .flatMap(([, group]) =>
      Object.entries(group).map(([inCloudWatch, { name, kind, description }]) => [
        name,
        kind,
        printed.includes(group) ? inCloudWatch : "",
        description,
      ]),
    );
  const rows = reference("metrics").matchAll(/^\| `([\w.]+)` \| (\w+)[^|]*\| `?(\w*)`? \| (.*) \|$/gm);
  expect([...rows].map((row) => row.slice(1)).sort()).toEqual(real.sort());
});
