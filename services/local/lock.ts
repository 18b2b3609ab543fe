import { once } from "node:events";
import { rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { LocalError } from "./errors.ts";

const HOLDER_WAIT_MS = 15_000;

/** The holder's process ID, or nothing once it has gone. */
async function askHolder(path: string): Promise<string> {
  try {
    return await text(connect({ path, signal: AbortSignal.timeout(HOLDER_WAIT_MS) }));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "ABORT_ERR") return "unknown, as it does not answer";
    if (code === "ECONNREFUSED") await rm(path, { force: true });
    else if (code !== "ECONNRESET" && code !== "ENOENT") throw error;
    return "";
  }
}

/**
 * Makes this the project's only local run until the process ends. A socket, unlike a file with a
 * process ID, is dead the moment that its owner is. A holder that is stopping makes the next one wait.
 */
export async function holdLock(path: string, isStopping: () => boolean): Promise<void> {
  const server = createServer((caller) => {
    caller.on("error", () => {}).unref();
    if (!isStopping()) caller.end(String(process.pid));
  });
  try {
    await once(server.listen(path).unref(), "listening");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    const holder = await askHolder(path);
    if (!holder) return holdLock(path, isStopping);
    throw new LocalError(
      `This project is already running (process ${holder}). Use that one, or stop it first.`,
    );
  }
}
