import { type Database, inTransaction } from "../../../db/connection.ts";
import { eventsOf } from "../../app/app.ts";
import { InvalidEvent } from "../../app/errors.ts";
import { checkData, type EventDefinition } from "../../app/event.ts";
import { prepareEvent, routesOf } from "../../app/outgoing.ts";
import type { Topology } from "../../app/topology.ts";
import { addToOutbox } from "../../events/outbox.ts";
import { chunks } from "../../runtime/batched.ts";
import { number } from "../../runtime/quantities.ts";
import type { Watch } from "../../runtime/watch.ts";
import { type Author, type Context, recordChange, requireSupervisor } from "./context.ts";
import { Refusal } from "./errors.ts";
import { parseJson } from "./input.ts";
import { splitRecords } from "./records.ts";

/** A file is one transaction, which holds its groups' locks against the app's own publishers. */
const MAX_RECORDS = 10_000;
const RECORDS_A_STATEMENT = 200;
const PROBLEMS_SHOWN = 10;
const TRANSACTION_TIMEOUT_MS = 120_000;

export interface CheckedRecords {
  readonly event: EventDefinition;
  readonly records: readonly { line: number; data: unknown }[];
}

/** The newest version, unless one is named. */
export function publishableEvent({ app }: Topology, type: string, version?: number): EventDefinition {
  const own = eventsOf(app).filter((event) => !event.external);
  const [event] = own
    .filter((known) => known.type === type && (version === undefined || known.version === version))
    .sort((a, b) => b.version - a.version);
  if (event) return event;
  const choices = own.map((known) => `${known.type} v${known.version}`).join(", ") || "none";
  throw new Refusal(
    `"${app.name}" publishes no ${type}${version ? ` v${version}` : ""}. Its events: ${choices}.`,
  );
}

const nothingPublished = (problems: string[]): Refusal =>
  new Refusal(["Nothing was published.", ...problems].join("\n  "));

/** Reads each record as the data of one event. Needs no database, so it is also the dry run. */
export async function checkRecords(event: EventDefinition, text: string): Promise<CheckedRecords> {
  const records: { line: number; data: unknown }[] = [];
  const problems: string[] = [];
  try {
    for (const { line, json } of splitRecords(text)) {
      if (records.length === MAX_RECORDS) {
        throw new Refusal(`Line ${line}: more than ${number(MAX_RECORDS)} records. Split the file.`);
      }
      if (problems.length === PROBLEMS_SHOWN)
        throw new Refusal(`The records from line ${line} were not checked.`);
      // After bad syntax the edges of later records are guesses, so that ends the reading.
      const data = parseJson(json, `Line ${line}: the record that starts here`);
      const checked = await checkData(event, data);
      if ("problem" in checked) problems.push(`Line ${line}: ${checked.problem}`);
      records.push({ line, data });
    }
  } catch (error) {
    throw error instanceof Refusal ? nothingPublished([...problems, error.message]) : error;
  }
  if (problems.length > 0) throw nothingPublished(problems);
  if (records.length === 0) throw nothingPublished(["The input holds no record."]);
  return { event, records };
}

/** Publishes all of the records, in order, or none. Returns the events' IDs. */
export function publishRecords(
  { topology, pool }: Context,
  { event, records }: CheckedRecords,
  author: Author,
  { signal, onProgress }: Watch = {},
): Promise<string[]> {
  requireSupervisor(topology, "Publishing");
  const detail = { type: event.type, version: event.version, count: records.length };
  const write = async (tx: Database): Promise<string[]> => {
    await recordChange(tx, author, { action: "publish", detail });
    const ids: string[] = [];
    for (const some of chunks([...records], RECORDS_A_STATEMENT)) {
      if (signal?.aborted) throw nothingPublished(["It was stopped."]);
      const events = [];
      for (const { line, data } of some) {
        const outgoing = await prepareEvent(topology.app, event, data).catch((error) => {
          throw error instanceof InvalidEvent ? nothingPublished([`Line ${line}: ${error.message}`]) : error;
        });
        events.push(outgoing);
      }
      await addToOutbox(tx.connection, events, routesOf(topology.app, event.type));
      ids.push(...events.map(({ eventId }) => eventId));
      onProgress?.(`Written ${number(ids.length)} of ${number(records.length)}.`);
    }
    if (signal?.aborted) throw nothingPublished(["It was stopped."]);
    return ids;
  };
  return inTransaction(pool, write, TRANSACTION_TIMEOUT_MS);
}
