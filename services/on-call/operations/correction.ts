import { randomUUID } from "node:crypto";
import type { Database } from "../../../db/connection.ts";
import { readEnvelope } from "../../app/envelope.ts";
import { groupIdOf, jobIdOf } from "../../app/identity.ts";
import { MAX_BODY_BYTES, referenceBody } from "../../app/reference.ts";
import { consumerNamed, type Topology } from "../../app/topology.ts";
import { moveToSingleton, moveToTenant, singletonOf } from "../../deliveries/corrected-letters.ts";
import { type DeadLetter, type LetterRow, readLetter } from "../../deliveries/dead-letters.ts";
import { moveToGroup } from "../../deliveries/groups.ts";
import { replaceKey, storedKeyIn, storedKeys } from "../../deliveries/keys.ts";
import { addLargeBody } from "../../events/large-bodies.ts";
import { mayHaveHadEffect } from "../../jobs/job.ts";
import { lockJob } from "../../jobs/store/store.ts";
import { readContent } from "../../runtime/content.ts";
import type { Context } from "./context.ts";
import { editedFields, refuseDroppedFields } from "./corrected-fields.ts";
import { Refusal } from "./errors.ts";
import { requireJson } from "./input.ts";

/** SQS's own limit. A larger body is stored apart, so that a worker reads it only when it has room. */
export const MAX_INLINE_BYTES = 2 ** 20;

/** Returns what to park in the corrected body's place. */
export async function storeCorrection(
  tx: Database,
  { app }: Topology,
  eventId: string,
  body: string,
): Promise<string> {
  const bytes = Buffer.byteLength(body);
  if (bytes <= MAX_INLINE_BYTES) return body;
  const bodyId = randomUUID();
  await addLargeBody(tx.connection, { id: bodyId, eventId, body });
  const envelope = readEnvelope(body);
  const type = (envelope.kind === "event" && envelope.type) || "corrected";
  return referenceBody({ id: eventId, source: `/${app.name}`, type }, { bodyId, bytes });
}

export const correctionRefused = (): Refusal =>
  new Refusal(
    "This job's outside call happened, or may have, with the old body, so the body cannot change. Redrive it as it is, or resolve it.",
    "Use `unknown resolve`.",
  );

interface Move {
  readonly from: string;
  readonly to: string;
}

/** What a corrected body makes of its job: the key before and after, and its group, tenant and singleton if they change. */
export interface Correction {
  readonly from: string | null;
  readonly to: string;
  readonly group?: Move;
  readonly tenant?: Move;
  /** As their IDs. */
  readonly singleton?: Move;
  /** The names of the fields that differ, if both bodies can be read. */
  readonly edited?: string;
}

function moveOf(from: string | null, to: string | undefined): Move | undefined {
  return from === null || to === undefined || from === to ? undefined : { from, to };
}

/** A message that has become invalid is filed under no key, though its event may have run under one. */
async function refuseSecondEffect(
  tx: Database,
  { eventId, consumer }: DeadLetter,
  key: string,
): Promise<void> {
  const stored = storedKeyIn(await storedKeys(tx, [eventId]), consumer, eventId);
  if (!stored || stored === key) return;
  const job = await lockJob(tx, jobIdOf(consumer, stored));
  if (!job || job.eventId !== eventId || !(job.state === "done" || mayHaveHadEffect(job))) return;
  throw new Refusal(
    `This event has had its effect, or may have, under its earlier key "${stored}". Under another it would take effect again. Deploy a definition that reads the body as it is, and redrive that.`,
  );
}

/** Reads the body as a worker will. A changed key, group, tenant or singleton makes it other work, so that must be allowed. */
export async function checkCorrection(
  tx: Database,
  { topology }: Context,
  letter: LetterRow,
  body: string,
  allowsNewKey: boolean,
): Promise<Correction> {
  if (Buffer.byteLength(body) > MAX_BODY_BYTES)
    throw new Refusal("The corrected body is over the limit of 16 MiB.");
  requireJson(body, "The corrected body");
  if (["outcome_unknown", "not_recorded"].includes(letter.meaning)) throw correctionRefused();
  const { name, definition } = consumerNamed(topology, letter.consumer);
  const content = await readContent(definition, readEnvelope(body), letter.enqueuedAt);
  if (content.kind !== "work") {
    throw new Refusal(
      `No worker could use the corrected body. ${content.reason}`,
      `Start from \`dlq show ${letter.id} --body\`.`,
    );
  }
  await refuseDroppedFields(definition, body, content.event);
  const { key } = content;
  const jobId = jobIdOf(name, key);
  const isSameJob = jobId === letter.jobId;
  if (!isSameJob && (await lockJob(tx, jobId))) {
    throw new Refusal(
      `The corrected body has the key "${key}", which another job has, so it would not run. If it is the same work, discard this dead letter.`,
    );
  }
  const stored = await readLetter(tx, letter.id);
  if (!stored) throw new Refusal(`There is no dead letter ${letter.id}.`);
  await refuseSecondEffect(tx, stored, key);
  const correction = {
    from: letter.key,
    to: key,
    group: moveOf(letter.groupId, content.group && groupIdOf(content.group)),
    tenant: moveOf(letter.tenant, content.tenant),
    singleton: moveOf(await singletonOf(tx, stored), content.singleton),
    edited: editedFields(stored.body, body),
  };
  const newKey = isSameJob ? undefined : moveOf(letter.key, key);
  const changes = [...moveWords("key", newKey), ...movesOf(correction)];
  if (changes.length > 0 && !allowsNewKey) {
    throw new Refusal(
      `The corrected body changes ${changes.join(", and ")}. If you mean that, allow it.`,
      "Add --new-key.",
    );
  }
  return correction;
}

const moveWords = (what: string, move: Move | undefined): string[] =>
  move ? [`the ${what} from "${move.from}" to "${move.to}"`] : [];

/** What it changes apart from the key, in words. */
export const movesOf = ({ group, tenant, singleton }: Correction): string[] => [
  ...moveWords("group", group),
  ...moveWords("tenant", tenant),
  ...(singleton ? ["the singleton"] : []),
];

/** Files a letter that has just been redriven where its corrected body belongs. `letter` is from before that. */
export async function refile(
  tx: Database,
  { app }: Topology,
  letter: DeadLetter,
  { to, group, tenant, singleton }: Correction,
): Promise<void> {
  await replaceKey(tx, letter, to, `/${app.name}`);
  if (group) await moveToGroup(tx, letter.id, group.to);
  if (tenant) await moveToTenant(tx, letter, tenant.to);
  if (singleton) await moveToSingleton(tx, letter, singleton);
}

/** For the audit list. */
export const correctionDetail = ({ from, to, group, tenant, singleton, edited }: Correction): object => ({
  correctedBody: true,
  edited,
  correctedKey: from,
  runsAs: to,
  changedGroup: group && `from ${group.from} to ${group.to}`,
  changedTenant: tenant && `from ${tenant.from} to ${tenant.to}`,
  changedSingleton: singleton && true,
});
