import type { Pool } from "pg";
import type { Logger } from "pino";
import type { ConsumerPlan, Topology, TransportName } from "../app/topology.ts";
import type { Disposition } from "../jobs/decision.ts";
import type { Finding } from "../runtime/findings.ts";
import type { Round } from "../runtime/timing.ts";
import type { Watch } from "../runtime/watch.ts";
import type { Link } from "./links.ts";
import type { Message } from "./message.ts";
import type { AwsOptions } from "./sqs/aws.ts";

/**
 * Carries messages to workers, and says how many are waiting. Postgres decides what runs, so a
 * transport may bring a message twice or late.
 */
export interface Transport {
  /** Throws a DefinitionError if its settings cannot serve these consumers and topics. It makes no call. */
  assertConfigured?(needs: Pick<Topology, "consumers" | "topics">): void;

  /** For a worker. It takes nothing until its `fill` is called. */
  receiver(plan: ConsumerPlan, worker: Taker): Receiver;

  /** For the supervisor: all that it takes to bring published events and due messages to the workers. */
  duties(context: DutyContext): DutyGroup[];

  /** For on-call and the metrics. Reading it changes nothing. */
  depth(plan: ConsumerPlan): Promise<QueueDepth>;
  /** How many of the consumer's dead letters the transport has yet to store in Postgres. */
  uncollected(plan: ConsumerPlan): Promise<number>;
  /** For `onceward doctor`: what in the transport's settings would break a guarantee. */
  check(topology: Topology): Promise<Finding[]>;
  /** For `onceward verify`: sends a ping along each path, with no handler run, and says how each link did. */
  verify(stage: Stage, timeoutSeconds: number, watch?: Watch): Promise<Link[]>;

  close(): void;
}

export interface TransportOptions {
  /** By default ONCEWARD_TRANSPORT, or else "sqs". */
  readonly transport?: TransportName;
  readonly aws?: AwsOptions;
}

export interface Stage {
  readonly topology: Topology;
  readonly pool: Pool;
}

// ── A worker ──

/** The worker, as its receiver sees it. */
export interface Taker {
  readonly log: Logger;
  /** How many more messages it can take now. */
  room(): number;
  /** What its `concurrency` alone would leave of its room. */
  freeSlots(): number;
  /** False while anything but its `concurrency` limits its room: a pause, an outage, a stop or a crowded CPU. */
  isUnhindered(): boolean;
  /** A group's messages are in order. */
  take(batch: InFlight[]): void;
}

/** A message that a worker has in hand, and the way to finish it or put it back. */
export interface InFlight {
  readonly message: Message;
  /** True once the transport may have given the message to another worker. */
  isLost(): boolean;
  /** Called once for each message. */
  end(disposition: Disposition): void;
}

/** Takes one consumer's messages for one worker, and keeps them from other workers until they end. */
export interface Receiver {
  /** Call it whenever there may be more room. */
  fill(): void;
  /** Nothing seems to be waiting. */
  readonly keepsUp: boolean;
  status(): ReceiverStatus;
  /** Takes no more. Resolves once all that was on its way has been handed to the worker. */
  stop(): Promise<void>;
  /** Resolves once every `end` so far has taken effect, or has been given up. */
  flush(): Promise<void>;
  /** Lets go of the messages that have not ended, which then come back. */
  close(): void;
}

interface ReceiverStatus {
  /** The transport has answered at least once. */
  readonly hasReached: boolean;
  /** Only a restart will help. */
  readonly isStuck: boolean;
  /** Set while it cannot take messages. */
  readonly failure?: string;
}

// ── The supervisor ──

export interface DutyContext extends Stage {
  readonly log: Logger;
  readonly stopping: AbortSignal;
}

/** Rounds that the supervisor repeats, each on its own, until it stops. */
export interface DutyGroup {
  /** By the name that the log gives each. */
  readonly rounds: Record<string, Round>;
  /** One supervisor's rounds serve them all, so a standby runs its own seldom. */
  readonly isShared?: boolean;
  /** Set while work fails that the rounds have started and do not wait for. */
  failure?(): string | undefined;
  /** Called as soon as this group's rounds have ended. */
  close?(): Promise<void>;
}

// ── On-call ──

export interface QueueDepth {
  readonly backlog: number;
  readonly inFlight: number;
}
