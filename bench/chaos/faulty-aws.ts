import { randomUUID } from "node:crypto";
import { buildApp } from "fauxqs";
import { neverAnswer } from "../../services/local/stand-in-server.ts";
import type { Dice } from "./dice.ts";

interface Input {
  Action?: string;
  QueueUrl?: string;
  Entries?: { Id: string }[];
  [field: string]: unknown;
}

interface Message {
  Body: string;
  ReceiptHandle: string;
  Attributes?: { MessageGroupId?: string };
}

export interface FaultyAws {
  readonly endpoint: string;
  /** Faults strike only while it is true. */
  isFaulty: boolean;
  close(): Promise<void>;
}

const SQS_JSON = "application/x-amz-json-1.0";
const SNS_ENTRY = /^PublishBatchRequestEntries\.member\.\d+\./;

/** Takes the last entry out of a batch, and returns how to report it as failed under HTTP 200. */
function withhold(input: Input): (answer: string) => string {
  if (input.Entries) {
    const Failed = [{ Id: input.Entries.pop()?.Id, Code: "InternalError", SenderFault: false }];
    return (answer) => JSON.stringify({ ...JSON.parse(answer), Failed });
  }
  const prefix = `PublishBatchRequestEntries.member.${entriesIn(input)}.`;
  const failed = `<member><Id>${input[`${prefix}Id`]}</Id><Code>InternalError</Code><SenderFault>false</SenderFault></member>`;
  for (const field of Object.keys(input)) if (field.startsWith(prefix)) delete input[field];
  return (answer) => answer.replace("<Failed>", `<Failed>${failed}`);
}

const entriesIn = (input: Input): number =>
  input.Entries?.length ?? Object.keys(input).filter((field) => field.replace(SNS_ENTRY, "") === "Id").length;

/**
 * The SNS and SQS emulator with faults built in, which costs far less than a proxy before it.
 * `deletesOnReceive` has the effect of workers that delete each message before they commit.
 */
export async function startFaultyAws(dice: Dice, deletesOnReceive: boolean): Promise<FaultyAws> {
  const server = buildApp({ logger: false, defaultRegion: "us-east-1" });
  const amendments = new WeakMap<object, (answer: string) => string | Promise<string>>();

  const call = (action: string, input: object): Promise<unknown> =>
    server.inject({
      method: "POST",
      url: "/",
      headers: { "content-type": SQS_JSON, "x-amz-target": `AmazonSQS.${action}`, "x-spared": "true" },
      payload: JSON.stringify(input),
    });

  async function afterReceive({ QueueUrl }: Input, answer: string): Promise<string> {
    const { Messages = [] }: { Messages?: Message[] } = JSON.parse(answer);
    for (const { Body, ReceiptHandle, Attributes } of Messages) {
      if (deletesOnReceive) await call("DeleteMessage", { QueueUrl, ReceiptHandle });
      else if (dice.strikes("SQS: a copy under a new message ID", 0.02)) {
        const MessageGroupId = Attributes?.MessageGroupId;
        const fifo = MessageGroupId && { MessageGroupId, MessageDeduplicationId: randomUUID() };
        await call("SendMessage", { QueueUrl, MessageBody: Body, ...fifo });
      }
    }
    return answer;
  }

  server.addHook("preHandler", async (request, reply) => {
    if (!aws.isFaulty || request.headers["x-spared"]) return;
    const input = request.body as Input;
    const service = input.Action ? "SNS" : "SQS";
    const action = input.Action ?? String(request.headers["x-amz-target"]).split(".")[1];
    if (dice.strikes(`${service}: an error`, 0.005)) return reply.code(500).send();
    if (dice.strikes(`${service}: a call that hangs`, 0.0003)) return neverAnswer();
    if (dice.strikes(`${service}: an answer that is lost`, 0.002)) {
      amendments.set(request, () => {
        request.raw.socket.destroy();
        return "";
      });
    } else if (entriesIn(input) > 1 && dice.strikes(`${service}: a partial batch failure`, 0.02)) {
      amendments.set(request, withhold(input));
    } else if (action === "DeleteMessageBatch" && dice.strikes("SQS: a delete that deletes nothing", 0.005)) {
      return reply.type(SQS_JSON).send(JSON.stringify({ Successful: input.Entries, Failed: [] }));
    } else if (action === "ReceiveMessage") {
      amendments.set(request, (answer) => afterReceive(input, answer));
    }
  });
  server.addHook(
    "onSend",
    async (request, _reply, answer) => amendments.get(request)?.(String(answer)) ?? answer,
  );

  const aws: FaultyAws = {
    endpoint: await server.listen({ host: "127.0.0.1", port: 0 }),
    isFaulty: false,
    async close(): Promise<void> {
      server.server.closeAllConnections();
      await server.close();
    },
  };
  return aws;
}
