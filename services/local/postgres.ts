import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chmod, mkdir, mkdtemp, open, readFile, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { LocalError } from "./errors.ts";
import { LOOPBACK, tryPort } from "./ports.ts";
import { findPostgres, INSTALL_POSTGRES, serverUserFor } from "./postgres-programs.ts";

export interface PostgresOptions {
  /** Holds the data, the password and the server's log. What is there already is kept. */
  readonly directory: string;
  /** Default: a free one. */
  readonly port?: number;
  /** False skips fsync: commits then survive the server's death, but not the machine's. Default: true. */
  readonly durable?: boolean;
}

export interface LocalPostgres {
  readonly url: string;
  stop(): Promise<void>;
  /** Stops the server if it runs, then starts it at the same address. */
  restart(): Promise<void>;
}

/** Not "onceward": a role's own name comes first in its search path, and Onceward has a schema of that name. */
const USER = "postgres";
const POLL_MS = 25;
const PREDECESSOR_WAIT_MS = 15_000;

/** Runs the server until standard input closes, as it does however the parent dies. */
const UNTIL_PARENT_ENDS = `exec 3<&0
"$@" & server=$!
(read -r _ <&3; kill -INT $server) &
wait $server`;

const execute = promisify(execFile);

async function createCluster(programs: string, data: string, passwordFile: string): Promise<void> {
  // Made beside its place and then moved, so that an interrupted start leaves no half-made cluster.
  const draft = `${data}-draft`;
  await rm(draft, { recursive: true, force: true, maxRetries: 5 });
  await mkdir(draft, { mode: 0o700 });
  await writeFile(passwordFile, randomBytes(12).toString("hex"), { mode: 0o600 });
  const { prefix, ids } = serverUserFor(programs, [draft, passwordFile]);
  const login = [`--username=${USER}`, `--pwfile=${passwordFile}`, "--auth=scram-sha-256"];
  const initdb = [join(programs, "initdb"), "--encoding=UTF8", "--locale=C", "--no-sync", ...login, draft];
  await execute("env", [...prefix, ...initdb], { ...ids, cwd: "/" });
  await rename(draft, data);
}

/** postmaster.pid has the port on its fourth line and the server's state on its eighth. */
async function readLockFile(data: string): Promise<{ port: number; ready: boolean }> {
  const lines = (await readFile(join(data, "postmaster.pid"), "utf8").catch(() => "")).split("\n");
  return { port: Number(lines[3]), ready: lines[7]?.trim() === "ready" };
}

/** An earlier server may still be stopping. One that was killed leaves a process ID that may be in use again. */
async function outlastPredecessor(data: string): Promise<void> {
  for (let waited = 0; waited < PREDECESSOR_WAIT_MS; waited += POLL_MS) {
    const { port } = await readLockFile(data);
    if (!port || (await tryPort(port).catch(() => false))) {
      return rm(join(data, "postmaster.pid"), { force: true });
    }
    await sleep(POLL_MS);
  }
  throw new LocalError(`Another PostgreSQL is still running in ${data}. Stop it first.`);
}

async function runServer(programs: string, data: string, settings: object): Promise<() => Promise<void>> {
  await outlastPredecessor(data);
  const { prefix, ids } = serverUserFor(programs, [data]);
  const flags = Object.entries(settings).map(([name, value]) => `--${name}=${value}`);
  const command = [...prefix, join(programs, "postgres"), "-D", data, ...flags];
  const logFile = `${data}.log`;
  const log = await open(logFile, "w");
  // Detached, so that Ctrl-C does not take the database from workers that are still finishing.
  const shell = spawn("sh", ["-c", UNTIL_PARENT_ENDS, "postgres", ...command], {
    ...ids,
    cwd: "/",
    detached: true,
    stdio: ["pipe", log.fd, log.fd],
  });
  const exited = once(shell, "exit");
  await log.close();
  while (!(await readLockFile(data)).ready) {
    if (shell.exitCode !== null || shell.signalCode !== null) {
      throw new LocalError(`PostgreSQL did not start:\n${await readFile(logFile, "utf8")}`);
    }
    await sleep(POLL_MS);
  }
  return async () => {
    shell.stdin?.destroy();
    await exited;
  };
}

/** Starts a real PostgreSQL on loopback. It ends when this process does. */
export async function startPostgres(options: PostgresOptions): Promise<LocalPostgres> {
  const programs = findPostgres();
  if (!programs) throw new LocalError(INSTALL_POSTGRES);
  const directory = resolve(options.directory);
  const data = join(directory, "data");
  const passwordFile = join(directory, "password");
  await mkdir(directory, { recursive: true });
  await chmod(directory, 0o711);
  if (!existsSync(data)) await createCluster(programs, data, passwordFile);

  const port = options.port || (await tryPort());
  const settings = {
    port,
    listen_addresses: LOOPBACK,
    unix_socket_directories: "",
    max_connections: 400,
    timezone: "UTC",
    ...(options.durable === false && { fsync: "off", full_page_writes: "off" }),
  };
  let stop = await runServer(programs, data, settings);
  return {
    url: `postgres://${USER}:${await readFile(passwordFile, "utf8")}@${LOOPBACK}:${port}/postgres`,
    stop: () => stop(),
    async restart() {
      await stop();
      stop = await runServer(programs, data, settings);
    },
  };
}

/** A server for tests. Stopping it deletes its data. */
export async function startTemporaryPostgres(): Promise<Omit<LocalPostgres, "restart">> {
  const directory = await mkdtemp(join(tmpdir(), "onceward-test-"));
  const { url, stop } = await startPostgres({ directory, durable: false });
  return { url, stop: () => stop().then(() => rm(directory, { recursive: true })) };
}
