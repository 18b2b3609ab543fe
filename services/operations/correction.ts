import { inTransaction } from "../../db/connection.ts";
import { lockJob } from "../../db/jobs.ts";
import { readEnvelope } from "../app/envelope.ts";
import { jobIdOf } from "../app/identity.ts";
import { consumerNamed } from "../app/topology.ts";
import { readContent } from "../runtime/content.ts";
import type { Context } from "./context.ts";
import type { Letter } from "./dead-letters.ts";
import { Refusal } from "./errors.ts";
import { parseJson } from "./input.ts";

/** SQS's own limit, so no worker meets a body that it could not have received. */
export const MAX_BODY_MIB = 1;

export const correctionRefused = (): Refusal =>
  new Refusal(
    "This job's outside call happened, or may have, with the old body, so the body cannot change. Redrive it as it is, or settle it with `unknown resolve`.",
  );

/** Reads the body as a worker will, and returns its key. */
export async function checkCorrection(
  { topology, pool }: Context,
  letter: Letter,
  body: string,
  allowsNewKey: boolean,
): Promise<string> {
  if (Buffer.byteLength(body) > MAX_BODY_MIB * 2 ** 20)
    throw new Refusal("The corrected body is over SQS's 1 MiB.");
  parseJson(body, "The corrected body");
  if (["outcome_unknown", "not_recorded"].includes(letter.meaning)) throw correctionRefused();
  const { name, definition } = consumerNamed(topology, letter.consumer);
  const content = await readContent(definition, readEnvelope(body), letter.enqueuedAt);
  if (content.kind !== "work") {
    throw new Refusal(
      `No worker could use the corrected body. Start from \`dlq show ${letter.id} --body\`. ${content.reason}`,
    );
  }
  const { key } = content;
  const jobId = jobIdOf(name, key);
  if (jobId === letter.jobId) return key;
  if (await inTransaction(pool, (tx) => lockJob(tx, jobId))) {
    throw new Refusal(
      `The corrected body has the key "${key}", which another job has, so it would not run. If it is the same work, discard this dead letter.`,
    );
  }
  if (letter.key !== null && !allowsNewKey) {
    throw new Refusal(
      `The corrected body changes the key from "${letter.key}" to "${key}". If you mean that, allow it: in the command, with --new-key.`,
    );
  }
  return key;
}
