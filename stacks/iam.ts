import { IamRole } from "@cdktf/provider-aws/lib/iam-role/index.js";
import { IamRolePolicy } from "@cdktf/provider-aws/lib/iam-role-policy/index.js";
import type { Context } from "./context.ts";

export interface Statement {
  readonly Effect: "Allow" | "Deny";
  readonly Principal?: "*" | { Service: string | string[] } | { AWS: string };
  readonly Action: readonly string[];
  readonly Resource?: readonly string[];
  readonly Condition?: Record<string, Record<string, string | string[]>>;
}

export interface Role {
  readonly arn: string;
  /** Whatever uses the role must wait for this. */
  readonly policy: IamRolePolicy;
}

export const allow = (Action: readonly string[], Resource: readonly string[]): Statement => ({
  Effect: "Allow",
  Action,
  Resource,
});

export const denyWithoutTls = (action: string, arn: string): Statement => ({
  Effect: "Deny",
  Principal: "*",
  Action: [action],
  Resource: [arn],
  Condition: { Bool: { "aws:SecureTransport": "false" } },
});

/** Leaves out statements about no resources, which IAM would refuse. SNS wants each to have its own ID. */
export const policyOf = (statements: readonly Statement[]): string =>
  JSON.stringify({
    Version: "2012-10-17",
    Statement: statements
      .filter((statement) => statement.Resource?.length !== 0)
      .map((statement, index) => ({ Sid: `S${index}`, ...statement })),
  });

export function createRole(
  { scope, accountId }: Context,
  id: string,
  role: { name: string; assumedBy: "ecs-tasks" | "lambda"; statements: readonly Statement[] },
): Role {
  const trust: Statement = {
    Effect: "Allow",
    Principal: { Service: `${role.assumedBy}.amazonaws.com` },
    Action: ["sts:AssumeRole"],
    // Lambda sends no source account when it assumes a function's role.
    ...(role.assumedBy === "ecs-tasks" && {
      Condition: { StringEquals: { "aws:SourceAccount": accountId } },
    }),
  };
  const { arn, name } = new IamRole(scope, id, { name: role.name, assumeRolePolicy: policyOf([trust]) });
  const policy = new IamRolePolicy(scope, `${id}_policy`, {
    name: "onceward",
    role: name,
    policy: policyOf(role.statements),
  });
  return { arn, policy };
}
