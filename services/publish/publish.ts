import { randomUUID } from "node:crypto";
import { context, propagation } from "@opentelemetry/api";
import type { Executor } from "../../db/connection.ts";
import { addToOutbox } from "../../db/outbox.ts";
import { type AppDefinition, consumersOf, eventsOf } from "../app/app.ts";
import { InvalidEvent } from "../app/errors.ts";
import { checkData, type EventDefinition } from "../app/event.ts";
import { groupIdOf } from "../app/identity.ts";

/** SNS's 256 KiB, less room for the type attribute. */
const MAX_EVENT_BYTES = 255 * 1024;

/** SQS refuses U+FFFE and U+FFFF, and some emulators refuse emoji. JSON reads their escapes alike. */
const escapeRefusedCharacters = (json: string): string =>
  json.replace(/[\ud800-\udfff\ufffe\uffff]/g, (character) => `\\u${character.charCodeAt(0).toString(16)}`);

function traceHeaders(): { traceparent?: string; tracestate?: string } {
  const carrier: Record<string, string> = {};
  propagation.inject(context.active(), carrier);
  return { traceparent: carrier.traceparent, tracestate: carrier.tracestate };
}

export function cloudEventOf(app: AppDefinition, event: EventDefinition, id: string, data: unknown): string {
  const { type, version: dataversion } = event;
  const head = { specversion: "1.0", id, source: `/${app.name}`, type, dataversion, time: new Date() };
  try {
    const envelope = { ...head, datacontenttype: "application/json", ...traceHeaders(), data };
    return escapeRefusedCharacters(JSON.stringify(envelope));
  } catch (cause) {
    throw new InvalidEvent(`The data of ${type} cannot be written as JSON: ${(cause as Error).message}`, {
      cause,
    });
  }
}

export async function publish(
  app: AppDefinition,
  tx: Executor,
  event: EventDefinition,
  input: unknown,
): Promise<string> {
  const { type, version, topic } = event;
  if (event.external || topic === undefined) {
    throw new InvalidEvent(`${type} is external, so another producer publishes it.`);
  }
  if (!eventsOf(app).some((known) => known.type === type && known.version === version)) {
    throw new InvalidEvent(
      `${type} v${version} is not part of "${app.name}". Add it to a consumer's or the app's events.`,
    );
  }
  const eventId = randomUUID();
  const body = cloudEventOf(app, event, eventId, input);
  const bytes = Buffer.byteLength(body);
  if (bytes > MAX_EVENT_BYTES) {
    throw new InvalidEvent(
      `${type} takes ${bytes} bytes, and the limit is ${MAX_EVENT_BYTES}. Store the bulk elsewhere and publish its ID.`,
    );
  }
  // Check what a worker will read: a Date, for one, does not survive JSON.
  const checked = await checkData(event, JSON.parse(body).data);
  if ("problem" in checked) throw new InvalidEvent(checked.problem);
  const group = event.orderBy?.(checked.data);
  if (event.orderBy && (typeof group !== "string" || group === "")) {
    throw new InvalidEvent(`orderBy of ${type} must return a string that is not empty.`);
  }
  const groupId = group === undefined ? null : groupIdOf(group);
  await addToOutbox(tx, { eventId, type, topic, groupId, body }, consumersOf(app, type));
  return eventId;
}
