import { type AppDefinition, EMAIL_EVENTS_TOPIC, eventsOf } from "./app.ts";
import type { ConsumerDefinition, LambdaSettings, Needs } from "./consumer.ts";
import type { EventDefinition } from "./event.ts";
import { clockProblems, type ScheduleDefinition } from "./schedule.ts";
import {
  between,
  type Rule,
  ruleProblems,
  SETTING_NAMES,
  type Settings,
  TENANT_RULES,
  whole,
} from "./settings.ts";
import { sourceProblems } from "./sources.ts";
import { unknownOptions } from "./unknown-options.ts";

const NAME = /^[a-z][a-z0-9]*(-[a-z0-9]+)*$/;
export const VARIABLE_NAME = /^[A-Z][A-Z0-9_]*$/;
const SENDER = /^[\w.+'=-]+@[a-z0-9-]+(\.[a-z0-9-]+)+$/i;
const TOPIC_ARN = /^arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]+(\.fifo)?$/;
const QUEUE_URL = /^https?:\/\/[^/]+\/\d{12}\/[\w-]+(\.fifo)?$/;
/** The app's other processes and alarms share the consumers' namespace. */
const RESERVED_NAMES = ["api", "supervisor", "migrate", "alerts"];

const FUNCTIONS = [
  "key",
  "singleton",
  "setup",
  "probe",
  "handle",
  "handleBatch",
  "perform",
  "reconcile",
  "record",
  "outcome",
  "onGiveUp",
] as const;
const CONSUMER_OPTIONS = [
  ...["name", "events", "ordered", "queue", "drizzle", "runOn", "lambda", "sendsEmail", "whenUnknown"],
  ...[
    "whenFailed",
    "expiresAfterSeconds",
    "keepResult",
    "quota",
    "idempotent",
    "senders",
    "isolation",
    "orm",
    "resultSchema",
    "environment",
    "secrets",
    "grants",
    ...FUNCTIONS,
    ...SETTING_NAMES,
  ],
];
const APP_OPTIONS = [
  ...["name", "consumers", "events", "api", "migrations", "defaults", "stages", "generatedSecrets"],
  ...["migrateWith", "historyRetentionDays", "supervisor", "schedules", "quotas", "onError", "around"],
  // An app's own methods come along when a new one is made from it by spreading.
  ...["publish", "cancel", "publishAll", "batchCounts", "erase"],
  ...["timer", "job", "waitForJob", "cancelJob", "setSchedule", "removeSchedule"],
];
const EVENT_OPTIONS = [
  "type",
  "version",
  "topic",
  "schema",
  "orderBy",
  "tenant",
  "subject",
  "external",
  "from",
];
const SCHEDULE_OPTIONS = ["name", "cron", "timeZone", "event", "data", "whenMissed"];
const LAMBDA_RULES: Record<keyof LambdaSettings, Rule> = {
  timeoutSeconds: whole(3, 900),
  batchSize: whole(1, 10_000),
  batchingWindowSeconds: whole(0, 300),
  maxConcurrency: whole(2, 1000),
  reservedConcurrency: whole(1, 100_000),
};

const TRUE_OR_FALSE: Rule = { accepts: (value) => typeof value === "boolean", wanted: "true or false" };
const JOB_RULES: Record<string, Rule> = {
  expiresAfterSeconds: between(0.1, 366 * 86_400),
  keepResult: TRUE_OR_FALSE,
  idempotent: TRUE_OR_FALSE,
  senders: {
    accepts: (value) =>
      Array.isArray(value) && value.every((one) => typeof one === "string" && SENDER.test(one)),
    wanted: 'a list of plain addresses, such as ["billing@example.com"]',
  },
};

const NO_SCHEMA = "is no Standard Schema. Use zod, Valibot or ArkType.";

type Problems = Iterable<string>;

const within = (subject: string, problems: Problems): string[] =>
  [...problems].map((problem) => `${subject}: ${problem}`);

const repeated = (values: string[]): Set<string> =>
  new Set(values.filter((value, index) => values.indexOf(value) !== index));

export function* nameProblems(what: string, name: unknown): Problems {
  if (typeof name !== "string" || !NAME.test(name)) {
    yield `${what} is ${JSON.stringify(name)}. Use lower-case letters, digits and single hyphens, such as "order-emails".`;
  }
}

function* valueProblems(settings: Partial<Settings>): Problems {
  yield* ruleProblems(settings);
  const limits = (typeof settings.perTenant === "object" && settings.perTenant) || {};
  yield* within("perTenant", unknownOptions(limits, Object.keys(TENANT_RULES)));
  yield* within("perTenant", ruleProblems(limits, TENANT_RULES));
}

function* settingProblems(settings: Partial<Settings>): Problems {
  yield* unknownOptions(settings, SETTING_NAMES);
  yield* valueProblems(settings);
}

