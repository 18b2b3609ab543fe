import { setMaxListeners } from "node:events";
import { inTransaction, surviveLostConnections } from "../../db/connection.ts";
import { budgetOf } from "../../db/pool-budget.ts";
import { checkStartOptions } from "../app/start-options.ts";
import { finishErasures } from "../erasure/erase.ts";
import { timeDuties } from "../events/time-duties.ts";
import { standInForMissingHeads } from "../jobs/missing-heads.ts";
import { advanceRedrives } from "../on-call/operations/redrive-steps.ts";
import { checkDatabase, throwIfRefused } from "../runtime/database-check.ts";
import { OutageLog } from "../runtime/outage-log.ts";
import { createLogger, type Health, type Service, type ServiceOptions } from "../runtime/service.ts";
import { ALONE, type Ready } from "../runtime/start-line.ts";
import { backoff, pause } from "../runtime/timing.ts";
import { planProcess } from "../transport/choice.ts";
import { connectTransport } from "../transport/connect.ts";
import type { DutyGroup } from "../transport/transport.ts";
import { wakeFormerTenants, wakeForNewWorkers } from "./after-deploys.ts";
import type { SupervisorContext } from "./context.ts";
import { Duty } from "./duty.ts";
import { emitMetrics, observeGauges, sampleQueues, sampleWaiting } from "./gauges.ts";
import { Lead } from "./lead.ts";
import { pruneExpired } from "./retention.ts";
import { vacuumOpenWork } from "./vacuum.ts";

const SAMPLING = "sampling queues";
const MISSING_HEADS_MS = 60_000;
const ERASURES_MS = 2000;
const CHECK_AGAIN_MS = { first: 200, longest: 5000 };

interface RunningDuties {
  /** Resolves once they have all stopped. */
  readonly ended: Promise<unknown>;
  isStuck(): boolean;
  hasReached(): boolean;
  failure(): string | undefined;
}

/** What the supervisor does on any transport. */
function ownDuties(context: SupervisorContext, onMetrics: ServiceOptions["onMetrics"]): DutyGroup {
  const { pool, topology } = context;
  return {
    isShared: true,
    rounds: {
      "waking events of a newer version": () => wakeForNewWorkers(context),
      "waking former tenants' messages": () => wakeFormerTenants(context),
      [SAMPLING]: () => sampleQueues(context),
      "counting owed work": () => sampleWaiting(context),
      "looking for missing heads": () =>
        inTransaction(pool, standInForMissingHeads).then(() => MISSING_HEADS_MS),
      "finishing erasures": () => finishErasures(pool).then(() => ERASURES_MS),
      redrives: () => advanceRedrives(context),
      retention: () => pruneExpired(context),
      vacuum: () => vacuumOpenWork(context),
      ...timeDuties(pool, topology),
      ...(onMetrics && { metrics: () => emitMetrics(context, onMetrics) }),
    },
  };
}

function startDuties(context: SupervisorContext, onMetrics: ServiceOptions["onMetrics"]): RunningDuties {
  const lead = new Lead(context.pool, context.stopping);
  const leading: DutyGroup = {
    rounds: { "the supervisor's lease": () => lead.renew() },
    close: () => lead.resign(),
  };
  const groups = [...context.transport.duties(context), ownDuties(context, onMetrics), leading];
  const duties: Duty[] = [];

  async function runGroup(group: DutyGroup): Promise<void> {
    const rest = group.isShared ? (ms: number) => lead.rest(ms) : undefined;
    const started = Object.entries(group.rounds).map(([name, round]) => new Duty(name, round, context, rest));
    duties.push(...started);
    await Promise.all(started.map((duty) => duty.ended));
    await group.close?.();
  }

  return {
    ended: Promise.all(groups.map(runGroup)).finally(observeGauges(context)),
    // Sampling reads every queue and writes to the database.
    hasReached: () => duties.some(({ name, hasSucceeded }) => name === SAMPLING && hasSucceeded),
    isStuck: () => duties.some((duty) => duty.isStuck),
    failure: () =>
      duties.find(({ outage }) => outage.reason)?.outage.reason ??
      groups.map((group) => group.failure?.()).find(Boolean),
  };
}

/**
 * Starts the always-on duties. Several supervisors may run at once, and none runs the app's handlers.
 * It rejects if the database is not one that it may use. If the database is down, it starts and waits.
 */
export async function startSupervisor(options: ServiceOptions): Promise<Service> {
  checkStartOptions("startSupervisor", options);
  return startSupervisorWhen(ALONE, options);
}

export async function startSupervisorWhen(ready: Ready, options: ServiceOptions): Promise<Service> {
  const { pool, onMetrics, log = createLogger() } = options;
  const topology = planProcess(options);
  const transport = await connectTransport({ topology, pool }, options);
  transport.assertConfigured?.(topology);
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  budgetOf(pool).addSupervisor(stopping.signal);
  surviveLostConnections(pool);
  const check = new OutageLog(log, "checking the database");
  try {
    await ready();
    await checkDatabase(pool, topology).catch((error) => {
      throwIfRefused(error);
      check.failed(error);
    });
  } catch (error) {
    stopping.abort();
    transport.close();
    throw error;
  }

  let duties: RunningDuties | undefined;

  async function run(): Promise<void> {
    while (check.reason) {
      await pause(backoff(check.failures, CHECK_AGAIN_MS.first, CHECK_AGAIN_MS.longest), stopping.signal);
      if (stopping.signal.aborted) return;
      await checkDatabase(pool, topology).then(
        () => check.succeeded(),
        (error) => check.failed(error),
      );
    }
    duties = startDuties({ topology, pool, transport, log, stopping: stopping.signal }, onMetrics);
    await duties.ended;
  }
  const ended = run();

  return {
    async stop(): Promise<void> {
      stopping.abort();
      await ended;
      transport.close();
    },
    health(): Health {
      const reason = stopping.signal.aborted ? "it is stopping" : (check.reason ?? duties?.failure());
      const reached = duties?.hasReached() ?? false;
      return { live: !duties?.isStuck(), ready: reason === undefined, reason, reached };
    },
  };
}
