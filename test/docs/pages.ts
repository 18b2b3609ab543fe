import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT } from "../support/processes.ts";

export const read = (file: string) => readFileSync(join(ROOT, file), "utf8");
export const find = (pattern: string) =>
  globSync(pattern, { cwd: ROOT, exclude: ["**/node_modules"] }).sort();

export const MANUAL = ["README.md", ...find("docs/**/*.md")];
export const PAGES = [...MANUAL, "CONTRIBUTING.md", "CHANGELOG.md"];

const FENCED = /^```.*?^```/gms;

export const anchorsOf = (page: string) =>
  [
    ...read(page)
      .replace(FENCED, "")
      .matchAll(/^#+ (.*)$/gm),
  ].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

/** The links within the repository, in a page or in a part of it. */
export const linksOf = (page: string, text = read(page)) =>
  [...text.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)].map(([link, path, anchor]) => ({
    link,
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

export const codeSpansOf = (text: string) => text.replace(FENCED, "").match(/`[^`\n]+`/g) ?? [];

/** Each word that the text's prose and tables set as code. A name that is only in an example is not explained. */
export const namesIn = (text: string) =>
  new Set(codeSpansOf(text).flatMap((span) => span.match(/\w+/g) ?? []));

/** Blocks that are marked `typescript` are fragments, and are left out. */
export const examplesOf = (page: string) =>
  [...read(page).matchAll(/^```ts\n(.*?)^```/gms)].map(([, code]) => code);