function* eventProblems(event: EventDefinition): Problems {
  yield* unknownOptions(event, EVENT_OPTIONS);
  yield* ruleProblems(event, { version: whole(1, 1_000_000) });
  if (typeof event.type !== "string" || !/^[\x21-\x7e][\x20-\x7e]{0,199}$/.test(event.type)) {
    yield 'its type must be 1 to 200 ASCII characters. Use one such as "booking.confirmed".';
  }
  if (!event.schema?.["~standard"]) yield `its schema ${NO_SCHEMA}`;
  if (event.subject !== undefined && typeof event.subject !== "function")
    yield "subject must be a function, such as (order) => order.customerId.";
  if (event.tenant !== undefined && typeof event.tenant !== "function")
    yield "tenant must be a function, such as (order) => order.accountId.";
  yield* sourceProblems(event);
  if (event.topic === undefined) {
    if (!event.external)
      yield "it has no topic. Name one, or set external: true if another producer sends it.";
  } else if (!TOPIC_ARN.test(event.topic)) {
    yield* nameProblems("its topic, which is no ARN,", event.topic);
  } else if (!event.external && event.topic.endsWith(".fifo") !== Boolean(event.orderBy)) {
    yield "orderBy and a FIFO topic need each other. Give it both or neither.";
  }
}

function* topicProblems(events: EventDefinition[]): Problems {
  for (const [topic, members] of Map.groupBy(events, (event) => event.topic)) {
    if (topic && !topic.startsWith("arn:") && new Set(members.map((event) => !event.orderBy)).size > 1) {
      yield `topic "${topic}" mixes events with and without orderBy. Give all of them one, or use two topics.`;
    }
    if (topic && members.some((event) => event.from) && members.some((event) => !event.external)) {
      yield `topic "${topic}" is open to another producer, who could pass for the app there. Give the app's own events another topic.`;
    }
  }
  for (const [type, versions] of Map.groupBy(events, (event) => event.type)) {
    if (new Set(versions.map((event) => event.topic)).size > 1) {
      yield `the versions of event "${type}" name different topics. Use one topic.`;
    }
  }
  for (const twice of repeated(events.map((event) => `"${event.type}" v${event.version}`))) {
    yield `event ${twice} is defined twice. Share one definition, or raise the version.`;
  }
}

function* needsProblems(needs: Needs): Problems {
  for (const name of [...(needs.secrets ?? []), ...Object.keys(needs.environment ?? {})]) {
    if (!VARIABLE_NAME.test(name)) yield `"${name}" is no variable name. Use one such as "STRIPE_KEY".`;
  }
}

function* handlerProblems(consumer: ConsumerDefinition): Problems {
  if (consumer.key === undefined) yield "it has no key. Add one, such as key: (event) => event.orderId.";
  for (const name of FUNCTIONS) {
    if (consumer[name] !== undefined && typeof consumer[name] !== "function")
      yield `${name} must be a function.`;
  }
  const forms = (["handle", "handleBatch", "perform"] as const).filter((form) => consumer[form]);
  if (forms.length !== 1) {
    yield `it has ${forms.join(" and ") || "no handler"}. Give it exactly one of handle, handleBatch and perform.`;
  }
  for (const name of ["record", "reconcile", "whenUnknown", "resultSchema", "idempotent"] as const) {
    if (consumer[name] && !consumer.perform)
      yield `${name} belongs with perform. Add perform, or remove ${name}.`;
  }
  if (
    (consumer.orm !== undefined && typeof consumer.orm?.bind !== "function") ||
    typeof consumer.orm === "function"
  )
    yield "orm is no adapter. Use prismaOrm(…), kyselyOrm() or knexOrm(), not a client itself.";
  if (consumer.resultSchema && !consumer.resultSchema["~standard"]) yield `its resultSchema ${NO_SCHEMA}`;
  if (![undefined, "hold", "retry"].includes(consumer.whenUnknown))
    yield 'set whenUnknown to "hold" or "retry".';
  if (![undefined, "give_up", "ask"].includes(consumer.whenFailed))
    yield 'set whenFailed to "give_up" or "ask".';
  if (consumer.whenFailed && !consumer.onGiveUp)
    yield "whenFailed belongs with onGiveUp. Add onGiveUp, or remove whenFailed.";
  if (![undefined, "read committed", "repeatable read", "serializable"].includes(consumer.isolation))
    yield 'set isolation to "read committed", "repeatable read" or "serializable".';
}

