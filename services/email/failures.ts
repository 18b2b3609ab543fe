import type { SESServiceException } from "@aws-sdk/client-ses";
import { NeverRetry, NotPerformed, neverConnected, RetryLater, Unavailable } from "../app/errors.ts";

/** These fail every email until an operator acts, so none of them is a message's own failure. */
const NEEDS_OPERATOR = [
  "AccountSendingPausedException",
  "ConfigurationSetDoesNotExistException",
  "ConfigurationSetSendingPausedException",
  "CredentialsProviderError",
  "MailFromDomainNotVerifiedException",
];
const FORBIDDEN = 403;

export const isThrottling = (error: unknown): boolean =>
  error instanceof Error && ["Throttling", "ThrottlingException"].includes(error.name);

/** In the sandbox SES gives the same error for an unverified recipient, so look at whom it names. */
const namesSender = (message: string, sender: string): boolean =>
  message
    .toLowerCase()
    .split(/[\s,<>]+/)
    .includes(sender.toLowerCase());

/** What a failed SendEmail means for the job. An error that proves nothing is returned as it is: unknown. */
export function classifyFailure(error: unknown, sender: string): unknown {
  if (!(error instanceof Error)) return error;
  const { name, message, $metadata } = error as Partial<SESServiceException> & Error;
  const status = $metadata?.httpStatusCode ?? 0;
  const said = `SES answered ${name}: ${message}`;
  const options = { cause: error };

  if (neverConnected(error)) return new Unavailable("SES cannot be reached.", options);
  if (isThrottling(error)) {
    if (/daily message quota/i.test(message)) return new Unavailable(said, options);
    return new RetryLater(said, { ...options, seconds: 1 + Math.random() * 4 });
  }
  const unverifiedSender = name === "MessageRejected" && namesSender(message, sender);
  if (NEEDS_OPERATOR.includes(name) || status === FORBIDDEN || unverifiedSender) {
    return new Unavailable(said, options);
  }
  if (name === "InvalidParameterValue") return new NeverRetry(said, options);
  return status >= 400 && status < 500 ? new NotPerformed(said, options) : error;
}
