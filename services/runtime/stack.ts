import { dirname, isAbsolute, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { causeChain, isError } from "../app/errors.ts";
import { originOf, type Position } from "./source-maps.ts";

// A stack without its messages, which may quote a person's data. So it is safe to log.

export interface Stack {
  /** Each error's class and frames, and then its cause's. */
  readonly text: string;
  /** The innermost file and line that is the app's own. */
  readonly thrownFrom: string | undefined;
}

interface Frame extends Position {
  readonly name: string | undefined;
}

const MOST_FRAMES = 20;
const LONGEST_LINE = 1000;
const NAMED_FRAME = /^ +at (.+?) \((.+):(\d+):(\d+)\)$/;
const BARE_FRAME = /^ +at ()(?:async )?(.+):(\d+):(\d+)$/;

function frameOf(line: string): Frame | [] {
  const [, name, file, row, column] =
    (line.length <= LONGEST_LINE && (NAMED_FRAME.exec(line) ?? BARE_FRAME.exec(line))) || [];
  // Code from `eval` or `new Function` is in no file. The frame below it is.
  if (!file || file.startsWith("eval at ")) return [];
  return {
    name: name || undefined,
    file: file.startsWith("file:") ? fileURLToPath(file) : file,
    line: Number(row),
    column: Number(column),
  };
}

const looksLikeFrame = (line: string): boolean => /^ +at /.test(line);

/**
 * A message can have lines that look like frames, such as another service's stack, and so can the text that
 * a library appends to `stack`. The real frames follow the message. If that has been changed, they are the last.
 */
function frameLinesOf({ stack, message }: Error): string[] {
  const [text, said] = [String(stack), typeof message === "string" ? message : ""];
  const quoted = said === "" ? -1 : text.indexOf(`${said}\n`);
  const isHeader = quoted >= 0 && !text.slice(0, quoted).includes("\n");
  const lines = text
    .slice(isHeader ? quoted + said.length : 0)
    .split("\n")
    .slice(1);
  if (isHeader && looksLikeFrame(lines[0] ?? "")) {
    const end = lines.findIndex((line) => !looksLikeFrame(line));
    return end < 0 ? lines : lines.slice(0, end);
  }
  const ofMessage = new Set(said.split("\n"));
  const isFrame = (line: string): boolean => looksLikeFrame(line) && !ofMessage.has(line);
  const upToLast = lines.slice(0, lines.findLastIndex(isFrame) + 1);
  return upToLast.slice(upToLast.findLastIndex((line) => !isFrame(line)) + 1);
}

const framesOf = (error: Error): Frame[] => frameLinesOf(error).slice(0, MOST_FRAMES).flatMap(frameOf);

const isLibrary = (file: string): boolean => /^node:|[\\/]node_modules[\\/]/.test(file);

/** None in a bundle, where Onceward's frames cannot be told from the app's. */
const OWN_FOLDERS = framesOf(new Error())
  .slice(0, 1)
  .flatMap(({ file }) => (/[\\/]runtime[\\/]stack\.[jt]s$/.test(file) ? dirname(dirname(file)) : []))
  .flatMap((services) =>
    ["../db", "worker", "app", "events", "email", "clients", "jobs"].map((name) => join(services, name, "/")),
  );

const isOwn = ({ file }: Frame): boolean => OWN_FOLDERS.some((folder) => file.startsWith(folder));

const isApps = (frame: Frame): boolean => !isLibrary(frame.file) && !isOwn(frame);

/** Without the worker's own, which are the same under every handler. */
function upToHandler(frames: Frame[]): Frame[] {
  const first = frames.findIndex(isApps);
  const end = frames.findIndex((frame, at) => first >= 0 && at > first && isOwn(frame));
  return end < 0 ? frames : frames.slice(0, end);
}

/** From the working directory, so that it is the same on every machine. */
function shortName(file: string): string {
  const short = isAbsolute(file) ? relative(process.cwd(), file) : file;
  return short.startsWith("..") ? file : short;
}

function lineOf({ name, file, line, column }: Frame): string {
  const position = `${shortName(file)}:${line}:${column}`;
  return `    at ${name ? `${name} (${position})` : position}`;
}

/** The error of `Promise.any` has no frames and no cause, so the first of those that it holds stands for one. */
function linksOf(error: unknown): unknown[] {
  const chain = causeChain(error);
  const last = chain.at(-1);
  return last instanceof AggregateError ? [...chain, ...causeChain(last.errors?.[0])] : chain;
}

/** Undefined for a value that has no frames. It never throws, whatever was thrown. */
export function stackOf(error: unknown): Stack | undefined {
  try {
    const links = linksOf(error)
      .filter(isError)
      .map((link) => ({
        kind: link.constructor?.name ?? "Error",
        frames: upToHandler(framesOf(link)).map((frame) =>
          isLibrary(frame.file) ? frame : { ...frame, ...originOf(frame) },
        ),
      }));
    if (links.every(({ frames }) => frames.length === 0)) return undefined;
    const own = links
      .toReversed()
      .flatMap(({ frames }) => frames)
      .find(isApps);
    return {
      text: links.map(({ kind, frames }) => [kind, ...frames.map(lineOf)].join("\n")).join("\nCaused by "),
      thrownFrom: own && `${shortName(own.file)}:${own.line}`,
    };
  } catch {
    return undefined;
  }
}
