import type { ConsumerPlan } from "../../../app/topology.ts";
import type { InFlight, Receiver, Taker } from "../../transport.ts";
import type { Aws } from "../aws.ts";
import { type ReceivedMessage, receive } from "../calls/receive.ts";
import { messageFrom } from "../handover.ts";
import { Poller } from "./poller.ts";
import { ReadAhead } from "./read-ahead.ts";
import { Receipts } from "./receipts.ts";

export function sqsReceiver(aws: Aws, plan: ConsumerPlan, worker: Taker): Receiver {
  const { settings, queue } = plan;
  const queueUrl = aws.queueUrl(queue);
  const receipts = new Receipts(aws, queueUrl, plan, worker.log);
  // A group's messages must reach the worker together.
  const ahead = new ReadAhead(worker, queue.fifo ? 0 : settings.concurrency);

  function inFlight(message: ReceivedMessage): InFlight {
    const receipt = receipts.keepHidden(message);
    return {
      message: messageFrom(plan, message),
      isLost: () => performance.now() > receipt.hiddenUntil,
      end(disposition) {
        if (disposition.action === "delete") ahead.noteFinished();
        receipts.end(receipt, disposition);
      },
    };
  }

  const poller: Poller = new Poller({
    settings,
    isFifo: queue.fifo,
    log: worker.log,
    room: () => ahead.room(),
    receive: (count) =>
      receive(aws, queueUrl, {
        count,
        // The first answer makes a new task healthy, so it is not kept waiting.
        waitSeconds: poller.hasReceived ? settings.pollSeconds : 1,
        visibilitySeconds: settings.visibilitySeconds,
      }),
    onMessages: (messages) => ahead.add(messages.map(inFlight)),
  });

  return {
    fill() {
      ahead.handOn();
      poller.fill();
    },
    get keepsUp() {
      return poller.keepsUp;
    },
    status: () => ({
      hasReached: poller.hasReceived,
      isStuck: poller.isStuck,
      failure: poller.outage.reason,
    }),
    stop() {
      ahead.releaseAll();
      return poller.stop();
    },
    flush: () => receipts.flush(),
    close: () => receipts.stopHeartbeats(),
  };
}
