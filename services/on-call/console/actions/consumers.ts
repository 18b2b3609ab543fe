import { html } from "hono/html";
import { counted } from "../../../runtime/quantities.ts";
import { subjectVersion } from "../../operations/changes.ts";
import {
  abandonConsumer,
  abandonmentWords,
  findRemovedConsumer,
  leftoverWords,
} from "../../operations/removed-consumers.ts";
import { countReplay, type ReplayFilter, replay, replaySubject } from "../../operations/replay.ts";
import type { Fields } from "../fields.ts";
import { foreign } from "../parts.ts";
import { type Action, done } from "./action.ts";

const missingOf = (fields: Fields): ReplayFilter => ({
  consumer: fields.required("consumer"),
  missing: true,
});

export const replayMissingAction: Action = {
  title: "Replay events with no result",
  verb: "Replay",
  back: "/",
  async ask(context, fields) {
    const filter = missingOf(fields);
    const seen = await subjectVersion(context, replaySubject(filter.consumer));
    const count = await countReplay(context, filter);
    return {
      seen,
      pointless: count === 0,
      explanation: html`<p>This sends ${counted(count, "stored event")} to <b>${filter.consumer}</b> again.
        A job that finishes meanwhile does not run twice.</p>`,
    };
  },
  async perform(context, fields, author, watch) {
    const replayed = `Replayed ${counted(await replay(context, missingOf(fields), author, watch), "event")}.`;
    if (!watch.signal?.aborted) return done(replayed);
    return { tone: "warn", lines: [replayed, "It was stopped. Running it again is safe."] };
  },
};

export const abandonAction: Action = {
  title: "Give up a removed consumer's work",
  verb: "Give up",
  back: "/",
  isFinal: true,
  async ask(context, fields) {
    const removed = await findRemovedConsumer(context, fields.required("consumer"));
    return {
      seen: leftoverWords(removed),
      explanation: html`<p>The app no longer defines <b>${foreign(removed.name)}</b>, which left ${leftoverWords(removed)}.
        This gives them up, also any job whose outside call may have happened. To finish them instead, deploy the consumer again.</p>`,
    };
  },
  async perform(context, fields, author, watch) {
    const result = await abandonConsumer(context, fields.required("consumer"), author, watch);
    return { tone: result.left ? "warn" : "good", lines: abandonmentWords(result) };
  },
};
