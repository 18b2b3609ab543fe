import { TerraformOutput } from "cdktf";
import type { LoadBalancer } from "./load-balancer.ts";
import type { Platform } from "./processes.ts";

export function createOutputs(platform: Platform, dashboardUrl: string, api?: LoadBalancer): void {
  const { scope, options, topics, secrets, email } = platform;
  const apiHost = api?.balancer.dnsName;
  const apiStep = options.certificateArn
    ? `Add a DNS record for the certificate's name: CNAME ${apiHost}`
    : `The API is at http://${apiHost}, inside the VPC. Reach it through a tunnel, or give a certificate.`;
  const outputs = {
    next_steps: [
      `Confirm the subscription that SNS mailed to ${topics.alertEmail}. Until then no alarm reaches anyone.`,
      ...(email?.steps ?? []),
      ...secrets.unfilled.map(
        (name) =>
          `Fill in a secret: aws secretsmanager put-secret-value --region ${options.region} --secret-id ${name} --secret-string file://FILE`,
      ),
      ...(api ? [apiStep] : []),
    ],
    api_host: apiHost,
    dashboard_url: dashboardUrl,
    alerts_topic_arn: topics.alertsArn,
    topics_key_arn: topics.keyArn,
    tasks_security_group_id: platform.group.id,
  };
  for (const [id, value] of Object.entries(outputs)) if (value) new TerraformOutput(scope, id, { value });
}
