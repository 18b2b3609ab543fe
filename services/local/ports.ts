import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";

export const LOOPBACK = "127.0.0.1";

/** Binds the port and lets it go again. Port 0 finds a free one. Throws as `listen` does. */
export async function tryPort(port = 0, host = LOOPBACK): Promise<number> {
  const server = createServer().listen(port, host);
  await once(server, "listening");
  const bound = (server.address() as AddressInfo).port;
  await once(server.close(), "close");
  return bound;
}
