import { and, eq } from "drizzle-orm";
import type { Database } from "../../db/connection.ts";
import { deliveries } from "../../db/schema.ts";
import type { DeadLetter } from "./dead-letters.ts";
import { IS_OWED } from "./rows.ts";

// A delivery's tenant and singleton are stored once and obeyed, so a corrected body that names others must move it.

/** Otherwise it would wait in the line of its old tenant, which may be paused. */
export async function moveToTenant(tx: Database, { id }: DeadLetter, tenant: string): Promise<void> {
  await tx.update(deliveries).set({ tenant }).where(eq(deliveries.letterId, id));
}

const owedRowOf = ({ eventId, consumer }: DeadLetter): ReturnType<typeof and> =>
  and(eq(deliveries.eventId, eventId), eq(deliveries.consumer, consumer), IS_OWED);

/** As `singletonIdOf` gives it. */
export async function singletonOf(db: Database, letter: DeadLetter): Promise<string | null> {
  const [row] = await db
    .select({ singleton: deliveries.singleton })
    .from(deliveries)
    .where(owedRowOf(letter));
  return row?.singleton ?? null;
}

/** Its job no longer runs in the place of any job of the singleton that it leaves. */
export async function moveToSingleton(
  tx: Database,
  letter: DeadLetter,
  { from, to }: { from: string; to: string },
): Promise<void> {
  await tx.update(deliveries).set({ singleton: to, chosenJobId: null }).where(owedRowOf(letter));
  await tx
    .update(deliveries)
    .set({ chosenJobId: null })
    .where(and(eq(deliveries.singleton, from), IS_OWED, eq(deliveries.chosenJobId, letter.jobId)));
}
