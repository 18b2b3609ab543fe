import { EcsCluster } from "@cdktf/provider-aws/lib/ecs-cluster/index.js";
import { EcsClusterCapacityProviders } from "@cdktf/provider-aws/lib/ecs-cluster-capacity-providers/index.js";
import { EcsService, type EcsServiceConfig } from "@cdktf/provider-aws/lib/ecs-service/index.js";
import { DataResource, type ITerraformDependable } from "cdktf";
import { ROLLOUT_SURGE } from "./budget.ts";
import type { Context } from "./context.ts";
import type { Image } from "./image.ts";
import type { Network } from "./network.ts";
import type { Group } from "./security-groups.ts";
import { createTask, type Process } from "./tasks.ts";

export interface Cluster {
  readonly name: string;
  readonly image: Image;
  readonly network: Network;
}

// The CLI's waiter gives up after ten minutes, and a migration may take longer.
const RUN_TASK = `set -eu
task=$(aws ecs run-task --cluster "$CLUSTER" --task-definition "$DEFINITION" --launch-type FARGATE --network-configuration "$NETWORK" --query 'tasks[0].taskArn' --output text)
case $task in arn:*) ;; *) echo "ECS had no room for the migration task. Deploy again." >&2; exit 1 ;; esac
describe() { aws ecs describe-tasks --cluster "$CLUSTER" --tasks "$task" --query "tasks[0].$1" --output text; }
while status=$(describe lastStatus); [ "$status" != STOPPED ]; do sleep 5; done
code=$(describe 'containers[0].exitCode')
[ "$code" = 0 ] && exit 0
echo "The migration failed (exit code $code: $(describe stoppedReason)), so no new code was started. Read: aws logs tail $LOGS" >&2
exit 1`;

export function createCluster({ scope, topology }: Context, network: Network, image: Image): Cluster {
  const { name } = new EcsCluster(scope, "cluster", { name: topology.prefix });
  const providers = new EcsClusterCapacityProviders(scope, "cluster_capacity", {
    clusterName: name,
    capacityProviders: ["FARGATE", "FARGATE_SPOT"],
  });
  return { name: providers.clusterName, image, network };
}

/** Runs the process to its end whenever its image or settings change, and fails the deploy if it fails. */
export function runOnce(
  context: Context,
  cluster: Cluster,
  group: Group,
  process: Process,
): ITerraformDependable {
  const task = createTask(context, cluster.image, process);
  const run = new DataResource(context.scope, process.id, {
    // Its rights name the database, so a replaced one is prepared too.
    triggersReplace: { task: task.arn, rights: JSON.stringify(process.access.statements) },
    dependsOn: [...task.needs, ...cluster.network.routes, ...group.rules],
  });
  const awsvpcConfiguration = {
    subnets: cluster.network.privateSubnetIds,
    securityGroups: [group.id],
    assignPublicIp: "DISABLED",
  };
  run.addOverride("provisioner.local-exec", {
    command: RUN_TASK,
    environment: {
      AWS_REGION: context.options.region,
      CLUSTER: cluster.name,
      DEFINITION: task.arn,
      NETWORK: JSON.stringify({ awsvpcConfiguration }),
      LOGS: task.logGroup,
    },
  });
  return run;
}

export function createService(
  context: Context,
  cluster: Cluster,
  group: Group,
  process: Process,
  { spot, dependsOn = [], ...config }: Omit<EcsServiceConfig, "name"> & { spot?: boolean },
): EcsService {
  const task = createTask(context, cluster.image, process);
  return new EcsService(context.scope, `${process.id}_service`, {
    name: `${context.topology.prefix}-${process.name}`,
    cluster: cluster.name,
    taskDefinition: task.arn,
    capacityProviderStrategy: [{ capacityProvider: spot ? "FARGATE_SPOT" : "FARGATE", weight: 1 }],
    // Without it, moving to or from Spot is refused.
    forceNewDeployment: true,
    networkConfiguration: {
      subnets: cluster.network.privateSubnetIds,
      securityGroups: [group.id],
      assignPublicIp: false,
    },
    deploymentMinimumHealthyPercent: 100,
    deploymentMaximumPercent: 100 * ROLLOUT_SURGE,
    deploymentCircuitBreaker: { enable: true, rollback: true },
    waitForSteadyState: true,
    enableExecuteCommand: process.shell ?? false,
    propagateTags: "SERVICE",
    dependsOn: [...task.needs, ...group.rules, ...dependsOn],
    ...config,
  });
}
