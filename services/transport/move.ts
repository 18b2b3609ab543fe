import type { Pool } from "pg";
import { addAuditEntry } from "../../db/audit.ts";
import { type Database, inTransaction } from "../../db/connection.ts";
import { excludeOtherProcesses } from "../../db/other-processes.ts";
import { transportOf } from "../../db/recorded-transport.ts";
import type { AppDefinition } from "../app/app.ts";
import { DefinitionError } from "../app/errors.ts";
import { planApp, type TransportName } from "../app/topology.ts";
import type { Author } from "../jobs/inputs.ts";
import { checkDatabase, refuseOthersDatabase } from "../runtime/database-check.ts";
import { asSentence } from "../runtime/explain.ts";
import type { Watch } from "../runtime/watch.ts";
import { postgresTransport } from "./postgres/transport.ts";
import { cutOffFrom, eventsForOthers, nobodyGets } from "./postgres/without-aws.ts";
import { type AwsOptions, connectAws } from "./sqs/aws.ts";
import { checkQueues } from "./sqs/on-call/doctor-queues.ts";
import { otherSubscribers, storeQueues } from "./sqs/on-call/leave.ts";
import type { SqsStage } from "./sqs/supervisor/context.ts";
import { switchTransport } from "./switch.ts";

// Moves a stopped stage to the other transport. Until its last transaction commits, the stage has its old transport
// and can run on it, so a move that was cut off can be run again or left.

export interface MoveRequest {
  readonly app: AppDefinition;
  readonly stage: string;
  readonly pool: Pool;
  readonly aws?: AwsOptions;
  readonly to: TransportName;
  /** Go on although other producers or subscribers will lose their way to the app. */
  readonly cutOff?: boolean;
}

export interface Move {
  /** False if it had that transport already. */
  readonly moved: boolean;
  /** Messages that were taken out of SQS. */
  readonly stored: number;
  readonly cutOff: readonly string[];
}

/** The last transaction rewrites every open delivery. */
const DEADLINE_MS = 3_600_000;

const refuse = (problem: string): DefinitionError => new DefinitionError("The move", [problem]);

const refuseRunning = (tx: Database): Promise<void> =>
  excludeOtherProcesses(tx, (processes) => ({
    text: `The stage is still at work on it. PostgreSQL processes: ${processes}.`,
    fix: "Stop its workers, supervisors, publishers and Lambda mappings, and move it again.",
  }));

async function leaveSqs(stage: SqsStage, mayCutOff: boolean, watch?: Watch): Promise<Omit<Move, "moved">> {
  const { topology, pool, aws } = stage;
  // Throws for an app that cannot run there.
  postgresTransport(stage);
  // The subscribers of the app's own topics can be listed.
  const onOthersTopics = eventsForOthers(topology).filter(({ topic }) => topic?.startsWith("arn:"));
  const cutOff = [
    ...onOthersTopics.map((event) => nobodyGets(event).text),
    ...topology.consumers.flatMap((plan) => [...cutOffFrom(plan)].map(({ text }) => text)),
    ...(await Array.fromAsync(otherSubscribers(aws, topology))),
  ];
  if (cutOff.length > 0 && !mayCutOff)
    throw refuse(`On Postgres: ${cutOff.join(" ")} To move all the same, add --cut-off.`);
  await inTransaction(pool, refuseRunning, DEADLINE_MS);
  return { stored: await storeQueues(stage, watch), cutOff };
}

async function checkSqs({ topology, aws }: SqsStage): Promise<Omit<Move, "moved">> {
  const problems = (await checkQueues(aws, topology)).filter(({ level }) => level === "problem");
  if (problems.length === 0) return { stored: 0, cutOff: [] };
  const texts = problems.map(({ subject, text }) => `${subject}: ${asSentence(text)}`);
  throw refuse(`SQS is not ready, so deploy its queues and topics first. ${texts.join(" ")}`);
}

export async function moveTransport(
  request: MoveRequest,
  { actor, reason }: Author,
  watch?: Watch,
): Promise<Move> {
  const { app, pool, to, cutOff = false } = request;
  const from = (await inTransaction(pool, transportOf)) ?? to;
  await refuseOthersDatabase(pool, planApp(app, request.stage, from));
  if (from === to) {
    await checkDatabase(pool, planApp(app, request.stage, to));
    return { moved: false, stored: 0, cutOff: [] };
  }
  const stage = { topology: planApp(app, request.stage, "sqs"), pool, aws: connectAws(request.aws) };
  const done = await (to === "postgres" ? leaveSqs(stage, cutOff, watch) : checkSqs(stage)).finally(
    stage.aws.close,
  );
  await inTransaction(
    pool,
    async (tx) => {
      await refuseRunning(tx);
      await switchTransport(tx, to);
      await addAuditEntry(tx, { actor, reason, action: "move transport", detail: { from, to, ...done } });
    },
    DEADLINE_MS,
  );
  return { moved: true, ...done };
}
