import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "vitest";
import { pause } from "../../services/runtime/timing.ts";
import { HttpHandler } from "../../services/transport/sqs/http-handler.ts";
import { gate } from "./fixture.ts";

test("a call after a quiet spell does not cut off an answer that is still arriving", async (t) => {
  const rest = gate();
  const server = createServer(async (request, response) => {
    response.write("first ");
    if (request.url === "/slow") await rest;
    response.end("last");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const handler = new HttpHandler();
  t.onTestFinished(() => {
    handler.destroy();
    server.close().closeAllConnections();
  });
  async function get(path: string) {
    const address = { protocol: "http:", hostname: "127.0.0.1", port: server.address().port };
    const { response } = await handler.handle({ ...address, method: "GET", path, headers: {} });
    return { body: text(response.body).catch(String) };
  }

  const slow = await get("/slow");
  await pause(2100);
  const quick = await get("/quick");
  rest.open();
  t.expect([await slow.body, await quick.body]).toEqual(["first last", "first last"]);
});
