import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import type { Socket } from "node:net";

/** Node's `fetch` reports here when a request has its connection, and has yet to write its first byte. */
const ABOUT_TO_SEND = "undici:client:sendHeaders";
/** `node:http` and `node:https` report each new request here, and so the AWS SDK and most other clients. */
const REQUEST_CREATED = "http.client.request.created";

interface Attempt {
  isLate(): boolean;
  /** Aborts the signal that the attempt's requests were given. */
  abort(): void;
}

const attempts = new Set<Attempt>();

function abortLateAttempts(): void {
  for (const attempt of attempts) if (attempt.isLate()) attempt.abort();
}

/** A request is written when it gets its socket or, if that is new, once it has connected. These listeners come first. */
function watchRequest(message: unknown): void {
  const { request } = message as { request: ClientRequest };
  request.prependOnceListener("socket", (socket) => {
    abortLateAttempts();
    if (request.reusedSocket) return;
    socket.prependOnceListener("connect", abortLateAttempts);
    socket.prependOnceListener("secureConnect", abortLateAttempts);
  });
}

function beforeSending(message: unknown): void {
  const late = [...attempts].filter((attempt) => attempt.isLate());
  if (late.length === 0) return;
  // We may be inside `fetch()`, where an abort would crash the process, so the bytes wait for a moment.
  // If the request is a late attempt's, the abort closes its socket with them unsent. Any other goes on.
  const { socket } = message as { socket: Socket };
  socket.cork();
  queueMicrotask(() => {
    for (const attempt of late) attempt.abort();
    socket.uncork();
  });
}

const LISTENERS = [
  [ABOUT_TO_SEND, beforeSending],
  [REQUEST_CREATED, watchRequest],
] as const;

/**
 * Aborts a late attempt before `fetch` or `node:http` can send, until the returned function is called.
 *
 * A process that was frozen or blocked serves its sockets before its overdue timers. So a timer alone
 * would let a request that was still connecting go out, when the job may be another worker's.
 */
export function stopLateCalls(attempt: Attempt): () => void {
  if (attempts.size === 0) for (const [channel, listener] of LISTENERS) subscribe(channel, listener);
  attempts.add(attempt);
  return () => {
    attempts.delete(attempt);
    if (attempts.size === 0) for (const [channel, listener] of LISTENERS) unsubscribe(channel, listener);
  };
}
