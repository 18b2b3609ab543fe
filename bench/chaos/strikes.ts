import type { Faults } from "../../services/local/faults.ts";
import { pause } from "../../services/runtime/timing.ts";
import type { Dice } from "./dice.ts";
import type { Stage } from "./stage.ts";

/** A lease lasts 10 s here, and a message stays hidden for 5 s. */
const FREEZE_MS = 13_000;
const OUTAGE_MS = 3000;

type Strike = (stage: Stage, dice: Dice) => unknown;

async function outage<Mode extends string>(faults: Faults<Mode | "outage">): Promise<void> {
  const switchOff = faults.add({ mode: "outage" });
  await pause(OUTAGE_MS);
  switchOff();
}

/** Faults that hit a whole process or provider. The campaign goes on as soon as one returns. */
export const STRIKES: Record<string, Strike> = {
  "Worker: kill -9": ({ workers }, dice) => dice.pick("victim", workers).signal("SIGKILL"),
  "Worker: SIGTERM": ({ workers }, dice) => dice.pick("victim", workers).signal("SIGTERM"),
  "Worker: SIGSTOP past its leases": ({ workers }, dice) =>
    void dice.pick("victim", workers).freeze(FREEZE_MS),
  "Supervisor: kill -9": ({ supervisor }) => supervisor.signal("SIGKILL"),
  "PostgreSQL: a restart": ({ postgres }) => postgres.restart(),

  // When one of its processes is killed, the server ends all the others and recovers from its log.
  "PostgreSQL: a crash": async ({ pool }) => {
    const { rows } = await pool.query("select pg_backend_pid() as pid");
    process.kill(rows[0].pid, "SIGKILL");
  },

  "SES: an outage": ({ ses }) => void outage(ses.faults),
  "Stripe: an outage": ({ stripe }) => void outage(stripe.faults),
};
