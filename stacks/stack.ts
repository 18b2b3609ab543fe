import { DataAwsCallerIdentity } from "@cdktf/provider-aws/lib/data-aws-caller-identity/index.js";
import { AwsProvider } from "@cdktf/provider-aws/lib/provider/index.js";
import { S3Backend, TerraformStack } from "cdktf";
import type { Construct } from "constructs";
import type { AppDefinition } from "../services/app/app.ts";
import { DefinitionError } from "../services/app/errors.ts";
import { planApp, type Topology } from "../services/app/topology.ts";
import { createAlerts } from "./alarms.ts";
import { stackProblems } from "./checks.ts";
import { createCluster } from "./cluster.ts";
import type { Context } from "./context.ts";
import { createDashboard } from "./dashboard.ts";
import { createDatabase } from "./database.ts";
import { createEmail } from "./email.ts";
import { createImage } from "./image.ts";
import { createLoadBalancer } from "./load-balancer.ts";
import { createNetwork } from "./network.ts";
import { type Options, type StackOptions, withDefaults } from "./options.ts";
import { createOutputs } from "./outputs.ts";
import { createApi, createConsumers, createSupervisor, type Platform, runMigration } from "./processes.ts";
import { createQueues } from "./queues.ts";
import { createSecrets } from "./secrets.ts";
import { allowCalls, allowInternet, createGroup, type Group } from "./security-groups.ts";
import { createTopics } from "./topics.ts";

function configureTerraform(stack: TerraformStack, topology: Topology, options: Options): Context {
  const { region, stateBucket } = options;
  new AwsProvider(stack, "aws", {
    region,
    defaultTags: [{ tags: { App: topology.app.name, Stage: topology.stage } }],
  });
  if (stateBucket) {
    const key = `${topology.prefix}.tfstate`;
    new S3Backend(stack, { bucket: stateBucket, key, region, encrypt: true }).addOverride(
      "use_lockfile",
      true,
    );
  }
  return { scope: stack, topology, options, accountId: new DataAwsCallerIdentity(stack, "caller").accountId };
}

function build(context: Context): void {
  const { app, consumers, emailConfigurationSet } = context.topology;
  const network = createNetwork(context);
  const database = createDatabase(context, network);
  const taskGroup = (name: string): Group => {
    const group = createGroup(context, network, name);
    allowInternet(context, group);
    allowCalls(context, group, database.group, database.port);
    return group;
  };
  const topics = createTopics(context);
  const platform: Platform = {
    ...context,
    cluster: createCluster(context, network, createImage(context)),
    group: taskGroup("tasks"),
    database,
    secrets: createSecrets(context),
    topics,
    email: emailConfigurationSet ? createEmail(context, topics, emailConfigurationSet) : undefined,
  };
  // New code waits for its tables, and for every subscription: SNS drops what nobody has subscribed to.
  const ready = [runMigration(platform), ...consumers.flatMap((plan) => createQueues(platform, plan))];
  createConsumers(platform, ready);
  if (app.supervisor !== false) createSupervisor(platform, ready);
  const apiGroup = app.api && taskGroup("api");
  const api = apiGroup && createLoadBalancer(context, network, { api: apiGroup, tasks: platform.group });
  if (apiGroup && api) createApi(platform, apiGroup, api, ready);
  createOutputs(platform, createDashboard(context, createAlerts(context, topics.alertsArn, api)), api);
}

/** One stage of an app, named `<app>-<stage>`. It throws a DefinitionError that lists every unsafe setting. */
export class OncewardStack extends TerraformStack {
  constructor(scope: Construct, app: AppDefinition, stackOptions: StackOptions = {}) {
    const options = withDefaults(stackOptions);
    const topology = planApp(app, options.stage);
    const problems = stackProblems(topology, options);
    if (problems.length > 0) throw new DefinitionError(`Stack "${topology.prefix}"`, problems);
    super(scope, topology.prefix);
    build(configureTerraform(this, topology, options));
  }
}
