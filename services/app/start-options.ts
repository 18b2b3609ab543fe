import { DefinitionError } from "./errors.ts";
import { TRANSPORTS } from "./topology.ts";
import { misspeltAs } from "./unknown-options.ts";

// One object is often spread into several start functions, or is the app's whole configuration. So an unknown
// field is refused only if it is spelt almost like an option that is missing, and holds what that option takes.

type Fits = (value: unknown) => boolean;

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null;
const isString: Fits = (value) => typeof value === "string";
const hasMethod = (value: unknown, name: string): boolean =>
  isObject(value) && typeof value[name] === "function";
const isPlain = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && Object.getPrototypeOf(value) === Object.prototype;
const isVariables: Fits = (value) =>
  value === process.env ||
  (isPlain(value) && Object.values(value).every((each) => each === undefined || isString(each)));
/** A `pg` Client can connect too, but has no `options`. */
const isPool: Fits = (value) =>
  hasMethod(value, "connect") && isObject((value as { options?: unknown }).options);

const AWS_OPTIONS: Record<string, Fits> = {
  region: isString,
  accountId: isString,
  endpoint: isString,
  credentials: (value) => isObject(value) || typeof value === "function",
  sqs: (value) => hasMethod(value, "send"),
  sns: (value) => hasMethod(value, "send"),
};

const OPTIONS = {
  app: isObject,
  stage: isString,
  pool: isPool,
  log: (value) => hasMethod(value, "child"),
  transport: (value) => TRANSPORTS.some((name) => name === value),
  aws: (value) => isPlain(value) && Object.keys(value).some((name) => name in AWS_OPTIONS),
  onMetrics: (value) => typeof value === "function",
  environment: isVariables,
  secrets: isVariables,
  clients: isPlain,
  consumer: isString,
  consumers: (value) => Array.isArray(value) && value.every(isString),
  protection: (value) => hasMethod(value, "set"),
  reportBatchItemFailures: (value) => typeof value === "boolean",
} satisfies Record<string, Fits>;

type Option = keyof typeof OPTIONS;

const COMMON: Option[] = ["app", "stage", "pool", "log", "aws"];
const FOR_HANDLERS: Option[] = ["onMetrics", "environment", "secrets", "clients"];

const TAKEN_BY = {
  startApp: [...COMMON, ...FOR_HANDLERS, "transport", "consumers"],
  startWorker: [...COMMON, ...FOR_HANDLERS, "transport", "consumer", "protection"],
  startSupervisor: [...COMMON, "onMetrics", "transport"],
  createLambdaHandler: [...COMMON, ...FOR_HANDLERS, "consumer", "reportBatchItemFailures"],
  connectOperations: [...COMMON, "transport"],
} satisfies Record<string, Option[]>;

function* misspelt(given: Record<string, unknown>, taken: Record<string, Fits>): Iterable<string> {
  const missing = Object.keys(taken).filter((name) => given[name] === undefined);
  for (const name of Object.keys(given).filter((each) => !Object.hasOwn(taken, each))) {
    const meant = misspeltAs(name, missing).find((option) => taken[option]?.(given[name]));
    if (meant) yield `"${name}" is not an option. Did you mean ${meant}?`;
  }
}

/** It never quotes the value, which may be a URL with a password. */
function* poolProblems(pool: unknown): Iterable<string> {
  if (isPool(pool)) return;
  const found = pool === undefined ? "missing" : isString(pool) ? "a string" : "no pg Pool";
  yield `pool is ${found}. Pass new pg.Pool({ connectionString }).`;
}

function refuse(caller: string, problems: string[]): void {
  if (problems.length > 0) throw new DefinitionError(`The call of ${caller}`, problems);
}

export const checkPool = (caller: string, pool: unknown): void => refuse(caller, [...poolProblems(pool)]);

export function checkStartOptions(caller: keyof typeof TAKEN_BY, options: object): void {
  const given = options as Record<string, unknown>;
  const taken = Object.fromEntries(TAKEN_BY[caller].map((name) => [name, OPTIONS[name]]));
  const inAws = isObject(given.aws) ? [...misspelt(given.aws, AWS_OPTIONS)] : [];
  refuse(caller, [
    ...misspelt(given, taken),
    ...inAws.map((problem) => `aws: ${problem}`),
    ...poolProblems(given.pool),
  ]);
}
