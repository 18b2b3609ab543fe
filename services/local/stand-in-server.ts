import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import type { Hono } from "hono";
import { LOOPBACK } from "./ports.ts";

export interface Address {
  readonly host?: string;
  /** Any free one by default. */
  readonly port?: number;
}

export interface Listening {
  readonly endpoint: string;
  close(): Promise<void>;
}

export async function listen(routes: Hono, { host = LOOPBACK, port = 0 }: Address): Promise<Listening> {
  const server = createServer(getRequestListener(routes.fetch, { overrideGlobalObjects: false }));
  // A reset of an idle connection would be an unknown outcome that nobody asked for.
  server.keepAliveTimeout = 0;
  await once(server.listen(port, host), "listening");
  return {
    endpoint: `http://${host}:${(server.address() as AddressInfo).port}`,
    async close(): Promise<void> {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}

/** The caller waits until it gives up. */
export const neverAnswer = (): Promise<never> => new Promise(() => {});
