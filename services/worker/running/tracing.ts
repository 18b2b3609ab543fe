import {
  type Attributes,
  context,
  type ProxyTracerProvider,
  propagation,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import type { Delivery } from "../../jobs/inputs.ts";
import type { Work } from "../../runtime/content.ts";
import { CONSUMER_NAME } from "../../runtime/instruments.ts";
import { stackOf } from "../../runtime/stack.ts";

const attributesOf = (handler: string, consumer: Attributes, deliveries: Delivery<Work>[]): Attributes => ({
  ...consumer,
  "messaging.operation.type": "process",
  "messaging.operation.name": handler,
  ...(deliveries.length === 1
    ? { "messaging.message.id": deliveries[0]?.message.id }
    : { "messaging.batch.message_count": deliveries.length }),
});

export const errorTypeOf = (error: unknown): string =>
  (error instanceof Error && error.constructor?.name) || "_OTHER";

/** The API's own provider has no tracer to give until an SDK is registered. */
function isTracing(): boolean {
  const provider = trace.getTracerProvider() as Partial<ProxyTracerProvider>;
  return !provider.getDelegateTracer || provider.getDelegateTracer("onceward") !== undefined;
}

/** Runs a handler in a span that continues its publisher's trace. A batch's span links to each of them. */
export const traced: typeof inSpan = async (handler, consumer, deliveries, call) =>
  await (isTracing() ? inSpan(handler, consumer, deliveries, call) : call());

async function inSpan<Value>(
  handler: string,
  consumer: Attributes,
  deliveries: Delivery<Work>[],
  call: () => Value | PromiseLike<Value>,
): Promise<Value> {
  const parents = deliveries.flatMap(({ content }) =>
    content.trace ? [propagation.extract(ROOT_CONTEXT, content.trace)] : [],
  );
  const parent = (deliveries.length === 1 && parents[0]) || ROOT_CONTEXT;
  const links = parents
    .flatMap((publisher) => trace.getSpanContext(publisher) ?? [])
    .map((context) => ({ context }));
  const options = { kind: SpanKind.CONSUMER, links, attributes: attributesOf(handler, consumer, deliveries) };
  const span = trace
    .getTracer("onceward")
    .startSpan(`${handler} ${consumer[CONSUMER_NAME]}`, options, parent);
  try {
    return await context.with(trace.setSpan(parent, span), call);
  } catch (error) {
    span.setStatus({ code: SpanStatusCode.ERROR });
    span.setAttribute("error.type", errorTypeOf(error));
    // Not `recordException`, which would add the message.
    const stack = span.isRecording() && stackOf(error);
    if (stack)
      span.addEvent("exception", {
        "exception.type": errorTypeOf(error),
        "exception.stacktrace": stack.text,
      });
    throw error;
  } finally {
    span.end();
  }
}
