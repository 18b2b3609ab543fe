import type { Pool } from "pg";
import { type Database, inTransaction } from "../../../db/connection.ts";
import { consumersOf, topicOf } from "../../app/app.ts";
import type { ConsumerDefinition } from "../../app/consumer.ts";
import { hasTopic, type Topology } from "../../app/topology.ts";
import { type Finding, problem } from "../../runtime/findings.ts";
import { counted } from "../../runtime/quantities.ts";
import {
  countOwed,
  countPending,
  countUnsent,
  type PendingEvents,
  pendingTypes,
} from "../queries/open-work.ts";
import { leftoversOfOthers } from "../queries/removed-consumers.ts";
import { consumerNames } from "./context.ts";
import { leftoverWords } from "./removed-consumers.ts";
import { timeWords } from "./words.ts";

// Compares a definition with the open work, and names what it could not finish.

/** A large backlog is read whole. */
const COMPARING_MS = 120_000;

interface Kind {
  readonly type: string;
  readonly version: number | null;
}

const takes = ({ events }: ConsumerDefinition, { type, version }: Kind): boolean =>
  events.some((event) => event.type === type && (version === null || event.version === version));

const nameOf = ({ type, version }: Kind): string => (version === null ? type : `${type} v${version}`);

const canSend = (topology: Topology, { type, topic }: { type: string; topic: string }): boolean =>
  hasTopic(topology, topicOf(topology.app, type) ?? topic);

/** What the definition lacks for these timers, if anything. */
function lackOf(topology: Topology, pending: PendingEvents): string | undefined {
  const consumers = consumersOf(topology.app, pending.type);
  const setFor = pending.routes.map(({ consumer }) => `"${consumer}"`).join(", ");
  if (consumers.length === 0 && setFor) return `no consumer takes that type any more, as ${setFor} did`;
  if (!canSend(topology, pending)) return `the app no longer has the topic "${pending.topic}"`;
  const unable = consumers.find((consumer) => !takes(consumer, pending));
  return unable && `"${unable.name}" does not take that version`;
}

async function strandedAmong(db: Database, topology: Topology, types: string[]): Promise<Finding[]> {
  if (types.length === 0) return [];
  return (await countPending(db, types)).flatMap((pending) => {
    const lack = lackOf(topology, pending);
    if (!lack) return [];
    const until = pending.lastDueAt ? `, due by ${timeWords(pending.lastDueAt)}` : "";
    return problem(
      "timers",
      `${counted(pending.count, "pending event")} of ${nameOf(pending)}${until}, would be stranded: ${lack}.`,
      "Keep the event and a consumer for it until then, or cancel them with `onceward timer cancel` or `batch cancel`.",
    );
  });
}

/** The part of `strandedWork` that nothing else in the status would show. It reads no timer that has a consumer. */
export async function timersWithoutConsumer(db: Database, topology: Topology): Promise<Finding[]> {
  const types = (await pendingTypes(db)).filter((type) => consumersOf(topology.app, type).length === 0);
  return strandedAmong(db, topology, types);
}

async function strandedByConsumer(db: Database, topology: Topology): Promise<Finding[]> {
  const removed = (await leftoversOfOthers(db, consumerNames(topology))).map((left) =>
    problem(
      left.name,
      `The app no longer has this consumer, so its work would be stranded: ${leftoverWords(left)}.`,
      `Keep it until that is finished, or give it up with \`onceward abandon ${left.name}\`.`,
    ),
  );
  const unreadable = (await countOwed(db)).flatMap((owed) => {
    const consumer = topology.app.consumers.find(({ name }) => name === owed.consumer);
    if (!consumer || takes(consumer, owed)) return [];
    return problem(
      consumer.name,
      `It no longer takes ${nameOf(owed)}, so ${counted(owed.count, "event")} that it owes would be stranded.`,
      "Keep that among its events until they are finished, or discard their dead letters.",
    );
  });
  return [...removed, ...unreadable];
}

async function strandedInOutbox(db: Database, topology: Topology): Promise<Finding[]> {
  const unsendable = (await countUnsent(db)).filter((unsent) => !canSend(topology, unsent));
  return unsendable.map(({ type, topic, count }) =>
    problem(
      "outbox",
      `${counted(count, "unsent event")} of ${type} would be stranded: the app no longer has the topic "${topic}".`,
      "Keep the event in the app until they are sent.",
    ),
  );
}

/** For `migrate` and `doctor`. It changes nothing. */
export const strandedWork = (pool: Pool, topology: Topology): Promise<Finding[]> =>
  inTransaction(
    pool,
    async (db) => [
      ...(await strandedByConsumer(db, topology)),
      ...(await strandedAmong(db, topology, await pendingTypes(db))),
      ...(await strandedInOutbox(db, topology)),
    ],
    COMPARING_MS,
  );
