import type { Logger } from "pino";
import type { ConsumerPlan } from "../app/topology.ts";
import type { Aws } from "../aws/aws.ts";
import { changeVisibility, deleteMessages, type EntryFailure } from "../aws/batch-call.ts";
import { BATCH_LIMIT, type ReceivedMessage } from "../aws/receive.ts";
import { batched } from "../runtime/batched.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import { backoff, pause } from "../runtime/timing.ts";
import type { Disposition } from "./delivery.ts";

export interface Receipt {
  readonly handle: string;
  /** When SQS will show the message again, by `performance.now()`. */
  hiddenUntil: number;
  heartbeat?: Promise<void>;
}

/** Waiting fills delete batches. In a FIFO queue it would hold up the rest of the group. */
const DELETE_LINGER_MS = 50;
/** A message whose delete is given up comes back as a duplicate, which is harmless. */
const TRIES = 4;

/** Keeps held messages hidden, and makes the last call on each receipt. */
export class Receipts {
  readonly #held = new Set<Receipt>();
  readonly #ending = new Set<Promise<void>>();
  readonly #visibilitySeconds: number;
  readonly #outage: OutageLog;
  readonly #timer: NodeJS.Timeout;
  readonly #delete: (entry: { ReceiptHandle: string }) => Promise<EntryFailure | undefined>;
  readonly #hide: (entry: {
    ReceiptHandle: string;
    VisibilityTimeout: number;
  }) => Promise<EntryFailure | undefined>;

  constructor(aws: Aws, queueUrl: string, plan: ConsumerPlan, log: Logger) {
    this.#visibilitySeconds = plan.settings.visibilitySeconds;
    this.#outage = new OutageLog(log, "updating messages in SQS");
    const lingerMs = plan.queue.fifo ? 0 : DELETE_LINGER_MS;
    this.#delete = batched((entries) => deleteMessages(aws, queueUrl, entries), {
      size: BATCH_LIMIT,
      lingerMs,
    });
    this.#hide = batched((entries) => changeVisibility(aws, queueUrl, entries), {
      size: BATCH_LIMIT,
      lingerMs: 0,
    });
    this.#timer = setInterval(() => this.#beat(), this.#visibilityMs / 6);
  }

  get #visibilityMs(): number {
    return this.#visibilitySeconds * 1000;
  }

  hold({ receiptHandle }: ReceivedMessage): Receipt {
    const receipt = { handle: receiptHandle, hiddenUntil: performance.now() + this.#visibilityMs };
    this.#held.add(receipt);
    return receipt;
  }

  end(receipt: Receipt, disposition: Disposition): void {
    this.#held.delete(receipt);
    const ending = this.#lastCall(receipt, disposition).finally(() => this.#ending.delete(ending));
    this.#ending.add(ending);
  }

  async flush(): Promise<void> {
    await Promise.all(this.#ending);
  }

  stopHeartbeats(): void {
    clearInterval(this.#timer);
  }

  /** It starts with two thirds of the time left, so that several heartbeats may fail. */
  #beat(): void {
    const now = performance.now();
    for (const receipt of this.#held) {
      if (receipt.heartbeat || receipt.hiddenUntil - now > (this.#visibilityMs * 2) / 3) continue;
      const entry = { ReceiptHandle: receipt.handle, VisibilityTimeout: this.#visibilitySeconds };
      receipt.heartbeat = this.#hide(entry).then((failure) => {
        receipt.heartbeat = undefined;
        this.#note(failure);
        if (failure?.permanent) {
          receipt.hiddenUntil = 0;
          this.#held.delete(receipt);
        } else if (!failure) {
          receipt.hiddenUntil = now + this.#visibilityMs;
        }
      });
    }
  }

  async #lastCall(receipt: Receipt, disposition: Disposition): Promise<void> {
    // A heartbeat that landed after a backoff would replace it.
    await receipt.heartbeat;
    const ReceiptHandle = receipt.handle;
    for (let tries = 1; tries <= TRIES; tries += 1) {
      const failure = await (disposition.action === "delete"
        ? this.#delete({ ReceiptHandle })
        : this.#hide({ ReceiptHandle, VisibilityTimeout: disposition.seconds }));
      this.#note(failure);
      if (!failure || failure.permanent) return;
      await pause(backoff(tries, 100, 1000));
    }
  }

  #note(failure: EntryFailure | undefined): void {
    if (failure) this.#outage.failed(failure.reason);
    else this.#outage.succeeded();
  }
}
