import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json" with { type: "json" };
import { ROOT } from "../support/processes.ts";
import { anchorsOf, find, linksOf, MANUAL, PAGES, read } from "./pages.ts";

const leadsSomewhere = (target: string, anchor?: string) =>
  existsSync(join(ROOT, target)) && (!anchor || anchorsOf(target).includes(anchor));

const isPacked = (file: string) =>
  ["README.md", ...manifest.files].some((packed) => file === packed || file.startsWith(`${packed}/`));

test("every link leads to a heading of a file that the package holds", () => {
  const broken = PAGES.flatMap((page) =>
    linksOf(page)
      .filter(({ target, anchor }) => !leadsSomewhere(target, anchor) || !isPacked(target))
      .map(({ link }) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test("so does every page that a message, a comment or the template names", () => {
  const files = [
    ...find("{services,db,stacks,scripts}/**/*.{ts,js,sql}"),
    ...find("template/**/*.{ts,md,yml}"),
  ];
  const named = files.flatMap((file) =>
    [...read(file).matchAll(/\b(docs\/[\w/-]+\.md|CHANGELOG\.md)(?:#([\w-]+))?/g)].map(
      ([, target, anchor]) => ({ file, target, anchor }),
    ),
  );
  expect(named.map(({ file }) => file)).toContain("template/_.github/workflows/deploy.yml");
  expect(named.filter(({ target, anchor }) => !leadsSomewhere(target, anchor) || !isPacked(target))).toEqual(
    [],
  );
});

// An alarm keeps its link until its stage is deployed again. test/stacks checks those of today's alarms.
test.each([
  [
    "docs/runbook.md",
    `dead-letters stalled old-messages backlog-near-expiry failure-rate breaker-open held-jobs paused-groups
     newer-version-waiting lost-events lambda-errors outbox-stuck supervisor-down api-down`,
  ],
  [
    "docs/infrastructure-alarms.md",
    `database-storage database-memory database-cpu-credits database-connections api-errors failed-deliveries
     ses-bounce-rate ses-complaint-rate`,
  ],
])("%s keeps each section that a released alarm links to", (page, sections) => {
  expect(anchorsOf(page)).toEqual(expect.arrayContaining(sections.split(/\s+/)));
});

test("the README lists every page", () => {
  const listed = ["README.md", ...linksOf("README.md").map(({ target }) => target)];
  expect(PAGES.filter((page) => !listed.includes(page))).toEqual([]);
});

test("the manual stays short", () => {
  // As `wc -w` counts, so examples and the bars of tables count too.
  const wordsIn = (pages: string[]) => pages.flatMap((page) => read(page).match(/\S+/g) ?? []).length;
  const toRead = MANUAL.filter((page) => page.startsWith("docs/") && !page.startsWith("docs/reference/"));
  expect(toRead).toContain("docs/runbook.md");
  expect(wordsIn(toRead)).toBeLessThan(20_000);
  expect(wordsIn(find("docs/start/*.md"))).toBeLessThan(3000);
});

test("no page but the changelog names an old version", () => {
  const [newest, ...older] = [...read("CHANGELOG.md").matchAll(/^## (\d+\.\d+)\.\d+$/gm)].map(([, minor]) =>
    minor.replace(".", "\\."),
  );
  expect(manifest.version).toMatch(new RegExp(`^${newest}\\.`));
  // A bare "0.2" is as likely to be a measurement.
  const any = `(?:${older.join("|")})`;
  const old = new RegExp(`(?<![\\d.])${any}\\.\\d+(?!\\.?\\d)|(?:version|onceward|release) ${any}\\b`, "i");
  const pages = [...PAGES.filter((page) => page !== "CHANGELOG.md"), "template/README.md"];
  expect(pages.filter((page) => old.test(read(page)))).toEqual([]);
});
