import { execFile } from "node:child_process";
import { mkdir, symlink } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";

const PROJECT = join(import.meta.dirname, "../..");
const RELEASE_COMMIT = "5ad3266";
export const RELEASE = "0.2.0";

export type Library = typeof import("../../services/index.ts");

/** Unpacks the release's source from git. It runs on this checkout's packages, so that only Onceward differs. */
export async function unpackRelease(directory: string): Promise<string> {
  await mkdir(directory);
  const unpack = 'git archive "$1" | tar -x -C "$2"';
  await promisify(execFile)("sh", ["-c", unpack, "unpack", RELEASE_COMMIT, directory], { cwd: PROJECT });
  await symlink(join(PROJECT, "node_modules"), join(directory, "node_modules"));
  return directory;
}

/** This checkout's, or an unpacked release's. */
export const libraryIn = (root: string = PROJECT): Promise<Library> =>
  import(join(root, "services/index.ts"));
