import { CloudwatchLogGroup } from "@cdktf/provider-aws/lib/cloudwatch-log-group/index.js";
import type { Context } from "./context.ts";
import { allow, type Statement } from "./iam.ts";

export function createLogs(
  { scope, topology, options }: Context,
  id: string,
  processName: string,
): { name: string; write: Statement } {
  const { name, arn } = new CloudwatchLogGroup(scope, `${id}_logs`, {
    name: `/onceward/${topology.prefix}/${processName}`,
    retentionInDays: options.production ? 365 : 30,
  });
  return { name, write: allow(["logs:CreateLogStream", "logs:PutLogEvents"], [`${arn}:*`]) };
}
