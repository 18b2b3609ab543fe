import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { text } from "node:stream/consumers";

export interface Call {
  action: string;
  /** SQS's JSON, or SNS's form fields. */
  // biome-ignore lint/suspicious/noExplicitAny: whatever the SDK sent
  input: any;
  /** Sends the call, or a changed one, on to the emulator. */
  forward(input?: object): Promise<Answer>;
}
export interface Answer {
  status: number;
  body: string;
}

export const jsonAnswer = (body: object, status = 200): Answer => ({ status, body: JSON.stringify(body) });
export const never = () => new Promise<never>(() => {});

/** Stands between the SDK and the emulator. It lists the calls, and `intercept` may answer in the emulator's place. */
export async function startAwsProxy(target: string) {
  const server = createHttpServer(async (request, response) => {
    const raw = await text(request);
    const jsonAction = String(request.headers["x-amz-target"] ?? "").split(".")[1];
    const input = jsonAction ? JSON.parse(raw) : Object.fromEntries(new URLSearchParams(raw));
    const { host: _, "content-length": __, connection: ___, ...headers } = request.headers;
    const call: Call = {
      action: jsonAction ?? input.Action,
      input,
      async forward(changed) {
        const body = changed ? JSON.stringify(changed) : raw;
        const answer = await fetch(target, { method: "POST", headers: headers as never, body });
        return { status: answer.status, body: await answer.text() };
      },
    };
    proxy.calls.push(call);
    try {
      const { status, body } = (await proxy.intercept?.(call)) ?? (await call.forward());
      response.writeHead(status, { "content-type": jsonAction ? "application/x-amz-json-1.0" : "text/xml" });
      response.end(body);
    } catch {
      response.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const proxy = {
    endpoint: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    calls: [] as Call[],
    intercept: undefined as ((call: Call) => Answer | undefined | Promise<Answer | undefined>) | undefined,
    callsTo: (action: string) => proxy.calls.filter((call) => call.action === action),
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
  return proxy;
}

/** Gives one connection's writes as text. Statements that are sent by name read as if they were one plain query. */
function statementReader() {
  const texts = new Map<string, string>();
  return (data: Buffer) => {
    const statements = [];
    for (let at = 0; at + 5 <= data.length; at += 1 + data.readUInt32BE(at + 1)) {
      const type = String.fromCharCode(data[at]);
      const [first, second] = data.toString("utf8", at + 5, at + 1 + data.readUInt32BE(at + 1)).split("\0");
      if (type === "P") texts.set(first, second);
      if (type === "B") statements.push(texts.get(second));
    }
    return statements.length > 1 ? `${statements.join(";")}\0` : data.toString();
  };
}

/** Stands between a pool and PostgreSQL, to take the database away or to lose an answer. */
export async function startPostgresProxy(url: string) {
  const target = new URL(url);
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (client) => {
    if (proxy.isDown) {
      proxy.refusals += 1;
      return void client.destroy();
    }
    const upstream = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    let losesAnswer = false;
    const spellOut = statementReader();
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(socket);
      socket.on("error", () => {});
      socket.on("close", () => {
        sockets.delete(socket);
        other.destroy();
      });
    }
    client.on("data", (data) => {
      const sent = spellOut(data);
      losesAnswer ||= proxy.losesAnswerTo?.(sent, client) ?? false;
      if (!proxy.isSilent) upstream.write(data);
    });
    upstream.on("data", (data) => (losesAnswer ? client.destroy() : client.write(data)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const own = new URL(url);
  own.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const proxy = {
    url: own.href,
    isDown: false,
    /** Drops what the client sends, with no reset. */
    isSilent: false,
    refusals: 0,
    losesAnswerTo: undefined as ((sent: string, connection: Socket) => boolean) | undefined,
    goDown() {
      proxy.isDown = true;
      for (const socket of sockets) socket.destroy();
    },
    close() {
      server.close();
      proxy.goDown();
    },
  };
  return proxy;
}
