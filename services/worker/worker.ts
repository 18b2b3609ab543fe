import { STOP_FLUSH_SECONDS } from "../app/settings.ts";
import { checkStartOptions } from "../app/start-options.ts";
import { consumerNamed } from "../app/topology.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import type { Health, Service } from "../runtime/service.ts";
import { ALONE, type Ready } from "../runtime/start-line.ts";
import { every, pause } from "../runtime/timing.ts";
import { planProcess } from "../transport/choice.ts";
import { connectTransport } from "../transport/connect.ts";
import type { InFlight } from "../transport/transport.ts";
import { StopSignals } from "./protecting/stop-signals.ts";
import { Protector, type TaskProtection } from "./protecting/task-protection.ts";
import { type ConsumerOptions, Runtime } from "./runtime.ts";

export interface WorkerOptions extends ConsumerOptions {
  readonly protection?: TaskProtection;
}

const SYNC_MS = 1000;
const METRICS_MS = 20_000;

/**
 * Runs the consumer's `setup`, then takes its messages until `stop()`. It starts even if the transport or Postgres
 * is down, but rejects if the database is one on which work would be lost.
 */
export async function startWorker(options: WorkerOptions): Promise<Service> {
  checkStartOptions("startWorker", options);
  return startWorkerWhen(ALONE, options);
}

export async function startWorkerWhen(ready: Ready, options: WorkerOptions): Promise<Service> {
  const topology = planProcess(options);
  const transport = await connectTransport({ topology, pool: options.pool }, options);
  transport.assertConfigured?.({ consumers: [consumerNamed(topology, options.consumer)], topics: [] });
  const signals = new StopSignals();
  const runtime = new Runtime(options, signals.aborted, { canStopReceiving: true });
  const { plan, log, intake } = runtime;
  const { breaker } = intake;
  const { settings } = plan;
  const protector = new Protector(options.protection, settings);
  const batches = new Set<Promise<void>>();
  let inFlight = 0;

  const receiver = transport.receiver(plan, {
    log,
    room: () => (protector.isStandingDown ? 0 : intake.allowance - inFlight),
    freeSlots: () => Math.max(0, settings.concurrency - inFlight),
    isUnhindered: () =>
      intake.allowance === settings.concurrency && !protector.isStandingDown && !signals.draining.aborted,
    take(messages) {
      const batch = processor.process(messages.map(inSlot)).finally(() => batches.delete(batch));
      batches.add(batch);
    },
  });
  try {
    await runtime.handlers.setUp();
    await ready();
    const refusal = await runtime.sync();
    if (refusal) throw refusal;
  } catch (error) {
    signals.abort();
    receiver.close();
    transport.close();
    throw error;
  }

  function hold(): () => void {
    inFlight += 1;
    return () => {
      inFlight -= 1;
      receiver.fill();
    };
  }

  /** The same message, with one of the worker's slots taken until it ends. */
  function inSlot(taken: InFlight): InFlight {
    const giveBack = hold();
    return {
      message: taken.message,
      isLost: () => taken.isLost(),
      end(disposition) {
        taken.end(disposition);
        giveBack();
      },
    };
  }

  const slots = { hold, keepsUp: () => receiver.keepsUp };
  const processor = runtime.processor(signals, { parksFollowers: true, slots });
  intake.onChange = () => receiver.fill();

  const protectionOutage = new OutageLog(log, "task protection");
  const protect = (): Promise<void> =>
    protector.update(inFlight > 0).catch((error) => protectionOutage.failed(error));
  receiver.fill();
  const chores = [
    every(SYNC_MS, signals.draining, () => runtime.sync()),
    every(SYNC_MS, signals.draining, protect),
    every(SYNC_MS, signals.draining, () => runtime.upkeep.pruneIfDue()),
    every(METRICS_MS, signals.draining, () => runtime.emitMetrics()),
  ];

  async function stop(): Promise<void> {
    signals.drain();
    const patience = setTimeout(() => signals.abort(), settings.drainSeconds * 1000);
    const received = receiver.stop();
    const finished = (async () => {
      await received;
      await Promise.all(batches);
      await Promise.all([receiver.flush(), ...chores]);
      await Promise.all([runtime.sync(), protect()]);
    })();
    // A dependency that hangs must not hold the process past ECS's stopTimeout.
    const timeUp = new AbortController();
    const limitSeconds = Math.max(settings.drainSeconds, settings.pollSeconds + 5) + STOP_FLUSH_SECONDS - 2;
    await Promise.race([finished, pause(limitSeconds * 1000, timeUp.signal)]);
    timeUp.abort();
    clearTimeout(patience);
    signals.abort();
    receiver.close();
    runtime.emitMetrics();
    transport.close();
  }

  let reached = false;
  function health(): Health {
    const { hasReached, isStuck, failure } = receiver.status();
    const reason =
      (signals.draining.aborted ? "it is stopping" : undefined) ??
      breaker.reason ??
      failure ??
      (intake.paused ? "an operator has paused the consumer" : undefined);
    // A paused worker takes nothing, and a fix must be deployable during a pause.
    reached ||= hasReached || intake.paused === true;
    return { live: !isStuck, ready: reason === undefined, reason, reached };
  }

  let stopping: Promise<void> | undefined;
  return { stop: () => (stopping ??= stop()), health };
}
