import { STOP_FLUSH_SECONDS } from "../app/settings.ts";
import { connectAws } from "../aws/aws.ts";
import { type ReceivedMessage, receive } from "../aws/receive.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import type { Health, Service } from "../runtime/service.ts";
import { every, pause } from "../runtime/timing.ts";
import { Poller } from "./poller.ts";
import { type Held, Processor } from "./processor.ts";
import { Protector, type TaskProtection } from "./protection.ts";
import { Receipts } from "./receipts.ts";
import { type ConsumerOptions, Runtime } from "./runtime.ts";
import { Shift } from "./shift.ts";

export interface WorkerOptions extends ConsumerOptions {
  readonly protection?: TaskProtection;
}

const SYNC_MS = 1000;
const METRICS_MS = 20_000;

/** Runs the consumer's `setup`, then polls its queue until `stop()`. It starts even if SQS or Postgres is down. */
export async function startWorker(options: WorkerOptions): Promise<Service> {
  const shift = new Shift();
  const runtime = new Runtime(options, shift.aborted, { canStopReceiving: true });
  const { plan, log, breaker } = runtime;
  const { settings } = plan;
  const aws = connectAws(options.aws);
  const queueUrl = aws.queueUrl(plan.queue);
  await runtime.setUp();

  const processor = new Processor(runtime, shift, { parksFollowers: true });
  const receipts = new Receipts(aws, queueUrl, plan, log);
  const protector = new Protector(options.protection, settings);
  const batches = new Set<Promise<void>>();
  let heldCount = 0;

  function hold(message: ReceivedMessage): Held {
    const receipt = receipts.hold(message);
    heldCount += 1;
    return {
      message,
      isLost: () => performance.now() > receipt.hiddenUntil,
      end(disposition) {
        heldCount -= 1;
        receipts.end(receipt, disposition);
        poller.fill();
      },
    };
  }

  const poller = new Poller({
    settings,
    log,
    room: () => (runtime.acceptsWork && !protector.isStandingDown ? breaker.allowance - heldCount : 0),
    receive: (count) =>
      receive(aws, queueUrl, {
        count,
        waitSeconds: settings.pollSeconds,
        visibilitySeconds: settings.visibilitySeconds,
      }),
    onMessages(messages) {
      const batch = processor.process(messages.map(hold)).finally(() => batches.delete(batch));
      batches.add(batch);
    },
  });
  runtime.onChange = () => poller.fill();

  const protectionOutage = new OutageLog(log, "task protection");
  const protect = (): Promise<void> =>
    protector.update(heldCount > 0).catch((error) => protectionOutage.failed(error));
  await runtime.sync();
  const chores = [
    every(SYNC_MS, shift.draining, () => runtime.sync()),
    every(SYNC_MS, shift.draining, protect),
    every(METRICS_MS, shift.draining, () => runtime.emitMetrics()),
  ];

  async function stop(): Promise<void> {
    shift.drain();
    const patience = setTimeout(() => shift.abort(), settings.drainSeconds * 1000);
    const polled = poller.stop();
    const finished = (async () => {
      await polled;
      await Promise.all(batches);
      await Promise.all([receipts.flush(), ...chores]);
      await Promise.all([runtime.sync(), protect()]);
    })();
    // A dependency that hangs must not hold the process past ECS's stopTimeout.
    const timeUp = new AbortController();
    const limitSeconds = Math.max(settings.drainSeconds, settings.pollSeconds + 5) + STOP_FLUSH_SECONDS - 2;
    await Promise.race([finished, pause(limitSeconds * 1000, timeUp.signal)]);
    timeUp.abort();
    clearTimeout(patience);
    shift.abort();
    receipts.stopHeartbeats();
    runtime.emitMetrics();
    aws.close();
  }

  function health(): Health {
    const reason =
      (shift.draining.aborted ? "it is stopping" : undefined) ??
      breaker.reason ??
      poller.outage.reason ??
      (runtime.paused ? "an operator has paused the consumer" : undefined);
    return { live: !poller.isStuck, ready: reason === undefined, reason };
  }

  let stopping: Promise<void> | undefined;
  return { stop: () => (stopping ??= stop()), health };
}
