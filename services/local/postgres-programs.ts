import { spawnSync } from "node:child_process";
import { chownSync, existsSync, readdirSync, realpathSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";

/** Debian and Ubuntu keep the server's programs here, off PATH. */
const DEBIAN_VERSIONS = "/usr/lib/postgresql";

const NOBODY = 65_534;

export const INSTALL_POSTGRES = `PostgreSQL is not installed (there is no initdb on PATH). Install it with one of:
  apt install postgresql
  brew install postgresql@17 && brew link postgresql@17
  micromamba install -c conda-forge postgresql
or name a server that you already run in DATABASE_URL (for tests, TEST_DATABASE_URL).`;

/** The folder that holds `initdb` and `postgres`, if PostgreSQL is installed. */
export function findPostgres(): string | undefined {
  const versions = existsSync(DEBIAN_VERSIONS) ? readdirSync(DEBIAN_VERSIONS) : [];
  const initdb = [
    ...(process.env.PATH ?? "").split(delimiter).filter(Boolean),
    ...versions.sort((a, b) => Number(b) - Number(a)).map((version) => join(DEBIAN_VERSIONS, version, "bin")),
  ]
    .map((folder) => join(folder, "initdb"))
    .find((file) => existsSync(file));
  return initdb && dirname(realpathSync(initdb));
}

export interface ServerUser {
  /** Goes in front of a PostgreSQL command. */
  readonly prefix: readonly string[];
  readonly ids: { uid?: number; gid?: number };
}

/** Hands `paths` to the user that the server will run as. PostgreSQL refuses to run as root. */
export function serverUserFor(programs: string, paths: readonly string[]): ServerUser {
  if (process.getuid?.() !== 0) return { prefix: [], ids: {} };
  for (const path of paths) chownSync(path, NOBODY, NOBODY);
  const ids = { uid: NOBODY, gid: NOBODY };
  if (spawnSync("ls", [programs, ...paths], ids).status === 0) return { prefix: [], ids };
  // Under a folder such as /root, the server keeps root's right to pass file permissions, and no other.
  // The narrower dac_read_search would do, but Docker withholds it.
  const keep = ["--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"];
  return {
    prefix: ["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", ...keep],
    ids: {},
  };
}
