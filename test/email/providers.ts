import { PublishCommand } from "@aws-sdk/client-sns";
import { vi } from "vitest";
import { EMAIL_EVENTS_TOPIC } from "../../services/app/app.ts";
import { startSesStandIn } from "../../services/local/ses/index.ts";
import type { System } from "../support/harness.ts";

/** An SES stand-in whose events reach the system's topic, and the variables that lead a worker to it. */
export async function startSes(system: System) {
  const topic = system.topology.topics.find(({ id }) => id === EMAIL_EVENTS_TOPIC);
  const publish = (event: object) =>
    system.aws.sns.send(
      new PublishCommand({ TopicArn: system.aws.topicArn(topic), Message: JSON.stringify(event) }),
    );
  const ses = await startSesStandIn({ onEvent: publish });
  // The SDK takes credentials from the process alone.
  for (const [name, value] of Object.entries(system.environment)) {
    if (/^AWS_(ACCESS|SECRET|SESSION|PROFILE)/.test(name)) vi.stubEnv(name, value);
  }
  return {
    ...ses,
    publish,
    environment: {
      AWS_REGION: system.environment.AWS_REGION,
      AWS_ENDPOINT_URL_SES: ses.endpoint,
      ONCEWARD_EMAIL_FROM: "Box Office <tickets@example.com>",
      ONCEWARD_EMAIL_CONFIGURATION_SET: system.topology.emailConfigurationSet,
    },
    sentTo: (address: string) => ses.emails.filter((email) => email.destination.to.includes(address)),
    requestsFor: (address: string) => ses.requests.filter((recipient) => recipient === address).length,
  };
}
