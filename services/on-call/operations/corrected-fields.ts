import { isDeepStrictEqual } from "node:util";
import type { ConsumerDefinition } from "../../app/consumer.ts";
import { removeDroppedFields } from "../../app/dropped-fields.ts";
import { readEnvelope } from "../../app/envelope.ts";
import { InvalidEvent } from "../../app/errors.ts";
import type { ReceivedEvent } from "../../app/event.ts";
import { withLongNumbersQuoted } from "../../app/exact-data.ts";
import { isContainer, type Path, pathName } from "../../app/json.ts";
import { Refusal } from "./errors.ts";

const FIELDS_SHOWN = 10;
const LEVELS_SHOWN = 3;

function differences(before: unknown, after: unknown, path: Path): Path[] {
  if (!isContainer(before) || !isContainer(after) || path.length === LEVELS_SHOWN)
    return isDeepStrictEqual(before, after) ? [] : [path];
  const names = new Set([...Object.keys(before), ...Object.keys(after)]);
  return [...names].flatMap((name) => differences(before[name], after[name], [...path, name]));
}

/** The fields of the data that differ, by name only: the audit list is kept for good, and a value may be personal. */
export function editedFields(before: string, after: string): string | undefined {
  const [old, corrected] = [readEnvelope(before), readEnvelope(after)];
  if (old.kind !== "event" || corrected.kind !== "event") return undefined;
  const paths = differences(old.data.value, corrected.data.value, []);
  const names = paths.slice(0, FIELDS_SHOWN).map(pathName).join(" and ");
  return paths.length > FIELDS_SHOWN ? `${names} and more` : names || undefined;
}

/**
 * A corrected body is stored as it was typed, so it must not have a field that `publish` would leave
 * out. `event` is what the consumer reads in it. Another producer's message may have any fields.
 */
export async function refuseDroppedFields(
  consumer: ConsumerDefinition,
  body: string,
  event: ReceivedEvent,
): Promise<void> {
  const definition = consumer.events.find(
    ({ type, version }) => type === event.type && version === event.version,
  );
  const envelope = readEnvelope(body);
  if (!definition || definition.external || envelope.kind !== "event") return;
  const data = withLongNumbersQuoted(envelope.data);
  const dropped = await removeDroppedFields(definition, data, event.data).catch((error) => {
    throw error instanceof InvalidEvent ? new Refusal(error.message) : error;
  });
  if (dropped.length === 0) return;
  const names = dropped.slice(0, FIELDS_SHOWN).map(pathName).join(", ");
  throw new Refusal(
    `The corrected body has fields that the schema of ${event.type} v${event.version} drops: ${names}. Remove them, or check their spelling.`,
  );
}
