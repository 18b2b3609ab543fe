import { createReadStream, existsSync } from "node:fs";
import { hostname, userInfo } from "node:os";
import { resolve } from "node:path";
import { number } from "../../runtime/quantities.ts";
import type { Watch } from "../../runtime/watch.ts";
import type { Author } from "../operations/context.ts";
import { Refusal } from "../operations/errors.ts";
import { visible } from "../operations/words.ts";
import { ROWS_SHOWN } from "./options.ts";

/** A file is named from where the command was typed, which may be below the project's folder. */
const STARTED_IN = process.cwd();

/** The command worked, and found or left something that needs a person. */
export const NEEDS_A_PERSON = 3;

const PROGRESS_EVERY_MS = { terminal: 100, log: 5000 };

export interface ReadOptions {
  readonly json?: boolean;
  readonly consumer?: string;
  readonly limit?: number;
}

export interface ChangeOptions {
  readonly reason: string;
  readonly actor?: string;
  readonly seen?: string;
}

export const authorOf = ({ reason, actor, seen }: ChangeOptions): Author => ({
  reason,
  seen,
  actor: actor ?? `${userInfo().username}@${hostname()}`,
});

/** All output goes through here, so that no message's text can drive the terminal. */
export const print = (...lines: string[]): void => console.log(visible(lines.join("\n")));

/** Prints the value as JSON, or else its words. */
export const report = (options: { json?: boolean }, value: unknown, words: () => string[]): void =>
  print(...(options.json ? [JSON.stringify(value, null, 2)] : words()));

/** For text inside a line of ours, where a line break could pass for more of our output. */
export const oneLine = (text: string): string =>
  visible(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t");

export const shortened = (text: string | null, length = 80): string =>
  text && text.length > length ? `${text.slice(0, length - 1)}…` : (text ?? "");

export const indented = (text: string): string => text.replace(/^/gm, "  ");

type Cell = string | number | null | undefined;

/** Nothing is cut, so that a key or a cause can be pasted into the next command. */
export function columns(rows: readonly (readonly Cell[])[]): string[] {
  const texts = rows.map((row) =>
    row.map((cell) => (typeof cell === "number" ? number(cell) : oneLine(cell ?? "-"))),
  );
  const widthOf = (column: number): number =>
    texts.reduce((widest, row) => Math.max(widest, Math.min(row[column]?.length ?? 0, 60)), 0);
  const widths = (texts[0] ?? []).map((_, column) => widthOf(column));
  return texts.map((row) =>
    row
      .map((text, column) => text.padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd(),
  );
}

/** Prints a list, and says so if the limit cut it short. */
export async function printList<Row>(
  options: ReadOptions,
  read: (limit: number) => Promise<Row[]>,
  table: { none: string; head: string[]; cells(row: Row): Cell[] },
): Promise<void> {
  const limit = options.limit ?? (options.json ? Number.MAX_SAFE_INTEGER - 1 : ROWS_SHOWN);
  const found = await read(limit + 1);
  const rows = found.slice(0, limit);
  report(options, rows, () => [
    rows.length > 0 ? columns([table.head, ...rows.map(table.cells)]).join("\n") : table.none,
  ]);
  if (found.length > limit)
    console.error(`There are more than these ${number(limit)}. Raise --limit to see them.`);
}

/** Shows progress on standard error, and turns the first Ctrl-C into a clean stop. */
export async function watched<Result>(work: (watch: Required<Watch>) => Promise<Result>): Promise<Result> {
  const { stderr } = process;
  const stop = new AbortController();
  const interrupt = (): void => stop.abort();
  let shownAt = performance.now();
  let shown: string | undefined;
  const onProgress = (progress: string): void => {
    if (progress === shown) return;
    if (performance.now() - shownAt < PROGRESS_EVERY_MS[stderr.isTTY ? "terminal" : "log"]) return;
    shownAt = performance.now();
    shown = progress;
    stderr.write(stderr.isTTY ? `\r\x1b[K${oneLine(progress)}` : `${oneLine(progress)}\n`);
  };
  process.once("SIGINT", interrupt);
  try {
    return await work({ signal: stop.signal, onProgress });
  } finally {
    process.off("SIGINT", interrupt);
    if (stderr.isTTY) stderr.write("\r\x1b[K");
  }
}

/** Reads a file, or standard input for "-". */
export async function readText(file: string, maxMiB: number): Promise<string> {
  if (file === "-" && process.stdin.isTTY) throw new Refusal("Name a file, or pipe one in.");
  const path = resolve(STARTED_IN, file);
  if (file !== "-" && !existsSync(path))
    throw new Refusal(`There is no file ${file}. To pipe text in, give - as the file.`);
  const name = file === "-" ? "The input" : file;
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of file === "-" ? process.stdin : createReadStream(path)) {
    bytes += chunk.length;
    if (bytes > maxMiB * 1024 * 1024)
      throw new Refusal(`${name} is over the limit of ${Math.floor(maxMiB)} MiB.`);
    chunks.push(chunk);
  }
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));
  } catch {
    throw new Refusal(`${name} is not UTF-8 text. Save it as UTF-8.`);
  }
}
