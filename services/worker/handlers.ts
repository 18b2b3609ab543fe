import type { CallContext, JobContext } from "../app/consumer.ts";
import type { EventDefinition } from "../app/event.ts";
import { idempotencyKeyOf } from "../app/identity.ts";
import type { Work } from "../runtime/content.ts";
import type { Lease } from "./admission.ts";
import type { Delivery } from "./delivery.ts";
import type { Runtime } from "./runtime.ts";
import { traced } from "./tracing.ts";
import type { Session } from "./transaction.ts";
import { transactionContext } from "./transaction-context.ts";

// The only place that calls a consumer's handlers.

const jobContext = (
  { content: { event, key }, jobId }: Delivery<Work>,
  attempt: number,
): JobContext<EventDefinition> => ({
  event,
  key,
  jobId,
  attempt,
});

/** `handleBatch` with all the deliveries, or `handle` with the only one. */
export function callHandle(
  runtime: Runtime,
  deliveries: Delivery<Work>[],
  attempt: number,
  session: Session,
): Promise<unknown> {
  const { plan } = runtime;
  const { definition } = plan;
  const jobs = deliveries.map((delivery) => jobContext(delivery, attempt));
  return traced(`handle ${plan.name}`, deliveries, () => {
    const [job] = jobs;
    if (job && definition.handle)
      return definition.handle(job.event.data, transactionContext(runtime, session, job));
    return definition.handleBatch?.(
      jobs.map(({ event }) => event.data),
      transactionContext(runtime, session, { jobs }),
    );
  });
}

export function callRecord(
  runtime: Runtime,
  delivery: Delivery<Work>,
  lease: Lease,
  result: string,
  session: Session,
): Promise<unknown> {
  const { plan } = runtime;
  return traced(`record ${plan.name}`, [delivery], () =>
    plan.definition.record?.(
      delivery.content.event.data,
      JSON.parse(result),
      transactionContext(runtime, session, jobContext(delivery, lease.attempt)),
    ),
  );
}

export function callProvider(
  runtime: Runtime,
  handler: "perform" | "reconcile",
  delivery: Delivery<Work>,
  lease: Lease,
  signal: AbortSignal,
): Promise<unknown> {
  const { app, stage, plan, client, db } = runtime;
  const context: CallContext<unknown, Record<string, unknown>> & JobContext<EventDefinition> = {
    ...jobContext(delivery, lease.attempt),
    idempotencyKey: idempotencyKeyOf(app.name, stage, plan.name, delivery.content.key),
    firstCallAt: lease.firstCallAt,
    client,
    db,
    signal,
  };
  return traced(`${handler} ${plan.name}`, [delivery], () =>
    plan.definition[handler]?.(context.event.data, context),
  );
}
