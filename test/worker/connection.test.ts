import { once } from "node:events";
import { createServer } from "node:net";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { surviveLostConnections, withConnection } from "../../db/connection.ts";

function packet(type, body) {
  const head = Buffer.alloc(5, type);
  head.writeInt32BE(body.length + 4, 1);
  return Buffer.concat([head, Buffer.from(body)]);
}

// A real server does this only if it shuts down in that very instant, so the bytes are scripted.
test("a server that greets a new connection and ends it in one packet fails the query, not the process", async () => {
  const greeting = [packet("R", "\0\0\0\0"), packet("Z", "I")];
  const farewell = packet("E", "SFATAL\0C57P01\0Mterminating connection\0\0");
  const server = createServer((socket) =>
    socket.once("data", () => socket.end(Buffer.concat([...greeting, farewell]))),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const pool = new pg.Pool({ host: "127.0.0.1", port: server.address().port, user: "test" });
  onTestFinished(() => pool.end().then(() => void server.close()));
  const uncaught = [];
  process.setUncaughtExceptionCaptureCallback((error) => uncaught.push(error.message));
  onTestFinished(() => process.setUncaughtExceptionCaptureCallback(null));

  surviveLostConnections(pool);
  await expect(withConnection(pool, (connection) => connection.query("select"))).rejects.toThrow(
    /not queryable/,
  );
  expect([uncaught, pool.totalCount]).toEqual([[], 0]);
});
