import { SNSClient } from "@aws-sdk/client-sns";
import { SQSClient, type SQSClientConfig } from "@aws-sdk/client-sqs";
import { type Addresses, addressesIn, type Home } from "./addresses.ts";
import { HttpHandler } from "./http-handler.ts";

export interface AwsOptions extends Home {
  readonly endpoint?: string;
  readonly credentials?: SQSClientConfig["credentials"];
  /** Your own clients. Onceward does not destroy them. */
  readonly sqs?: SQSClient;
  readonly sns?: SNSClient;
}

/** The clients and addresses of one stage. */
export interface Aws extends Addresses {
  readonly sqs: SQSClient;
  readonly sns: SNSClient;
  close(): void;
}

export function connectAws(options: AwsOptions = {}): Aws {
  const config = {
    region: options.region ?? process.env.AWS_REGION,
    endpoint: options.endpoint,
    credentials: options.credentials,
    // Callers retry, with their own backoff and knowledge of what is safe to repeat.
    maxAttempts: 1,
  };
  const sqs =
    options.sqs ??
    new SQSClient({ ...config, requestHandler: new HttpHandler(), useQueueUrlAsEndpoint: false });
  const sns = options.sns ?? new SNSClient({ ...config, requestHandler: new HttpHandler() });
  return {
    sqs,
    sns,
    ...addressesIn(options),
    close() {
      if (!options.sqs) sqs.destroy();
      if (!options.sns) sns.destroy();
    },
  };
}
