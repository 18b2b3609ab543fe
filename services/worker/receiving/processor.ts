import pLimit from "p-limit";
import type { Pool } from "pg";
import { inTransaction } from "../../../db/connection.ts";
import { type Envelope, isWakeBody, readEnvelope } from "../../app/envelope.ts";
import { bodyIdOf } from "../../app/identity.ts";
import { isPing } from "../../app/ping.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import { joinGroups } from "../../deliveries/groups.ts";
import { endedJobOf, underKey } from "../../deliveries/keys.ts";
import { callNextInLines, type ParkedCopy, parkUnread, readParked } from "../../deliveries/parked.ts";
import { unreadIdOf } from "../../deliveries/unread-id.ts";
import { followReference } from "../../events/large-events.ts";
import { cancelledJobOf } from "../../jobs/cancel.ts";
import { DELETE, type Disposition, release } from "../../jobs/decision.ts";
import type { Delivery } from "../../jobs/inputs.ts";
import { hasWork, messageOfParked } from "../../jobs/inputs.ts";
import { type Isolate, readMarked } from "../../jobs/marked-reading.ts";
import { batched } from "../../runtime/batched.ts";
import { isS3TestEvent, s3BodiesOf } from "../../runtime/s3-notifications.ts";
import type { Message } from "../../transport/message.ts";
import type { InFlight } from "../../transport/transport.ts";
import type { WorkerMetrics } from "../metrics.ts";
import type { Intake } from "../protecting/intake.ts";
import { isolationGate } from "../protecting/isolation-gate.ts";
import type { StopSignals } from "../protecting/stop-signals.ts";
import type { Ending, JobRunner, Occasion } from "../running/job-runner.ts";
import { bodyBudget } from "./body-budget.ts";
import { readDelivery } from "./delivery.ts";
import { type ErasureCheck, erasureCheck } from "./erasure-check.ts";
import { answerPing } from "./pings.ts";

/** What the driver knows of its slots, for a tenant's jobs that run with no message of their own. */
export interface Slots {
  /** Keeps a slot taken. Call the result once, to give it back. */
  hold(): () => void;
  /** False if messages seem to be waiting in the queue. */
  keepsUp(): boolean;
}

interface ProcessorOptions {
  readonly plan: ConsumerPlan;
  readonly pool: Pool;
  readonly jobs: JobRunner;
  readonly intake: Intake;
  readonly metrics: WorkerMetrics;
  readonly stop: StopSignals;
  /** If not, the rest of a group is released along with a message that is. */
  readonly parksFollowers: boolean;
  readonly canPark: boolean;
  /** The `source` of the events that this app publishes. */
  readonly ownSource: string;
  readonly slots: Slots;
}

/** For a reference, `delivery` says only which event it is and in which group. */
interface Reading {
  readonly envelope: Envelope;
  readonly delivery: Delivery;
  /** The transport's message that brought it, which may be a wake message. */
  readonly received?: Message;
}

/** After this long on one group's parked messages, the supervisor's wake message takes over. */
const CATCH_UP_MS = 10_000;
/** While other messages wait, a slot stays with one tenant's line for this long. */
const SERVE_LINE_MS = 100;

/** Processes messages. It knows nothing of polling, so a worker, Lambda and the test kit all drive it. */
export class Processor {
  readonly #options: ProcessorOptions;
  readonly #readParked: (id: string) => Promise<ParkedCopy | undefined>;
  readonly #takeFromLine: (tenant: string) => Promise<ParkedCopy | undefined>;
  readonly #isErased: ErasureCheck;

