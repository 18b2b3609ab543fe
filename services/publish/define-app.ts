import type { Executor } from "../../db/connection.ts";
import type { AppDefinition } from "../app/app.ts";
import { DefinitionError } from "../app/errors.ts";
import type { EventDefinition, EventInput } from "../app/event.ts";
import { appProblems } from "../app/validate.ts";
import { publish } from "./publish.ts";

export interface App extends AppDefinition {
  /**
   * Writes the event to the outbox in your Drizzle transaction, or on a `pg` client on which you
   * have begun one. It is sent if, and only if, that transaction commits. Returns the event's ID.
   */
  publish<Event extends EventDefinition>(
    tx: Executor,
    event: Event,
    data: EventInput<Event>,
  ): Promise<string>;
}

/** Through a pool, or Drizzle's `db` on one, the event would be sent even if the caller's work rolled back. */
function assertTransaction(tx: unknown): void {
  const { execute, query, totalCount, $client } = (tx ?? {}) as Record<string, unknown>;
  if ((execute || query) && totalCount === undefined && !$client) return;
  throw new TypeError(
    "The first argument of publish must be a Drizzle transaction, or a pg client after BEGIN.",
  );
}

export function defineApp(definition: AppDefinition): App {
  const problems = appProblems(definition);
  if (problems.length > 0) throw new DefinitionError(`App "${definition.name}"`, problems);
  return {
    ...definition,
    async publish(tx, event, data) {
      assertTransaction(tx);
      return publish(definition, tx, event, data);
    },
  };
}
