import { GetSendQuotaCommand, SESClient, SendEmailCommand } from "@aws-sdk/client-ses";
import type { SetupContext } from "../app/consumer.ts";
import { Unavailable } from "../app/errors.ts";
import { parseAddress } from "./address.ts";
import { JOB_TAG } from "./events.ts";
import { classifyFailure, isThrottling } from "./failures.ts";

export interface Email {
  /** One address. */
  readonly to: string;
  readonly subject: string;
  readonly text: string;
  /** Sent as it is: escape what users wrote. */
  readonly html?: string;
}

export interface Mailer {
  /** Returns SES's message ID. */
  send(email: Email, jobId: string, signal: AbortSignal): Promise<string>;
  probe(signal: AbortSignal): Promise<void>;
}

const utf8 = (text: string): { Data: string; Charset: string } => ({
  Data: text.toWellFormed(),
  Charset: "UTF-8",
});

export function connectSes(environment: SetupContext["environment"]): Mailer {
  const from = environment.ONCEWARD_EMAIL_FROM;
  if (!from) throw new Error("ONCEWARD_EMAIL_FROM is not set. Set it to the sender's address.");
  const sender = parseAddress(from);
  if ("problem" in sender) throw new Error(`ONCEWARD_EMAIL_FROM ${sender.problem}.`);
  const ses = new SESClient({
    region: environment.AWS_REGION,
    endpoint: environment.AWS_ENDPOINT_URL_SES ?? environment.AWS_ENDPOINT_URL,
    // SES has no idempotency token, so a retry inside the SDK would be a second email that nobody records.
    maxAttempts: 1,
    // The worker's concurrency is the limit. A send that waits for a socket would time out as unknown.
    requestHandler: { httpAgent: { maxSockets: 1000 }, httpsAgent: { maxSockets: 1000 } },
  });
  return {
    async send({ to, subject, text, html }, jobId, abortSignal): Promise<string> {
      const command = new SendEmailCommand({
        Source: from,
        Destination: { ToAddresses: [to] },
        Message: {
          // A header is one line.
          Subject: utf8(subject.replace(/[\p{Cc}\p{Zl}\p{Zp}]+/gu, " ")),
          Body: { Text: utf8(text), Html: html === undefined ? undefined : utf8(html) },
        },
        ConfigurationSetName: environment.ONCEWARD_EMAIL_CONFIGURATION_SET,
        Tags: [{ Name: JOB_TAG, Value: jobId }],
      });
      const { MessageId } = await ses.send(command, { abortSignal }).catch((error: unknown) => {
        throw classifyFailure(error, sender.address);
      });
      if (!MessageId) throw new Error("SES answered without a message ID.");
      return MessageId;
    },

    async probe(abortSignal): Promise<void> {
      const quota = await ses.send(new GetSendQuotaCommand(), { abortSignal }).catch((error: unknown) => {
        // SES allows this call once a second. To be throttled by it shows that it is up.
        if (!isThrottling(error)) throw error;
      });
      const { Max24HourSend: limit = -1, SentLast24Hours: sent = 0 } = quota ?? {};
      if (limit >= 0 && sent >= limit) throw new Unavailable(`SES's daily quota of ${limit} is used up.`);
    },
  };
}
