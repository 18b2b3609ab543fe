import { existsSync, readFileSync } from "node:fs";
import { registerHooks } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { LocalError } from "./errors.ts";
import type { LocalExtension } from "./extension.ts";

/** The app's own stand-ins, if package.json names a module under `onceward.local`. */
export async function loadExtension(): Promise<LocalExtension | undefined> {
  if (!existsSync("package.json")) return undefined;
  const file = JSON.parse(readFileSync("package.json", "utf8")).onceward?.local;
  if (!file) return undefined;
  const extension = (await import(pathToFileURL(resolve(file)).href)).default;
  if (typeof extension === "function") return extension;
  throw new LocalError(`${file} (onceward.local in package.json) must export a function as its default.`);
}

let loads = 0;

/** Runs `load` so that it imports the project's files as they are now, not as Node has cached them. */
export async function afresh<Value>(load: () => Promise<Value>): Promise<Value> {
  const query = `?load=${++loads}`;
  const hooks = registerHooks({
    resolve(specifier, context, next) {
      const found = next(specifier, context);
      const own = found.url.startsWith("file:") && !/\/node_modules\/|\?/.test(found.url);
      return own ? { ...found, url: found.url + query } : found;
    },
  });
  return load().finally(() => hooks.deregister());
}