function* jobOptionProblems(consumer: ConsumerDefinition): Problems {
  yield* ruleProblems(consumer, JOB_RULES);
  for (const name of ["singleton", "expiresAfterSeconds"] as const) {
    if (consumer.ordered && consumer[name] !== undefined)
      yield `an ordered consumer runs every event, and ${name} would leave some out. Remove one of the two.`;
  }
  for (const name of ["reconcile", "whenUnknown"] as const) {
    if (consumer.idempotent && consumer[name])
      yield `an idempotent call has no unknown outcome, so ${name} would do nothing. Remove one of the two.`;
  }
  if (consumer.keepResult && consumer.handleBatch)
    yield "handleBatch returns one value for many jobs, so keepResult has nothing to keep. Use handle.";
  if (consumer.senders && !consumer.sendsEmail) yield "senders belongs with defineEmailConsumer.";
}

const isObject = (value: unknown): boolean =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function* quotaProblems({ quotas = {}, consumers }: AppDefinition): Problems {
  if (!isObject(quotas)) return yield "quotas must be an object, such as { ses: { perSecond: 14 } }.";
  for (const [name, quota] of Object.entries(quotas)) {
    yield* nameProblems("a quota's name", name);
    if (quota?.perSecond === undefined) yield `quota "${name}": give it a rate, such as { perSecond: 14 }.`;
    else
      yield* within(`quota "${name}"`, [
        ...unknownOptions(quota, ["perSecond"]),
        ...ruleProblems(quota, { perSecond: between(0.01, 100_000) }),
      ]);
  }
  for (const { name, quota } of consumers) {
    if (quota === undefined) continue;
    if (typeof quota?.name !== "string")
      yield `consumer "${name}": quota must be an object, such as { name: "ses", priority: 1 }.`;
    else if (!Object.hasOwn(quotas, quota.name))
      yield `consumer "${name}": the app has no quota "${quota.name}". Add it to the app's quotas.`;
    else
      yield* within(`consumer "${name}": quota`, [
        ...unknownOptions(quota, ["name", "priority"]),
        ...ruleProblems(quota, { priority: whole(-1_000_000, 1_000_000) }),
      ]);
  }
}

function* orderProblems(consumer: ConsumerDefinition): Problems {
  if (!consumer.ordered) {
    if (consumer.queue?.url?.endsWith(".fifo")) yield "its queue is FIFO. Set ordered: true.";
    return;
  }
  if (consumer.handleBatch) yield "an ordered consumer runs a group's events one at a time. Use handle.";
  for (const event of consumer.events) {
    const groupedBySqs = event.external && (consumer.queue?.url ?? event.topic)?.endsWith(".fifo");
    if (!event.orderBy && !groupedBySqs)
      yield `it is ordered, but "${event.type}" has no group. Give the event orderBy.`;
    if (!consumer.queue && event.topic?.startsWith("arn:") && !event.topic.endsWith(".fifo")) {
      yield `a standard topic cannot feed its FIFO queue. Send "${event.type}" through a FIFO topic.`;
    }
  }
}

function* consumerProblems(consumer: ConsumerDefinition): Problems {
  yield* nameProblems("its name", consumer.name);
  if (RESERVED_NAMES.includes(consumer.name) || /-(dlq|undelivered)$/.test(consumer.name)) {
    yield "its name would clash with another part of the app. Choose another.";
  }
  yield* unknownOptions(consumer, CONSUMER_OPTIONS);
  yield* valueProblems(consumer);
  if (consumer.perTenant && !consumer.events.some((event) => event.tenant))
    yield "it has perTenant, but none of its events has a tenant. Give one tenant: (data) => data.accountId.";
  yield* needsProblems(consumer);
  yield* handlerProblems(consumer);
  if (consumer.events.length === 0) yield "it takes no events. List at least one from defineEvent.";
  yield* orderProblems(consumer);
  yield* jobOptionProblems(consumer);
  if (![undefined, "fargate", "lambda"].includes(consumer.runOn)) yield 'set runOn to "fargate" or "lambda".';
  yield* within("lambda", unknownOptions(consumer.lambda ?? {}, Object.keys(LAMBDA_RULES)));
  yield* within("lambda", ruleProblems(consumer.lambda ?? {}, LAMBDA_RULES));
  const { queue } = consumer;
  for (const url of queue ? [queue.url, ...(queue.deadLetterUrl ? [queue.deadLetterUrl] : [])] : []) {
    if (!QUEUE_URL.test(url)) {
      yield `${JSON.stringify(url)} is no queue URL. Use one such as https://sqs.eu-west-1.amazonaws.com/123456789012/orders.`;
    }
  }
}

function* stageProblems(app: AppDefinition): Problems {
  for (const [stage, overrides] of Object.entries(app.stages ?? {})) {
    for (const [name, { environment, ...settings }] of Object.entries(overrides)) {
      if (!app.consumers.some((consumer) => consumer.name === name)) {
        yield `stages.${stage} names "${name}", which is no consumer. Correct or remove it.`;
      }
      yield* within(`stages.${stage}.${name}`, [
        ...settingProblems(settings),
        ...needsProblems({ environment }),
      ]);
    }
  }
}

