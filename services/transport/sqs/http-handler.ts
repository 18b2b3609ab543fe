import "./keep-own-fetch.ts";
import { UndiciHttpHandler } from "@smithy/undici-http-handler";

/** A busy client reuses its sockets well within this, and servers keep idle ones for over twice as long. */
const MAX_IDLE_MS = 2000;

const AGENT = { keepAliveTimeout: MAX_IDLE_MS, keepAliveMaxTimeout: MAX_IDLE_MS, allowH2: false };

type Handle = UndiciHttpHandler["handle"];

/**
 * For an SQS or SNS client. Undici takes a third less CPU time for a call than `node:http`.
 *
 * A frozen process, as on Lambda, fires no timer and does not hear a server close its sockets. So if the wall clock
 * shows a pause since the last request, they are dropped before the next.
 */
export class HttpHandler extends UndiciHttpHandler {
  #inFlight = 0;
  #answeredAt = 0;

  constructor() {
    super({ dispatcher: AGENT });
  }

  override async handle(...request: Parameters<Handle>): ReturnType<Handle> {
    const hasPaused = this.#inFlight === 0 && Date.now() - this.#answeredAt > MAX_IDLE_MS;
    // Unlike `destroy`, this lets the old agent finish an answer whose body is still arriving.
    if (hasPaused) this.updateHttpClientConfig("dispatcher", AGENT);
    this.#inFlight += 1;
    try {
      return await super.handle(...request);
    } finally {
      this.#inFlight -= 1;
      this.#answeredAt = Date.now();
    }
  }
}
