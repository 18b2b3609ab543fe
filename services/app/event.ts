import type { StandardSchemaV1 } from "@standard-schema/spec";

export interface EventDefinition<
  Type extends string = string,
  Version extends number = number,
  Schema extends StandardSchemaV1 = StandardSchemaV1,
> {
  readonly type: Type;
  readonly version: Version;
  /** A name, for a topic that Onceward creates, or an existing topic's ARN. Only an external event may omit it. */
  readonly topic?: string;
  /** Any Standard Schema. It checks the event's JSON, at `publish` and again on receipt. */
  readonly schema: Schema;
  /** The event's group. Events of one group are published in order, through a FIFO topic. */
  orderBy?(data: StandardSchemaV1.InferOutput<Schema>): string;
  /** Another producer sends it: as bare JSON, an EventBridge event (`type` is its detail-type) or a CloudEvent. */
  readonly external?: boolean;
}

export type EventInput<Event extends EventDefinition> = StandardSchemaV1.InferInput<Event["schema"]>;
export type EventData<Event extends EventDefinition> = StandardSchemaV1.InferOutput<Event["schema"]>;

/** An event as a handler sees it. Checking `type` or `version` narrows `data`. */
export type ReceivedEvent<Event extends EventDefinition = EventDefinition> = Event extends EventDefinition
  ? {
      readonly id: string;
      readonly type: Event["type"];
      readonly version: Event["version"];
      readonly time: Date;
      readonly data: EventData<Event>;
    }
  : never;

export function defineEvent<
  const Type extends string,
  Schema extends StandardSchemaV1,
  const Version extends number = 1,
>(
  event: Omit<EventDefinition<Type, Version, Schema>, "version"> & { readonly version?: Version },
): EventDefinition<Type, Version, Schema> {
  return { ...event, version: event.version ?? (1 as Version) };
}

const ISSUES_SHOWN = 10;

type Checked = { data: unknown } | { problem: string };

export async function checkValue(
  subject: string,
  schema: StandardSchemaV1,
  value: unknown,
): Promise<Checked> {
  const result = await schema["~standard"].validate(value);
  if (!result.issues) return { data: result.value };
  const issues = result.issues.slice(0, ISSUES_SHOWN).map(({ path = [], message }) => {
    const field = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
    return field ? `${field}: ${message}` : message;
  });
  return { problem: `${subject} does not match its schema: ${issues.join("; ")}` };
}

export const checkData = (event: EventDefinition, value: unknown): Promise<Checked> =>
  checkValue(`${event.type} v${event.version}`, event.schema, value);
