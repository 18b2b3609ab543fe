import type { TransactionContext } from "../app/consumer.ts";
import { publish } from "../publish/publish.ts";
import type { Runtime } from "./runtime.ts";
import type { Session } from "./transaction.ts";

type Context = TransactionContext<unknown, Record<string, unknown>>;

const SOURCES = Symbol("sources");

interface Sourced {
  readonly [SOURCES]: { readonly runtime: Runtime; readonly session: Session; tx?: Context["tx"] };
}

/**
 * Getters, because both cost something to build and many handlers use neither. All contexts share
 * them: V8 puts a fresh getter in its old generation, from where it keeps the whole job alive.
 */
const LAZY: PropertyDescriptorMap & ThisType<Sourced> = {
  signal: {
    enumerable: true,
    get(this: Sourced): AbortSignal {
      return this[SOURCES].session.deadline.signal();
    },
  },
  tx: {
    enumerable: true,
    get(this: Sourced): Context["tx"] {
      const sources = this[SOURCES];
      sources.tx ??= sources.runtime.transactionOn(sources.session);
      return sources.tx;
    },
  },
};

/** What a handler gets for its transaction, together with `more`. */
export function transactionContext<More extends object>(
  runtime: Runtime,
  session: Session,
  more: More,
): Context & More {
  const eager: Omit<Context, "signal" | "tx"> & Sourced = {
    [SOURCES]: { runtime, session },
    client: runtime.client,
    query: session.query,
    publish: (event, data) => publish(runtime.app, context.tx, event, data),
  };
  const context = Object.defineProperties(Object.assign(eager, more), LAZY) as Context & Sourced & More;
  return context;
}
