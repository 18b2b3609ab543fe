import { Lb } from "@cdktf/provider-aws/lib/lb/index.js";
import { LbListener } from "@cdktf/provider-aws/lib/lb-listener/index.js";
import { LbTargetGroup } from "@cdktf/provider-aws/lib/lb-target-group/index.js";
import { VpcSecurityGroupIngressRule } from "@cdktf/provider-aws/lib/vpc-security-group-ingress-rule/index.js";
import type { Context } from "./context.ts";
import { ANYWHERE, type Network } from "./network.ts";
import { allowCalls, createGroup, type Group, HTTPS_PORT, tcp } from "./security-groups.ts";

export interface LoadBalancer {
  readonly balancer: Lb;
  readonly targets: LbTargetGroup;
  readonly listener: LbListener;
}

export const API_PORT = 3000;
const HTTP_PORT = 80;

/** Public over HTTPS if there is a certificate. Otherwise internal, so that no token crosses the internet bare. */
export function createLoadBalancer(
  context: Context,
  network: Network,
  groups: { api: Group; tasks: Group },
): LoadBalancer {
  const { scope, topology, options } = context;
  const { certificateArn } = options;
  const port = certificateArn ? HTTPS_PORT : HTTP_PORT;
  const group = createGroup(context, network, "balancer");
  allowCalls(context, group, groups.api, API_PORT);
  groups.api.rules.push(...group.rules);
  // On-call reaches an internal API through a tunnel that ends in the supervisor's task.
  if (!certificateArn) allowCalls(context, groups.tasks, group, port);
  new VpcSecurityGroupIngressRule(scope, "balancer_from_callers", {
    ...tcp(port),
    description: "From the callers of the API",
    securityGroupId: group.id,
    cidrIpv4: certificateArn ? ANYWHERE : network.cidr,
  });
  const balancer = new Lb(scope, "balancer", {
    name: topology.prefix,
    internal: !certificateArn,
    subnets: certificateArn ? network.publicSubnetIds : network.privateSubnetIds,
    securityGroups: [group.id],
    dropInvalidHeaderFields: true,
    enableDeletionProtection: options.production,
    dependsOn: network.routes,
  });
  const targets = new LbTargetGroup(scope, "balancer_targets", {
    name: topology.prefix,
    vpcId: network.vpcId,
    targetType: "ip",
    protocol: "HTTP",
    port: API_PORT,
    deregistrationDelay: "30",
    healthCheck: { path: "/healthz", interval: 15, healthyThreshold: 2, unhealthyThreshold: 3 },
  });
  const listener = new LbListener(scope, "balancer_listener", {
    loadBalancerArn: balancer.arn,
    port,
    protocol: certificateArn ? "HTTPS" : "HTTP",
    ...(certificateArn && { certificateArn, sslPolicy: "ELBSecurityPolicy-TLS13-1-2-2021-06" }),
    defaultAction: [{ type: "forward", targetGroupArn: targets.arn }],
  });
  return { balancer, targets, listener };
}
