import { z } from "zod";
import { defineApp, defineConsumer, defineEvent } from "../../services/index.ts";
import minitickets from "../../services/minitickets/app.ts";

export const POISON_EXIT_CODE = 86;

export const doorOpened = defineEvent({
  type: "door.opened",
  topic: "door-events",
  schema: z.object({ id: z.string(), poison: z.enum(["throws", "exits"]).optional() }),
});

/** MiniTickets has no `handle` consumer, and no message that can kill its worker. */
const doors = defineConsumer({
  name: "doors",
  events: [doorOpened],
  key: (visit) => visit.id,
  async handle({ id, poison }, { query }): Promise<void> {
    await query("insert into effects (kind, id) values ('visit', $1)", [id]);
    if (poison === "throws") throw new Error("This message is poison.");
    if (poison === "exits") process.exit(POISON_EXIT_CODE);
  },
});

const { publish: _publish, ...definition } = minitickets;

/** MiniTickets as it runs locally, with the default three attempts. */
export default defineApp({
  ...definition,
  consumers: [...definition.consumers, doors],
  defaults: { concurrency: 40, drainSeconds: 6 },
  stages: { local: { ...definition.stages?.local, doors: definition.stages?.local?.tickets ?? {} } },
});

/** An update that runs twice leaves no trace of its own, so a trigger counts each one. */
export const EFFECTS_TABLE = `
  create table effects (kind text not null, id text not null);
  create function count_effect() returns trigger language plpgsql as
    $$ begin insert into effects values (tg_argv[0], new.id); return null; end $$;
  create trigger count_email after update of email_state on bookings
    for each row execute function count_effect('email');
  create trigger count_payment after update of state on payments
    for each row execute function count_effect('payment')`;
