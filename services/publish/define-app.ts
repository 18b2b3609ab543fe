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

export function defineApp(definition: AppDefinition): App {
  const problems = appProblems(definition);
  if (problems.length > 0) throw new DefinitionError(`App "${definition.name}"`, problems);
  return { ...definition, publish: (tx, event, data) => publish(definition, tx, event, data) };
}