function* emailProblems({ consumers }: AppDefinition): Problems {
  const sender = consumers.find((consumer) => consumer.sendsEmail);
  if (sender && !consumers.some(({ events }) => events.some(({ topic }) => topic === EMAIL_EVENTS_TOPIC))) {
    yield `"${sender.name}" sends email, but nothing reads SES's events. Add emailEventsConsumer from onceward/email to the consumers.`;
  }
}

function* scheduleProblems(schedule: ScheduleDefinition): Problems {
  yield* nameProblems("its name", schedule.name);
  yield* unknownOptions(schedule, SCHEDULE_OPTIONS);
  yield* clockProblems(schedule);
  if (schedule.event.external)
    yield `"${schedule.event.type}" is external, so another producer publishes it.`;
  if (typeof schedule.data !== "function")
    yield "data must be a function of the tick's time, such as (time) => ({ day: time.toISOString() }).";
}

function* schedulesProblems({ schedules = [], supervisor }: AppDefinition): Problems {
  if (schedules.length > 0 && supervisor === false)
    yield "schedules need the supervisor. Remove them, or remove supervisor: false.";
  for (const name of repeated(schedules.map((schedule) => schedule.name)))
    yield `two schedules are named "${name}". Rename one.`;
  for (const schedule of schedules) yield* within(`schedule "${schedule.name}"`, scheduleProblems(schedule));
}

/** Only the supervisor can bring a dead letter back to a worker, for its hook. */
function* askingProblems({ consumers, supervisor }: AppDefinition): Problems {
  if (supervisor !== false) return;
  for (const { name, onGiveUp, ordered, whenFailed = ordered ? "ask" : "give_up" } of consumers) {
    if (onGiveUp && whenFailed === "ask")
      yield `consumer "${name}": its onGiveUp waits for a person, which needs the supervisor. Set whenFailed to "give_up", or remove supervisor: false.`;
  }
}

/** Only the supervisor wakes the work that waits for a singleton or for a tenant's limit. */
function* wakingProblems({ consumers, supervisor, defaults }: AppDefinition): Problems {
  if (supervisor !== false) return;
  for (const { name, events, singleton, perTenant = defaults?.perTenant } of consumers) {
    if (singleton)
      yield `consumer "${name}": singleton needs the supervisor. Remove it, or remove supervisor: false.`;
    if (perTenant !== false && events.some((event) => event.tenant))
      yield `consumer "${name}": tenants need the supervisor. Set perTenant to false, or remove supervisor: false.`;
  }
}

const isObjectList = (list: unknown): boolean =>
  Array.isArray(list) && list.every((item) => typeof item === "object" && item !== null);

/** Nothing else can be checked until the lists are lists. */
function* shapeProblems(app: AppDefinition): Problems {
  const fix = "Make it a list, and check for a missing or circular import.";
  if (!isObjectList(app.events ?? [])) yield `events is no list of events. ${fix}`;
  if (!isObjectList(app.schedules ?? [])) yield `schedules is no list of schedules. ${fix}`;
  else {
    for (const { name, event } of app.schedules ?? []) {
      if (!isObjectList([event]))
        yield `schedule "${name}": it has no event. Give it one from defineEvent, and check for a circular import.`;
    }
  }
  if (!isObjectList(app.consumers)) yield `consumers is no list of consumers. ${fix}`;
  else {
    for (const { name, events } of app.consumers) {
      if (!isObjectList(events)) yield `consumer "${name}": events is no list of events. ${fix}`;
    }
  }
}

export function appProblems(app: AppDefinition): string[] {
  const shape = [...shapeProblems(app)];
  if (shape.length > 0) return shape;
  const events = eventsOf(app);
  const sameName = repeated(app.consumers.map((consumer) => consumer.name));
  return [
    ...nameProblems("the app's name", app.name),
    ...unknownOptions(app, APP_OPTIONS),
    ...ruleProblems(app, { historyRetentionDays: whole(1, 36_500) }),
    ...(["migrateWith", "onError", "around"] as const).flatMap((name) =>
      ["function", "undefined"].includes(typeof app[name]) ? [] : `${name} must be a function.`,
    ),
    ...within("defaults", settingProblems(app.defaults ?? {})),
    ...within("api", needsProblems(app.api ?? {})),
    ...stageProblems(app),
    ...emailProblems(app),
    ...schedulesProblems(app),
    ...askingProblems(app),
    ...wakingProblems(app),
    ...quotaProblems(app),
    ...events.flatMap((event) => within(`event "${event.type}"`, eventProblems(event))),
    ...topicProblems(events),
    ...[...sameName].map((name) => `two consumers are named "${name}". Rename one.`),
    ...app.consumers.flatMap((consumer) => within(`consumer "${consumer.name}"`, consumerProblems(consumer))),
  ];
}
