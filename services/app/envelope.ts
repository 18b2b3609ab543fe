import { isUuid } from "./identity.ts";

/** What can be read from a body without running any of an app's code. */
export type Envelope = {
  /** The event's own ID or, where it has none, its text. */
  readonly id: string;
  readonly source?: string;
} & (
  | { readonly kind: "unreadable" }
  | { readonly kind: "wake"; readonly parkedId: string }
  | {
      readonly kind: "event";
      readonly data: unknown;
      /** Absent for bare JSON. */
      readonly type?: string;
      readonly version?: unknown;
      readonly time?: Date;
      readonly trace?: Readonly<Record<string, unknown>>;
    }
);

/** Tells a worker to load a parked message. The body stays in Postgres, whatever its size. */
export const wakeBody = (parkedId: string): string => JSON.stringify({ oncewardWake: parkedId });

const NOT_JSON = Symbol("not JSON");

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return NOT_JSON;
  }
}

const fieldsOf = (value: unknown): Record<string, unknown> =>
  typeof value === "object" && value !== null ? (value as Record<string, unknown>) : {};

function timeOf(value: unknown): Date | undefined {
  const time = typeof value === "string" ? Date.parse(value) : Number.NaN;
  return Number.isNaN(time) ? undefined : new Date(time);
}

function readPayload(text: string, json: unknown): Envelope {
  if (json === NOT_JSON) return { kind: "unreadable", id: text };
  const fields = fieldsOf(json);
  const { oncewardWake, specversion, type, "detail-type": detailType } = fields;
  if (typeof oncewardWake === "string" && isUuid(oncewardWake)) {
    return { kind: "wake", id: text, parkedId: oncewardWake };
  }
  const id = typeof fields.id === "string" ? fields.id : text;
  const source = typeof fields.source === "string" ? fields.source : undefined;
  if (typeof specversion === "string" && typeof type === "string") {
    const trace = fields.traceparent
      ? { traceparent: fields.traceparent, tracestate: fields.tracestate }
      : undefined;
    return {
      kind: "event",
      id,
      source,
      type,
      version: fields.dataversion,
      time: timeOf(fields.time),
      data: fields.data,
      trace,
    };
  }
  if (typeof detailType === "string" && "detail" in fields) {
    return { kind: "event", id, source, type: detailType, time: timeOf(fields.time), data: fields.detail };
  }
  // In bare JSON, `id` usually names an order or a customer, not the event.
  return { kind: "event", id: text, data: json };
}

/** Reads a CloudEvent, an EventBridge event or bare JSON, each raw or inside SNS's envelope. */
export function readEnvelope(body: string): Envelope {
  const json = parse(body);
  const { Type, TopicArn, Message } = fieldsOf(json);
  const fromSns = Type === "Notification" && typeof TopicArn === "string" && typeof Message === "string";
  return fromSns ? readPayload(Message, parse(Message)) : readPayload(body, json);
}
