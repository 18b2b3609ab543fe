import { type Rule, ruleProblems, whole } from "../services/app/settings.ts";
import { LOCAL_STAGE, type Topology } from "../services/app/topology.ts";
import { budgetProblems } from "./budget.ts";
import { consumerProblems, environmentProblems, lengthProblems } from "./consumer-checks.ts";
import { appModuleOf } from "./lambda-bundle.ts";
import { ADDRESS_PATTERN, addressOf, type Options } from "./options.ts";

type Problems = Iterable<string>;

const matching = (pattern: RegExp, wanted: string): Rule => ({
  accepts: (value) => typeof value === "string" && pattern.test(value),
  wanted,
});

const address = matching(new RegExp(ADDRESS_PATTERN), "an address such as team@example.com");
const port = whole(1, 65_535);

const OPTION_RULES: Partial<Record<keyof Options, Rule>> = {
  // China and GovCloud have ARNs and addresses of their own.
  region: matching(/^(?!cn-)[a-z]{2}-[a-z]+-\d+$/, "a commercial AWS region, such as eu-west-1"),
  alertEmail: address,
  emailFrom: {
    accepts: (value) => typeof value === "string" && address.accepts(addressOf(value)),
    wanted: "tickets@example.com or Tickets <tickets@example.com>",
  },
  emailIdentity: matching(/^(address|domain|existing)$/, '"address", "domain" or "existing"'),
  architecture: matching(/^(x86_64|arm64)$/, '"x86_64" or "arm64"'),
  apiTasks: whole(1, 5000),
  outboundPorts: {
    accepts: (value) => Array.isArray(value) && value.every(port.accepts),
    wanted: `a list, each ${port.wanted}`,
  },
};

function* networkProblems({ app }: Topology, options: Options): Problems {
  const { existingVpc: vpc, existingDatabase: database, certificateArn } = options;
  if (database && !vpc)
    yield "existingDatabase cannot be reached from a new VPC. Give its VPC as existingVpc.";
  if (database && !whole(1, 1_000_000).accepts(database.maxConnections)) {
    yield "existingDatabase.maxConnections is no whole number. Set it to the connections that this app may take.";
  }
  if (!vpc) return;
  if (vpc.privateSubnetIds.length < 2)
    yield "existingVpc has fewer than two privateSubnetIds. Give two, in different zones.";
  if (app.api && certificateArn && (vpc.publicSubnetIds?.length ?? 0) < 2) {
    yield "a certificate makes the API public, but existingVpc has fewer than two publicSubnetIds. Give two, in different zones.";
  }
}

function* appProblems({ app, prefix, stage, topics }: Topology, options: Options): Problems {
  if (stage === LOCAL_STAGE)
    yield `the stage "${LOCAL_STAGE}" turns off the API's and the console's tokens. Deploy another, such as "dev".`;
  if (app.api) yield* lengthProblems("load balancer", prefix, 32);
  yield* lengthProblems("role", `${prefix}-supervisor-task`, 64);
  for (const { name, existingArn } of topics) {
    if (!existingArn) yield* lengthProblems("topic", name, 256);
    else if (existingArn.split(":")[3] !== options.region)
      yield `the topic ${existingArn} is not in ${options.region}. Deploy to its region.`;
  }
  if (topics.some(({ id }) => id === "alerts"))
    yield 'the topic "alerts" would clash with the one for alarms. Rename it.';
  if (app.consumers.some(({ runOn }) => runOn === "lambda") && !appModuleOf(options.projectDirectory)) {
    yield 'a Lambda function is bundled from the app\'s module. Name it in package.json: "onceward": { "app": "app.ts" }.';
  }
}

/** Everything that would make the deployed system unsafe, or that AWS would refuse halfway through a deploy. */
export function stackProblems(topology: Topology, options: Options): string[] {
  return [
    ...ruleProblems(options, OPTION_RULES),
    ...appProblems(topology, options),
    ...networkProblems(topology, options),
    ...[...environmentProblems(topology.app.api ?? {})].map((problem) => `api: ${problem}`),
    ...topology.consumers.flatMap((plan) =>
      [...consumerProblems(plan, topology.prefix, options.region)].map(
        (problem) => `consumer "${plan.name}": ${problem}`,
      ),
    ),
    ...budgetProblems(topology, options),
  ];
}