  constructor(options: ProcessorOptions) {
    this.#options = options;
    this.#isErased = erasureCheck(options.pool, options.plan);
    this.#readParked = batched((ids) => readParked(options.pool, options.plan.name, ids), {
      size: 20,
      lingerMs: 0,
    });
    const { name, perTenant } = options.plan;
    this.#takeFromLine = batched(
      (tenants) => callNextInLines(options.pool, name, perTenant?.concurrency ?? 0, tenants),
      {
        size: 20,
        lingerMs: 0,
      },
    );
  }

  /** Each message ends as soon as it can, whatever the others do. Never rejects. */
  async process(batch: InFlight[], groupsAtOnce: number = Number.POSITIVE_INFINITY): Promise<void> {
    const groups = this.#options.plan.definition.ordered
      ? [...Map.groupBy(batch, ({ message }) => message.groupId).values()]
      : batch.map((one) => [one]);
    const processGroup = (group: InFlight[]): Promise<void> => this.#processInOrder(group);
    this.#options.metrics.batchesInHand += 1;
    await (groups.length > groupsAtOnce
      ? pLimit(groupsAtOnce).map(groups, processGroup)
      : Promise.all(groups.map(processGroup)));
    this.#options.metrics.batchesInHand -= 1;
  }

  async #processInOrder(group: InFlight[]): Promise<void> {
    const { plan, metrics, intake, parksFollowers } = this.#options;
    for (const { message } of group) metrics.received(message);
    const readings = await this.#readAll(group);
    let released: Disposition | undefined;
    let occasion: Occasion | undefined;
    const processOne = async (one: InFlight, at: number): Promise<void> => {
      if (!readings)
        released ??= release(one.message.handover.outageWaitSeconds ?? intake.passingWait(one.message));
      if (one.isLost()) released ??= release(0);
      const ending = released
        ? { disposition: released }
        : await this.#runAndCatchUp(readings?.[at], occasion);
      const { disposition, line } = ending;
      if (ending.isParked && parksFollowers) occasion = "behind_parked";
      if (disposition.action === "delete") metrics.count("deleted");
      else if (!parksFollowers) released = disposition;
      if (disposition.action === "delete" && isWakeBody(one.message.body)) metrics.count("woken");
      intake.breaker.messageEnded();
      if (line === undefined) return one.end(disposition);
      // Held before the message ends, or a new message could take the slot.
      const giveBack = this.#options.slots.hold();
      one.end(disposition);
      await this.#serveLine(line).finally(giveBack);
    };
    // Followers that waited here for a tenant that hangs would fill the worker, so the machine parks them.
    const parksAtOnce = plan.perTenant && parksFollowers;
    const together: Promise<void>[] = [];
    for (const [at, one] of group.entries()) {
      // Those behind a parked one share the transaction that parks them.
      if (parksAtOnce || occasion) together.push(processOne(one, at));
      else await processOne(one, at);
    }
    await Promise.all(together);
  }

  /** Goes on with the tenant's next jobs: a wake message for each would leave it far below its limits. */
  async #serveLine(tenant: string): Promise<void> {
    const { stop, intake, slots } = this.#options;
    const until = performance.now() + SERVE_LINE_MS;
    try {
      while (intake.acceptsWork && !stop.draining.aborted && (performance.now() < until || slots.keepsUp())) {
        const parked = await this.#takeFromLine(tenant);
        if (!parked || !(await this.#runAndCatchUp(await this.#readingOfParked(parked))).line) return;
      }
    } catch (error) {
      intake.ownStatementFailed(error);
    }
  }

  /** Undefined if the database failed, or may not be written to yet. A message that asks for nothing reads as undefined. */
  async #readAll(group: InFlight[]): Promise<(Reading | undefined)[] | undefined> {
    const { plan, pool, intake, ownSource } = this.#options;
    if (!intake.hasCheckedDatabase) return undefined;
    try {
      const readings = await Promise.all(group.map(({ message }) => this.#read(message)));
      const joining = readings.flatMap((reading) =>
        reading?.delivery.groupId && !reading.delivery.parked ? reading : [],
      );
      // Before any of them runs: if the first kills the process, the others still hold their places.
      // The store gives one to a single message that comes back, or that `publish` gave none.
      const [first] = joining;
      const handover = first?.delivery.message.handover;
      const cannotWait = handover && (!handover.hasComeBack || handover.isSuspect);
      if (joining.length > 1 || (cannotWait && first?.envelope.source !== ownSource))
        await joinGroups(
          pool,
          plan.name,
          joining.map(({ delivery }) => delivery),
        );
      return readings;
    } catch (error) {
      intake.ownStatementFailed(error);
      return undefined;
    }
  }

  async #read(message: Message): Promise<Reading | undefined> {
    const envelope = readEnvelope(message.body);
    if (isS3TestEvent(this.#options.plan.definition, envelope)) return undefined;
    if (envelope.kind === "wake") return this.#readWoken(envelope.parkedId, message);
    return this.#readingOf(envelope, { message, received: message });
  }

  async #readWoken(id: string, wake?: Message): Promise<Reading | undefined> {
    const parked = await this.#readParked(id);
    if (parked?.waitsFor === "tenant") this.#options.metrics.tookFromLine(parked.enqueuedAt);
    return parked && this.#readingOfParked(parked, wake);
  }

  #readingOfParked(parked: ParkedCopy, wake?: Message): Promise<Reading> {
    const message = messageOfParked(parked, wake?.handover);
    return this.#readingOf(readEnvelope(parked.body), { message, parked, received: wake });
  }

  async #readingOf(
    envelope: Envelope,
    { message, parked, received }: Pick<Delivery, "message" | "parked"> & Pick<Reading, "received">,
  ): Promise<Reading> {
    const { plan, pool, ownSource } = this.#options;
    const read = async (readable: Envelope): Promise<Reading> => ({
      envelope: readable,
      delivery: await readDelivery(plan.definition, readable, { message, parked }, ownSource),
      received,
    });
    if (!received?.handover.isSuspect) return this.#underEndedJob(await read(envelope));
    const jobId = parked?.jobId ?? unreadIdOf(plan.name, message);
    const isolate: Isolate = (isAlone, work) => isolationGate.run(isAlone, work);
    const marked = { pool, isolate, consumer: plan.name, messageId: received.id, jobId };
    return this.#underEndedJob(await readMarked(marked, envelope, read));
  }

  /** A deploy can make a finished or cancelled job's message unusable. As a job of its own, that would hold up its group. */
  async #underEndedJob(reading: Reading): Promise<Reading> {
    const { plan, pool, ownSource } = this.#options;
    const { envelope, delivery } = reading;
    if (delivery.content.kind === "work" || envelope.kind !== "event" || isPing(envelope)) return reading;
    const jobId = await inTransaction(pool, async (db) => {
      // In this order, so that a job which is just ending is found by one of the two.
      const cancelled =
        envelope.source === ownSource ? await cancelledJobOf(db, plan.name, delivery.eventId) : undefined;
      return cancelled ?? endedJobOf(db, plan.name, delivery, envelope, ownSource);
    });
    return jobId ? { ...reading, delivery: { ...delivery, jobId, unreadId: delivery.jobId } } : reading;
  }

  /** Goes straight on to the group's parked messages: a wake message for each would never catch up. */
  async #runAndCatchUp(reading: Reading | undefined, occasion?: Occasion): Promise<Ending> {
    if (!reading) return { disposition: DELETE };
    const { stop, intake } = this.#options;
    const ending = await this.#run(reading, occasion);
    let { follower } = ending;
    const until = performance.now() + CATCH_UP_MS;
    while (follower && performance.now() < until && !stop.draining.aborted) {
      // The row is due, so the supervisor wakes it if anything here falls short.
      const next = await this.#readWoken(follower).catch((error) => {
        intake.ownStatementFailed(error);
        return undefined;
      });
      follower = next ? (await this.#run(next, "turn_came")).follower : undefined;
    }
    return ending;
  }

  /** Never rejects. */
  async #run({ envelope, delivery, received }: Reading, occasion?: Occasion): Promise<Ending> {
    const { plan, pool, intake } = this.#options;
    try {
      if (isPing(envelope)) return { disposition: await answerPing(pool, plan, delivery) };
      const records = s3BodiesOf(plan.definition, envelope);
      if (records.length > 1) return await this.#runRecords({ envelope, delivery }, records);
      if (envelope.kind !== "reference") return await this.#runJob({ envelope, delivery }, occasion);
      return await bodyBudget.run(envelope.bytes, plan.settings.memoryMiB, () =>
        this.#runLarge({ envelope, delivery, received }),
      );
    } catch (error) {
      intake.ownStatementFailed(error);
      return { disposition: release(intake.passingWait(delivery.message)) };
    }
  }

  async #runJob({ envelope, delivery }: Reading, occasion?: Occasion): Promise<Ending> {
    const check = this.#isErased(envelope, delivery);
    if (check && (await check)) return { disposition: DELETE };
    const { jobs, plan } = this.#options;
    const ending = await jobs.run(delivery, occasion);
    if (ending.storedKey === undefined || !hasWork(delivery)) return ending;
    return this.#runJob({ envelope, delivery: underKey(plan.name, delivery, ending.storedKey) });
  }

  /** An S3 notification may be deleted only once each of its records is finished or parked. */
  async #runRecords(whole: Reading, bodies: string[]): Promise<Ending> {
    const { plan, pool, canPark } = this.#options;
    const { message, parked } = whole.delivery;
    const records = await Promise.all(
      bodies.map((body, at) =>
        this.#readingOf(readEnvelope(body), { message: { ...message, id: `${message.id}/${at + 1}`, body } }),
      ),
    );
    if (canPark) {
      // A parked notification ends only with a job, so it stands for its first record.
      const copies = records.slice(parked ? 1 : 0).map(({ delivery: { eventId, message } }) => {
        const { id: messageId, body, enqueuedAt } = message;
        return { id: bodyIdOf(plan.name, body), eventId, messageId, body, enqueuedAt };
      });
      await inTransaction(pool, (tx) => parkUnread(tx, plan.name, copies));
      return parked ? this.#runJob(whole) : { disposition: DELETE };
    }
    const waits = [];
    for (const reading of [whole, ...records.slice(1)]) {
      const { disposition } = await this.#runJob(reading);
      if (disposition.action === "release") waits.push(disposition.seconds);
    }
    // The longest, or a record that has given up would hurry one that waits into the dead letters.
    return { disposition: waits.length > 0 ? release(Math.max(...waits)) : DELETE };
  }

  /** The body is in memory only while this runs. What is parked or kept as a dead letter is the reference. */
  async #runLarge({ envelope, delivery: { message, parked }, received }: Reading): Promise<Ending> {
    const { pool, stop } = this.#options;
    if (stop.draining.aborted) return { disposition: release(0) };
    return this.#runJob(
      await this.#readingOf(await followReference(pool, envelope), { message, parked, received }),
    );
  }
}
