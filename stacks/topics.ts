import { KmsKey } from "@cdktf/provider-aws/lib/kms-key/index.js";
import { SnsTopic } from "@cdktf/provider-aws/lib/sns-topic/index.js";
import { SnsTopicSubscription } from "@cdktf/provider-aws/lib/sns-topic-subscription/index.js";
import { EMAIL_EVENTS_TOPIC } from "../services/app/app.ts";
import type { Access } from "./access.ts";
import { arnOf, askForAddress, type Context } from "./context.ts";
import { allow, denyWithoutTls, policyOf, type Statement } from "./iam.ts";

export interface Topics {
  /** By the name or ARN that events give. */
  readonly arns: ReadonlyMap<string, string>;
  readonly alertsArn: string;
  readonly alertEmail: string;
  readonly keyArn: string;
  /** For the relay. */
  readonly publish: Access;
}

const USE_KEY = ["kms:GenerateDataKey*", "kms:Decrypt"];

/** CloudWatch and SES cannot publish under SNS's own key, so the topics get one of ours. */
function createKey({ scope, topology, accountId }: Context): string {
  const policy = policyOf([
    { ...allow(["kms:*"], ["*"]), Principal: { AWS: `arn:aws:iam::${accountId}:root` } },
    {
      ...allow(USE_KEY, ["*"]),
      Principal: { Service: ["cloudwatch.amazonaws.com", "ses.amazonaws.com"] },
      // Not every service passes its source on to KMS. The topics' policies demand it.
      Condition: { StringEqualsIfExists: { "aws:SourceAccount": accountId } },
    },
  ]);
  const description = `The topics of ${topology.prefix}`;
  return new KmsKey(scope, "topics_key", { description, enableKeyRotation: true, policy }).arn;
}

export function createTopics(context: Context): Topics {
  const { scope, topology, options, accountId } = context;
  const keyArn = createKey(context);

  function createTopic(id: string, name: string, publisher?: { service: string; resource: string }): string {
    const arn = arnOf(context, "sns", name);
    const fifo = name.endsWith(".fifo");
    const fromService: Statement | undefined = publisher && {
      ...allow(["sns:Publish"], [arn]),
      Principal: { Service: `${publisher.service}.amazonaws.com` },
      Condition: {
        StringEquals: { "aws:SourceAccount": accountId },
        ArnLike: { "aws:SourceArn": arnOf(context, publisher.service, publisher.resource) },
      },
    };
    return new SnsTopic(scope, id, {
      name,
      fifoTopic: fifo,
      fifoThroughputScope: fifo ? "MessageGroup" : undefined,
      kmsMasterKeyId: keyArn,
      policy: policyOf([denyWithoutTls("sns:Publish", arn), ...(fromService ? [fromService] : [])]),
    }).arn;
  }

  const { emailConfigurationSet: set, prefix } = topology;
  const ses = set ? { service: "ses", resource: `configuration-set/${set}` } : undefined;
  const topics = topology.topics.map((topic) => ({
    ...topic,
    arn:
      topic.existingArn ??
      createTopic(`topic_${topic.id}`, topic.name, topic.id === EMAIL_EVENTS_TOPIC ? ses : undefined),
  }));
  const published = topics.filter((topic) => topic.published);

  const alertsArn = createTopic("alerts", `${prefix}-alerts`, {
    service: "cloudwatch",
    resource: `alarm:${prefix}-*`,
  });
  const alertEmail =
    options.alertEmail ?? askForAddress(context, "alert_email", "Where alarms go (ONCEWARD_ALERT_EMAIL)");
  new SnsTopicSubscription(scope, "alerts_email", {
    topicArn: alertsArn,
    protocol: "email",
    endpoint: alertEmail,
  });

  const statements: Statement[] = [
    allow(
      ["sns:Publish"],
      published.map((topic) => topic.arn),
    ),
    allow(USE_KEY, published.some((topic) => !topic.existingArn) ? [keyArn] : []),
    {
      // An existing topic's key is unknown here, so this covers any key, but only for that topic.
      ...allow(
        USE_KEY,
        published.some((topic) => topic.existingArn) ? [`arn:aws:kms:${options.region}:*:key/*`] : [],
      ),
      Condition: {
        StringEquals: {
          "kms:EncryptionContext:aws:sns:topicArn": published.flatMap((topic) => topic.existingArn ?? []),
        },
      },
    },
  ];
  const arns = new Map(topics.map((topic) => [topic.id, topic.arn]));
  return { arns, alertsArn, alertEmail, keyArn, publish: { statements } };
}
