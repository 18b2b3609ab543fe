import { describe, test } from "vitest";
import { createLambdaHandler } from "../../services/index.ts";
import { bodyOf } from "../support/harness.ts";
import { never } from "../support/proxies.ts";
import { start, stepped, write } from "./fixture.ts";
import { lambdaContext, lambdaRecord } from "./lambda-poller.ts";

const record = (id) =>
  lambdaRecord({
    MessageId: id,
    ReceiptHandle: `receipt-${id}`,
    Body: bodyOf(stepped, { id, group: id[0] }),
    Attributes: { ApproximateReceiveCount: "1", SentTimestamp: String(Date.now()), MessageGroupId: id[0] },
  });

async function invoke(t, consumer, ids, ms = 60_000) {
  const system = await start(t, { ordered: true, ...consumer });
  const sqs = await system.awsProxy();
  const handler = createLambdaHandler({ ...system.options, consumer: "orders", aws: sqs.aws });
  const context = lambdaContext(ms);
  const { batchItemFailures } = await handler({ Records: ids.map(record) }, context);
  return { system, sqs, context, failed: batchItemFailures.map(({ itemIdentifier }) => itemIdentifier) };
}

describe.concurrent("the Lambda handler", () => {
  test("hands back a failed message and its group's followers, and sets their backoff", async (t) => {
    const handle = (data, context) => (data.id === "F-22" ? Promise.reject("no") : write(data, context));
    const { system, sqs, failed } = await invoke(t, { handle, retryWaitSeconds: [100] }, [
      "F-21",
      "G-1",
      "F-22",
      "F-23",
      "G-2",
    ]);
    t.expect([failed, (await system.effects()).sort()]).toEqual([
      ["F-22", "F-23"],
      ["F-21", "G-1", "G-2"],
    ]);
    const [{ action, input }, ...others] = sqs.calls;
    t.expect([action, input.Entries.map(({ ReceiptHandle }) => ReceiptHandle), others]).toEqual([
      "ChangeMessageVisibilityBatch",
      ["receipt-F-22", "receipt-F-23"],
      [],
    ]);
    t.expect(Math.abs(input.Entries[0].VisibilityTimeout - 100)).toBeLessThanOrEqual(22);
  });

  test("starts no job whose timeout no longer fits", async (t) => {
    const handle = (data, context) => context.query("select pg_sleep(4)").then(() => write(data, context));
    const { system, failed } = await invoke(t, { handle, timeoutSeconds: 20 }, ["F-1", "F-2"], 25_000);
    t.expect([failed, await system.effects(), await system.job("orders", "F-2")]).toEqual([
      ["F-2"],
      ["F-1"],
      undefined,
    ]);
  });

  test("parks a call that would outlast the invocation as unknown, and spends no attempt on it", async (t) => {
    const { system, failed } = await invoke(t, { perform: never }, ["F-1"], 8000);
    t.expect([failed, await system.rows("select message_id from onceward.parked")]).toEqual([
      [],
      [{ message_id: "F-1" }],
    ]);
    t.expect(await system.jobIs("orders", "F-1", "unknown")).toMatchObject({ attempts: 0 });
  });
});
