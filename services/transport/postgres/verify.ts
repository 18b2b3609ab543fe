import { randomUUID } from "node:crypto";
import { inTransaction } from "../../../db/connection.ts";
import { isPaused } from "../../../db/fleet.ts";
import { pingBody } from "../../app/ping.ts";
import { expectPings, parkPing, removePings } from "../../deliveries/pings.ts";
import type { Watch } from "../../runtime/watch.ts";
import { followPings, type Link, noPingTaken, workerVerdict } from "../links.ts";
import type { Stage } from "../transport.ts";

/** Gives each consumer a due delivery that holds a ping. */
export async function verify(
  { topology, pool }: Stage,
  timeoutSeconds: number,
  watch?: Watch,
): Promise<Link[]> {
  const sent = topology.consumers.map(({ name }) => ({ id: randomUUID(), consumer: name, returns: false }));
  const paused = new Set<string>();
  try {
    for (const { consumer } of sent) if (await isPaused(pool, consumer)) paused.add(consumer);
    await inTransaction(pool, async (tx) => {
      await expectPings(tx, sent);
      for (const ping of sent)
        await parkPing(tx, { ...ping, sentAt: new Date() }, pingBody(topology.app.name, ping.id));
    });
  } catch (error) {
    return [noPingTaken(error)];
  }
  const ids = sent.map(({ id }) => id);
  try {
    return await followPings({ pool, ids, timeoutSeconds, watch }, ({ pings }) =>
      sent.map(({ id, consumer }) => {
        const isTaken = pings.some((ping) => ping.id === id && ping.hasReturned);
        return { link: "worker", consumer, ...workerVerdict(consumer, isTaken, paused.has(consumer)) };
      }),
    );
  } finally {
    await inTransaction(pool, (tx) => removePings(tx, ids));
  }
}
