import { context, propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import type { Work } from "../runtime/content.ts";
import type { Delivery } from "./delivery.ts";

/** Runs a handler in a span that continues its publisher's trace. A batch's span links to each of them. */
export async function traced<Value>(
  name: string,
  deliveries: Delivery<Work>[],
  handler: () => Value | PromiseLike<Value>,
): Promise<Value> {
  const parents = deliveries.flatMap(({ content }) =>
    content.trace ? [propagation.extract(ROOT_CONTEXT, content.trace)] : [],
  );
  const parent = (deliveries.length === 1 && parents[0]) || ROOT_CONTEXT;
  const links = parents
    .flatMap((publisher) => trace.getSpanContext(publisher) ?? [])
    .map((context) => ({ context }));
  const span = trace.getTracer("onceward").startSpan(name, { kind: SpanKind.CONSUMER, links }, parent);
  try {
    return await context.with(trace.setSpan(parent, span), handler);
  } catch (error) {
    span.setStatus({ code: SpanStatusCode.ERROR });
    throw error;
  } finally {
    span.end();
  }
}
