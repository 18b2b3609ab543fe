import { findSentEmail, findSuppression } from "../../db/email.ts";
import { type ConsumerDefinition, defineConsumer, type JobContext } from "../app/consumer.ts";
import { NeverRetry, NotPerformed, RetryLater, Unavailable } from "../app/errors.ts";
import type { EventData, EventDefinition } from "../app/event.ts";
import { parseAddress } from "./address.ts";
import type { Email, Mailer } from "./ses.ts";

export type { Email };

export type EmailResult =
  | { readonly state: "sent"; readonly messageId: string }
  /** Nothing was sent: the address has bounced for good, or complained. */
  | { readonly state: "suppressed"; readonly reason: "bounce" | "complaint" };

type Supplied = "setup" | "probe" | "perform" | "reconcile" | "handle" | "handleBatch" | "sendsEmail";

export interface EmailConsumerDefinition<Event extends EventDefinition>
  extends Omit<
    ConsumerDefinition<Event, unknown, EmailResult, never, Record<string, never>>,
    Supplied | "secrets" | "drizzle"
  > {
  /** Builds the email from the event. It must have no effects, since it runs again for each attempt. */
  compose(data: EventData<Event>, context: JobContext<Event>): Email | PromiseLike<Email>;
}

/** Below the 14 a second with which SES usually starts an account that has left the sandbox. */
const DEFAULT_RATE_LIMIT = 10;

/** Nothing has been sent yet, so an error from `compose` must not make the outcome unknown. */
async function composed(compose: () => Email | PromiseLike<Email>): Promise<Email> {
  try {
    const email = await compose();
    const parsed = parseAddress(email.to);
    if ("problem" in parsed) throw new NeverRetry(`The recipient ${parsed.problem}.`);
    return { ...email, to: parsed.address };
  } catch (cause) {
    if ([NeverRetry, RetryLater, Unavailable].some((kind) => cause instanceof kind)) throw cause;
    throw new NotPerformed("The email could not be composed.", { cause });
  }
}

function databaseDown(cause: unknown): never {
  throw new Unavailable("The database cannot be read.", { cause });
}

/** A consumer that sends one email a key through SES. The app must also list `emailEventsConsumer`. */
export function defineEmailConsumer<Event extends EventDefinition>({
  compose,
  ...definition
}: EmailConsumerDefinition<Event>): ConsumerDefinition {
  return defineConsumer<Event, Mailer, EmailResult>({
    rateLimitPerSecond: DEFAULT_RATE_LIMIT,
    whenUnknown: "retry",
    ...definition,
    sendsEmail: true,
    setup: async ({ environment }) => (await import("./ses.ts")).connectSes(environment),
    probe: ({ client, signal }) => client.probe(signal),

    async perform(data, { client, db, signal, event, key, jobId, attempt }): Promise<EmailResult> {
      const email = await composed(() => compose(data, { event, key, jobId, attempt }));
      const reason = await findSuppression(db, email.to).catch(databaseDown);
      if (reason) return { state: "suppressed", reason };
      return { state: "sent", messageId: await client.send(email, jobId, signal) };
    },

    // SES cannot be asked. Its event proves a send, and the lack of one proves nothing.
    async reconcile(_data, { db, jobId }) {
      const messageId = await findSentEmail(db, jobId).catch(databaseDown);
      return messageId
        ? { outcome: "happened", result: { state: "sent", messageId } }
        : { outcome: "cannot_tell" };
    },
  });
}
