import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { afterAll, beforeAll, expect, test } from "vitest";
import { tryPort } from "../../services/local/ports.ts";
import { startPostgres } from "../../services/local/postgres.ts";
import { spawnProcess } from "../support/processes.ts";
import { until } from "../support/until.ts";

let parent: string;
let directory: string;

beforeAll(async () => {
  // Only its owner may enter a temporary folder, as with /root.
  parent = await mkdtemp(join(tmpdir(), "onceward postgres "));
  directory = join(parent, "cluster");
});
afterAll(() => rm(parent, { recursive: true, force: true }));

async function query(url: string, sql: string) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}

test("is UTF-8, on loopback only, asks for its password and keeps data across a restart", async () => {
  const server = await startPostgres({ directory, durable: false });
  await query(server.url, "create table kept as select 'Zoë 🎟' as name");
  await server.restart();
  expect(
    await query(
      server.url,
      "select name, length(name), current_setting('listen_addresses') as host from kept",
    ),
  ).toEqual([{ name: "Zoë 🎟", length: 5, host: "127.0.0.1" }]);
  await expect(query(server.url.replace(/:\w+@/, ":wrong@"), "select")).rejects.toThrow(/password/);
  await server.stop();
  await expect(query(server.url, "select")).rejects.toThrow(/ECONNREFUSED/);
});

test("stops when its parent is killed", async () => {
  const port = await tryPort();
  const script = `import { startPostgres } from "./services/local/postgres.ts";
    await startPostgres(${JSON.stringify({ directory, port, durable: false })});
    console.log("up");`;
  const owner = spawnProcess(process.execPath, ["--input-type=module", "--eval", script]);
  await until("the server is up", () => owner.output().includes("up"));
  await expect(tryPort(port)).rejects.toThrow(/EADDRINUSE/);
  await owner.kill("SIGKILL");
  expect(await until("the port is free", () => tryPort(port))).toBe(port);
});

test("starts after the server was killed and its process ID went to another process", async () => {
  const killed = await startPostgres({ directory, durable: false });
  await query(killed.url, "create table committed as select 1 as one");
  const lockFile = join(directory, "data/postmaster.pid");
  const [pid, ...rest] = (await readFile(lockFile, "utf8")).split("\n");
  process.kill(Number(pid), "SIGKILL");
  await killed.stop();
  await writeFile(lockFile, [process.pid, ...rest].join("\n"));

  const server = await until("its last processes have gone", () =>
    startPostgres({ directory, durable: false }),
  );
  expect(await query(server.url, "select one from committed")).toEqual([{ one: 1 }]);
  await server.stop();
});
