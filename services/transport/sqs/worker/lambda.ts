import { checkStartOptions } from "../../../app/start-options.ts";
import type { Disposition } from "../../../jobs/decision.ts";
import { pause } from "../../../runtime/timing.ts";
import { StopSignals } from "../../../worker/protecting/stop-signals.ts";
import { type ConsumerOptions, Runtime } from "../../../worker/runtime.ts";
import { addressesIn } from "../addresses.ts";
import { messageFrom, type SqsMessage, systemFields } from "../handover.ts";

interface SqsRecord {
  readonly messageId: string;
  readonly receiptHandle: string;
  readonly body: string;
  readonly attributes: Partial<
    Record<"SentTimestamp" | "ApproximateReceiveCount" | "MessageGroupId", string>
  >;
  readonly messageAttributes?: Record<string, { stringValue?: string; binaryValue?: string }>;
}

export type LambdaHandler = (
  event: { readonly Records: readonly SqsRecord[] },
  context: { getRemainingTimeInMillis(): number },
) => Promise<{ batchItemFailures: { itemIdentifier: string }[] }>;

interface LambdaOptions extends Omit<ConsumerOptions, "transport"> {
  /**
   * Says that the event source mapping has `ReportBatchItemFailures`, which a function cannot see. If it
   * does not, Lambda deletes the messages that the handler hands back.
   */
  readonly reportBatchItemFailures?: boolean;
}

/** Kept back from the invocation, to record what was cut off and to set backoffs. */
const CLOSING_MS = 2000;

function fromLambda({ messageId, body, attributes, messageAttributes = {} }: SqsRecord): SqsMessage {
  const values = Object.entries(messageAttributes).map(([name, value]) => [
    name,
    value.binaryValue ?? value.stringValue,
  ]);
  return { id: messageId, body, attributes: Object.fromEntries(values), ...systemFields(attributes) };
}

/**
 * Runs a consumer as an SQS Lambda handler. When messages have to wait, it deletes the others and fails
 * the invocation, which is safe under any mapping. With `reportBatchItemFailures` it hands them back.
 */
export function createLambdaHandler(given: LambdaOptions): LambdaHandler {
  checkStartOptions("createLambdaHandler", given);
  const { reportBatchItemFailures, ...options } = given;
  const runtime = new Runtime({ ...options, transport: "sqs" }, new StopSignals().aborted, {
    canStopReceiving: false,
  });
  const { plan } = runtime;
  const queueUrl = addressesIn(options.aws).queueUrl(plan.queue);
  // Loaded only now, since every app imports this module and one on Postgres needs no SDK.
  const endings = import("./lambda-endings.ts").then(({ lambdaEndings }) =>
    lambdaEndings(options.aws, queueUrl, runtime.log),
  );
  let isSetUp = false;

  async function setBackoffs(
    records: readonly SqsRecord[],
    ended: Map<SqsRecord, Disposition>,
  ): Promise<void> {
    const entries = records.flatMap((record) => {
      const disposition = ended.get(record);
      if (disposition?.action !== "release") return [];
      return [{ ReceiptHandle: record.receiptHandle, VisibilityTimeout: disposition.seconds }];
    });
    await (await endings).setBackoffs(entries);
  }

  /** Only if the invocation is going to fail: Lambda deletes all messages of one that succeeds. */
  async function deleteFinished(
    records: readonly SqsRecord[],
    ended: Map<SqsRecord, Disposition>,
  ): Promise<void> {
    const finished = records.filter((record) => ended.get(record)?.action === "delete");
    if (reportBatchItemFailures || finished.length === records.length) return;
    const entries = finished.map(({ receiptHandle }) => ({ ReceiptHandle: receiptHandle }));
    await (await endings).delete(entries);
  }

  return async ({ Records }, context) => {
    if (!isSetUp) await runtime.handlers.setUp();
    isSetUp = true;
    const remainingMs = context.getRemainingTimeInMillis();
    const closingMs = Math.min(CLOSING_MS, remainingMs / 4);
    const workMs = remainingMs - closingMs;
    // A job starts only while its whole timeout fits, because one that is cut off may become unknown.
    const startMs = Math.max(workMs - plan.settings.timeoutSeconds * 1000, workMs / 10);
    const signals = new StopSignals();
    const timers = [setTimeout(() => signals.drain(), startMs), setTimeout(() => signals.abort(), workMs)];
    const ended = new Map<SqsRecord, Disposition>();

    const work = async (): Promise<void> => {
      const refusal = await runtime.sync();
      if (refusal) throw refusal;
      const batch = Records.map((record) => ({
        message: messageFrom(plan, fromLambda(record)),
        isLost: () => false,
        end: (disposition: Disposition) => {
          ended.set(record, disposition);
        },
      }));
      await runtime.processor(signals, { parksFollowers: false }).process(batch, plan.settings.concurrency);
      await Promise.all([setBackoffs(Records, ended), deleteFinished(Records, ended), runtime.sync()]);
      if (!signals.draining.aborted) await runtime.upkeep.pruneIfDue();
    };
    // If the invocation timed out, the finished messages would come back too.
    const returned = new AbortController();
    await Promise.race([work(), pause(workMs + closingMs * 0.75, returned.signal)]).finally(() => {
      returned.abort();
      signals.abort();
      timers.forEach(clearTimeout);
    });
    runtime.emitMetrics();
    const unfinished = Records.filter((record) => ended.get(record)?.action !== "delete");
    if (unfinished.length > 0 && !reportBatchItemFailures) {
      throw new Error(
        `${unfinished.length} of ${Records.length} messages must wait, so the invocation fails to keep them in the queue. If the event source mapping has ReportBatchItemFailures, pass reportBatchItemFailures: true to createLambdaHandler.`,
      );
    }
    return { batchItemFailures: unfinished.map(({ messageId }) => ({ itemIdentifier: messageId })) };
  };
}
