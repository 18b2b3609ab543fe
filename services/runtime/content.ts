import type { ConsumerDefinition } from "../app/consumer.ts";
import type { Envelope } from "../app/envelope.ts";
import type { EventDefinition, ReceivedEvent } from "../app/event.ts";
import { checkExactly } from "../app/exact-data.ts";
import { eventIdOf, singletonIdOf, tenantIdOf } from "../app/identity.ts";
import { messageOf } from "./outage-log.ts";
import { firstS3Record } from "./s3-notifications.ts";

export interface Work {
  readonly kind: "work";
  readonly key: string;
  readonly event: ReceivedEvent;
  readonly group?: string;
  /** As the tables name it. */
  readonly tenant?: string;
  /** As `singletonIdOf` gives it. */
  readonly singleton?: string;
  readonly trace?: Readonly<Record<string, unknown>>;
}

/** `unknown_type` is either of the others: it depends on whether the publisher expects this consumer to take it. */
export interface Unusable {
  readonly kind: "invalid" | "newer" | "unknown_type";
  readonly reason: string;
  /** The cause, less anything that quotes the message, so that it is safe to log. */
  readonly label?: string;
}

type EventEnvelope = Extract<Envelope, { kind: "event" }>;

const BODY_GONE =
  "The message refers to a large event whose body is not in this database. Another app published it, or it outlived historyRetentionDays.";

/** Give a `label` if the reason can quote the message. */
export const invalid = (reason: string, label: string = reason): Unusable => ({
  kind: "invalid",
  reason,
  label,
});

function typeOf(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (value instanceof Promise) return "a promise";
  if (Array.isArray(value)) return "an array";
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

/** It names the value's type alone, since the value comes from the message. */
function noString(source: string, value: unknown): Unusable {
  const gave = value === "" ? "an empty string" : `no string but ${typeOf(value)}`;
  const how = typeof value === "number" || typeof value === "bigint" ? ", as with String(id)" : "";
  return invalid(`${source} gave ${gave}. Return a string that is not empty${how}.`);
}

/** The definitions that the body could be an instance of. */
function candidatesFor(
  consumer: ConsumerDefinition,
  { type, version }: EventEnvelope,
): EventDefinition[] | Unusable {
  if (type === undefined) {
    const external = consumer.events.filter((event) => event.external);
    return external.length > 0
      ? external
      : invalid("The body is JSON but no CloudEvent: it lacks specversion or type.");
  }
  const versions = consumer.events.filter((event) => event.type === type);
  if (versions.length === 0)
    return {
      kind: "unknown_type",
      reason: `This consumer takes no event of type ${type}.`,
      label: "This consumer takes no event of its type.",
    };
  if (version === undefined) return versions;
  // CloudEvents lets an integer attribute travel as a string.
  const number = typeof version === "string" ? Number(version) : version;
  const exact = versions.filter((event) => event.version === number);
  if (exact.length > 0) return exact;
  const isNewer = Number.isInteger(number) && versions.every((event) => event.version < (number as number));
  const known = versions.map((event) => event.version).join(", ");
  return {
    kind: isNewer ? "newer" : "invalid",
    reason: `This worker knows ${type} in version ${known}, not ${JSON.stringify(version)}.`,
    label: "This worker does not know the event's version.",
  };
}

function workOf(
  consumer: ConsumerDefinition,
  definition: EventDefinition,
  event: ReceivedEvent,
): Work | Unusable {
  const key = consumer.key(event.data, event);
  if (typeof key !== "string" || key === "") return noString("The consumer's key()", key);
  const group = consumer.ordered ? definition.orderBy?.(event.data) : undefined;
  const tenantOf = consumer.perTenant === false ? undefined : definition.tenant;
  const tenant = tenantOf?.(event.data);
  if (tenantOf && (typeof tenant !== "string" || tenant === ""))
    return noString("The event's tenant()", tenant);
  const singleton = consumer.singleton?.(event.data);
  if (consumer.singleton && (typeof singleton !== "string" || singleton === ""))
    return noString("The consumer's singleton()", singleton);
  return {
    kind: "work",
    key,
    event,
    group: typeof group === "string" && group !== "" ? group : undefined,
    tenant: tenant && tenantIdOf(tenant),
    singleton: singleton && singletonIdOf(consumer.name, singleton),
  };
}

async function read(
  consumer: ConsumerDefinition,
  envelope: Envelope,
  enqueuedAt: Date,
): Promise<Work | Unusable> {
  if (envelope.kind === "unreadable") return invalid(envelope.reason, "The body cannot be read.");
  if (envelope.kind === "wake") return invalid("The body is a wake message, not an event.");
  if (envelope.kind === "reference") return invalid(BODY_GONE);
  const s3 = firstS3Record(consumer, envelope);
  const candidates = s3?.events ?? candidatesFor(consumer, envelope);
  if (!Array.isArray(candidates)) return candidates;
  const data = s3 ? { value: s3.record, doubts: [] } : envelope.data;
  const time = s3?.time ?? envelope.time ?? enqueuedAt;
  const problems = [];
  for (const definition of candidates) {
    const checked = await checkExactly(definition, data);
    if ("problem" in checked) {
      problems.push(checked.problem);
      continue;
    }
    const id = envelope.type === undefined ? eventIdOf(envelope) : envelope.id;
    const { type, version } = definition;
    const event = { id, type, version, time, data: checked.data };
    const content = workOf(consumer, definition, event);
    if (content.kind !== "work") return content;
    // Only after key(), whose stored results rest on the ID that such an event has always had.
    if (envelope.numericId !== undefined) event.id = envelope.numericId;
    return envelope.trace ? { ...content, trace: envelope.trace } : content;
  }
  return invalid(problems.join(" "), "The data does not match the event's schema.");
}

/** Runs the app's schema, `key`, `orderBy` and `tenant`. Whatever they throw makes the message invalid. */
export const readContent = (
  consumer: ConsumerDefinition,
  envelope: Envelope,
  enqueuedAt: Date,
): Promise<Work | Unusable> =>
  read(consumer, envelope, enqueuedAt).catch((error) => {
    const threw = `The schema, key(), ${consumer.singleton ? "singleton()" : "orderBy()"} or tenant() threw`;
    return invalid(`${threw}: ${messageOf(error)}`, `${threw}.`);
  });
