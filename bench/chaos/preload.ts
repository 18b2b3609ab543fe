// Loaded into each worker and supervisor before the product. A proxy could lose the same answers, but would
// double the cost of every statement.
import { flushCompileCache } from "node:module";
import type { Duplex } from "node:stream";
import pg from "pg";
import { Dice } from "./dice.ts";
import { LOST_COMMIT, Notebook } from "./notebook.ts";

const STARTED_MS = 8000;

const dice = new Dice(Number(process.env.CHAOS_SEED));
const faults = new Notebook(String(process.env.CHAOS_FOLDER), "faults");
const clients = pg.Client.prototype as unknown as { query(...given: unknown[]): unknown };
const send = clients.query;

clients.query = function (this: { connection: { stream: Duplex } }, ...given: unknown[]): unknown {
  const [query] = given as [string | { text?: string }];
  const text = typeof query === "string" ? query : (query.text ?? "");
  if (/\bcommit\b/i.test(text) && dice.strikes(LOST_COMMIT, 0.0003)) {
    faults.write(LOST_COMMIT);
    const { stream } = this.connection;
    stream.removeAllListeners("data").once("data", () => stream.destroy());
  }
  return send.apply(this, given);
};

// Node saves compiled code when it exits, which a killed process never does.
setTimeout(flushCompileCache, STARTED_MS).unref();
