import type { ITerraformDependable } from "cdktf";
import type { Needs } from "../services/app/consumer.ts";
import type { ConsumerPlan } from "../services/app/topology.ts";
import { type Access, combine } from "./access.ts";
import { type Cluster, createService, runOnce } from "./cluster.ts";
import { arnOf, type Context, consumerId } from "./context.ts";
import type { Database } from "./database.ts";
import type { Email } from "./email.ts";
import { allow } from "./iam.ts";
import { createFunction } from "./lambda.ts";
import { bundleLambda } from "./lambda-bundle.ts";
import { API_PORT, type LoadBalancer } from "./load-balancer.ts";
import { supervisorTasks } from "./options.ts";
import { supervisorAccess, workerAccess } from "./queues.ts";
import { createScaling } from "./scaling.ts";
import { CONSOLE_TOKEN, declaredAccess, type Secrets } from "./secrets.ts";
import type { Group } from "./security-groups.ts";
import { CONTAINER } from "./tasks.ts";
import type { Topics } from "./topics.ts";

/** What the processes run on and use. */
export interface Platform extends Context {
  readonly cluster: Cluster;
  /** The security group of everything but the API. */
  readonly group: Group;
  readonly database: Database;
  readonly secrets: Secrets;
  readonly topics: Topics;
  readonly email?: Email;
}

const HEALTH_PORT = 8080;
const CONSOLE_PORT = 3001;
const SMALL = { cpu: 256, memoryMiB: 512, stopTimeoutSeconds: 60 };
const MEDIUM = { ...SMALL, cpu: 512, memoryMiB: 1024 };

const servesHealth: Access = {
  environment: { ONCEWARD_HOST: "127.0.0.1", ONCEWARD_HEALTH_PORT: `${HEALTH_PORT}` },
};

const stageOf = ({ topology, accountId }: Context): Access => ({
  environment: { ONCEWARD_STAGE: topology.stage, ONCEWARD_ACCOUNT_ID: accountId, ONCEWARD_METRICS: "emf" },
});

const baseAccess = (platform: Platform, needs: Needs): Access =>
  combine(declaredAccess(platform.secrets, needs), stageOf(platform), platform.database.asApp);

export const runMigration = (platform: Platform): ITerraformDependable =>
  runOnce(platform, platform.cluster, platform.group, {
    id: "migrate",
    name: "migrate",
    command: ["migrate"],
    size: SMALL,
    access: combine(stageOf(platform), platform.database.asOwner),
  });

function createWorker(
  platform: Platform,
  plan: ConsumerPlan,
  access: Access,
  dependsOn: ITerraformDependable[],
): void {
  const { name, settings } = plan;
  const ownTasks = arnOf(platform, "ecs", `task/${platform.topology.prefix}/*`);
  const protection = allow(["ecs:GetTaskProtection", "ecs:UpdateTaskProtection"], [ownTasks]);
  const process = {
    id: consumerId(name),
    name,
    command: ["worker", name],
    size: settings,
    healthPort: HEALTH_PORT,
    access: combine(access, servesHealth, { statements: [protection] }),
  };
  const service = createService(platform, platform.cluster, platform.group, process, {
    spot: settings.spot,
    // Even a service that sleeps starts with one task, so that the deploy shows that it can run.
    desiredCount: Math.max(1, settings.minTasks),
    lifecycle: { ignoreChanges: ["desired_count"] },
    dependsOn,
  });
  createScaling(platform, plan, service.name);
}

export function createConsumers(platform: Platform, dependsOn: ITerraformDependable[]): void {
  let zipPath: string | undefined;
  for (const plan of platform.topology.consumers) {
    const email = (plan.definition.sendsEmail && platform.email?.send) || {};
    const access = combine(baseAccess(platform, plan.definition), workerAccess(platform, plan), email);
    if (!plan.lambda) {
      createWorker(platform, plan, access, dependsOn);
      continue;
    }
    zipPath ??= bundleLambda(platform);
    const subnetIds = platform.cluster.network.privateSubnetIds;
    createFunction(platform, plan, plan.lambda, access, {
      zipPath,
      subnetIds,
      securityGroupId: platform.group.id,
      dependsOn,
    });
  }
}

export function createSupervisor(platform: Platform, dependsOn: ITerraformDependable[]): void {
  // The console listens on the task's loopback, which only an ECS Exec tunnel reaches.
  const onCall: Access = {
    environment: { ONCEWARD_CONSOLE_PORT: `${CONSOLE_PORT}` },
    statements: [
      allow(
        ["CreateControlChannel", "CreateDataChannel", "OpenControlChannel", "OpenDataChannel"].map(
          (action) => `ssmmessages:${action}`,
        ),
        ["*"],
      ),
    ],
  };
  const base = baseAccess(platform, { secrets: [CONSOLE_TOKEN] });
  const process = {
    id: "supervisor",
    name: "supervisor",
    command: ["supervisor"],
    size: MEDIUM,
    healthPort: HEALTH_PORT,
    shell: true,
    access: combine(base, servesHealth, supervisorAccess(platform), platform.topics.publish, onCall),
  };
  const desiredCount = supervisorTasks(platform.options);
  createService(platform, platform.cluster, platform.group, process, { desiredCount, dependsOn });
}

export function createApi(
  platform: Platform,
  group: Group,
  { targets, listener }: LoadBalancer,
  dependsOn: ITerraformDependable[],
): void {
  const listens: Access = { environment: { ONCEWARD_HOST: "0.0.0.0", PORT: `${API_PORT}` } };
  const process = {
    id: "api",
    name: "api",
    command: ["api"],
    size: SMALL,
    healthPort: API_PORT,
    listensOn: API_PORT,
    access: combine(baseAccess(platform, platform.topology.app.api ?? {}), listens),
  };
  createService(platform, platform.cluster, group, process, {
    desiredCount: platform.options.apiTasks,
    loadBalancer: [{ targetGroupArn: targets.arn, containerName: CONTAINER, containerPort: API_PORT }],
    healthCheckGracePeriodSeconds: 60,
    dependsOn: [listener, ...dependsOn],
  });
}
