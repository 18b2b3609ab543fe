import { type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const ROOT = join(import.meta.dirname, "../..");

/** The caller's own settings stay out, so that no test reaches a real database or account. */
export const cleanEnvironment = () => ({
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^(AWS_|ONCEWARD_|DATABASE_URL$|PORT$)/.test(name)),
  ),
  AWS_EC2_METADATA_DISABLED: "true",
});

/** Starts a command and collects what it prints. */
export function spawnProcess(command: string, args: string[], env = {}, options: SpawnOptions = {}) {
  const child = spawn(command, args, {
    cwd: ROOT,
    ...options,
    env: { ...cleanEnvironment(), ...env },
    stdio: "pipe",
  });
  const lines: Record<string, unknown>[] = [];
  let output = "";
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", (line) => {
      output += `${line}\n`;
      if (/^\{".*\}$/.test(line)) lines.push(JSON.parse(line));
    });
  }
  const exited = once(child, "close").then(([code, signal]) => ({ code, signal }));
  return {
    child,
    /** The JSON log lines so far. */
    lines,
    /** All of stdout and stderr so far. */
    output: () => output,
    exited,
    /** Sends the signal and waits for the exit. */
    kill(signal: NodeJS.Signals = "SIGTERM") {
      child.kill(signal);
      return exited;
    },
  };
}

/** Runs the `onceward` command from the checkout, in a process of its own. */
export const spawnOnceward = (args: string[], env = {}, options: SpawnOptions = {}) =>
  spawnProcess(process.execPath, [join(ROOT, "services/bin/onceward.ts"), ...args], env, options);

/** Runs a command to its end and returns what it printed. Throws with that if it fails. */
export async function run(command: string, args: string[], env = {}, options: SpawnOptions = {}) {
  const { child, exited, output } = spawnProcess(command, args, env, options);
  child.stdin.end();
  if ((await exited).code !== 0) throw new Error(`${command} ${args.join(" ")} failed:\n${output()}`);
  return output();
}
