import { type FSWatcher, lstatSync, readdirSync, watch } from "node:fs";
import { join } from "node:path";

const SOURCE_FILE = /\.([cm]?[jt]s|sql)$/;
const IGNORED = /^\.|^(node_modules|cdktf\.out|coverage|tests?)$|\.(test|spec)\./;

/** Editors and git write several files, or one in several steps. */
const SETTLE_MS = 150;

/** Calls `onChange` with a changed source file under `root`, once the changes have settled. */
export function watchSources(root: string, onChange: (file: string) => void): { close(): void } {
  const watchers = new Map<string, FSWatcher>();
  let timer: NodeJS.Timeout | undefined;

  function report(file: string): void {
    clearTimeout(timer);
    timer = setTimeout(onChange, SETTLE_MS, file);
  }

  // Folder by folder: on Linux, `recursive` would put a watch on every file of node_modules.
  function add(folder: string, isNew: boolean): void {
    watchers.get(folder)?.close();
    try {
      watchers.set(
        folder,
        watch(folder, (_kind, name) => name && notice(folder, name, true)),
      );
      for (const name of readdirSync(folder)) notice(folder, name, isNew);
    } catch (error) {
      const { code = "" } = error as NodeJS.ErrnoException;
      if (!["ENOENT", "EACCES"].includes(code)) throw error;
    }
  }

  function notice(folder: string, name: string, changed: boolean): void {
    if (IGNORED.test(name)) return;
    const path = join(folder, name);
    if (lstatSync(path, { throwIfNoEntry: false })?.isDirectory()) add(path, changed);
    else if (changed && SOURCE_FILE.test(name)) report(path);
  }

  add(root, false);
  return {
    close() {
      clearTimeout(timer);
      for (const watcher of watchers.values()) watcher.close();
    },
  };
}
