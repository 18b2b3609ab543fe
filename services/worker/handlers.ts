import type { CallContext, JobContext } from "../app/consumer.ts";
import type { EventDefinition } from "../app/event.ts";
import { idempotencyKeyOf } from "../app/identity.ts";
import type { Lease } from "./admission.ts";
import type { Delivery, Work } from "./delivery.ts";
import type { Runtime } from "./runtime.ts";
import { traced } from "./tracing.ts";
import type { MakeContext } from "./transaction.ts";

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
  { plan }: Runtime,
  deliveries: Delivery<Work>[],
  attempt: number,
  context: MakeContext,
): Promise<unknown> {
  const { definition } = plan;
  const jobs = deliveries.map((delivery) => jobContext(delivery, attempt));
  return traced(`handle ${plan.name}`, deliveries, () => {
    const [job] = jobs;
    if (job && definition.handle) return definition.handle(job.event.data, context(job));
    return definition.handleBatch?.(
      jobs.map(({ event }) => event.data),
      context({ jobs }),
    );
  });
}

export function callRecord(
  { plan }: Runtime,
  delivery: Delivery<Work>,
  lease: Lease,
  result: string,
  context: MakeContext,
): Promise<unknown> {
  return traced(`record ${plan.name}`, [delivery], () =>
    plan.definition.record?.(
      delivery.content.event.data,
      JSON.parse(result),
      context(jobContext(delivery, lease.attempt)),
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
