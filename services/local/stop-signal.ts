const LAUNCHER_POLL_MS = 200;

/** Aborts when the user wants a local run to end. */
export function stopSignal(): { signal: AbortSignal; isStopping(): boolean } {
  const stop = new AbortController();
  // `on`, not `once`: one Ctrl-C arrives twice, from the terminal and from npm.
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, () => stop.abort());
  // The terminal is gone, or the reader of a pipe.
  process.stdout.on("error", () => stop.abort());

  // npm passes signals on, but cannot pass on its own SIGKILL.
  const launcher = process.env.npm_lifecycle_event ? process.ppid : undefined;
  function isStopping(): boolean {
    if (launcher !== undefined && process.ppid !== launcher) stop.abort();
    return stop.signal.aborted;
  }
  setInterval(isStopping, LAUNCHER_POLL_MS).unref();
  return { signal: stop.signal, isStopping };
}
