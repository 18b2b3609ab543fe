import { countTrouble, NO_TROUBLE, outboxLag } from "../../db/backlog.ts";
import { withDatabase } from "../../db/connection.ts";
import { noteQueueDepth } from "../../db/fleet.ts";
import { APP_METRICS, CONSUMER_METRICS, embeddedMetrics } from "../app/metrics.ts";
import { queueDepth } from "../aws/queue-depth.ts";
import type { Surroundings } from "./surroundings.ts";

/** Twice in each of the activity table's buckets, so that none is missed. */
const SAMPLE_MS = 5000;
const METRICS_MS = 20_000;

export async function sampleQueues({ topology, aws, pool }: Surroundings): Promise<number> {
  const samples = topology.consumers.map(async ({ name, queue }) => {
    const depth = await queueDepth(aws, queue);
    await withDatabase(pool, (db) => noteQueueDepth(db, name, depth));
  });
  for (const sample of await Promise.allSettled(samples))
    if (sample.status === "rejected") throw sample.reason;
  return SAMPLE_MS;
}

export async function emitMetrics(
  { topology, pool }: Surroundings,
  emit: (line: object) => void,
): Promise<number> {
  const trouble = await withDatabase(pool, countTrouble);
  const lag = await withDatabase(pool, outboxLag);
  const App = topology.prefix;
  emit(embeddedMetrics(APP_METRICS, { App }, { SupervisorAlive: 1, OutboxAge: lag.ageSeconds }));
  for (const { name } of topology.consumers) {
    const counts = trouble.get(name) ?? NO_TROUBLE;
    const values = {
      DeadLetters: counts.deadLetters,
      HeldJobs: counts.held,
      PausedGroups: counts.pausedGroups,
      NewerVersionWaiting: counts.newerVersion,
      UnknownAge: counts.unknownAgeSeconds,
      Paused: Number(counts.paused),
    };
    emit(embeddedMetrics(CONSUMER_METRICS, { App, Consumer: name }, values));
  }
  return METRICS_MS;
}
