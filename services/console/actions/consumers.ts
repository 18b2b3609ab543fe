import { html } from "hono/html";
import { consumerNamed } from "../../app/topology.ts";
import { setPaused } from "../../operations/pause.ts";
import { countReplay, type ReplayFilter, replay } from "../../operations/replay.ts";
import { counted } from "../../operations/words.ts";
import type { Fields } from "../fields.ts";
import { type Action, done } from "./action.ts";

const fleetAction = (verb: "Pause" | "Resume", effect: string): Action => ({
  title: `${verb} a consumer`,
  verb,
  back: "/",
  ask: async ({ topology }, fields) => ({
    explanation: html`<p>All workers of <b>${consumerNamed(topology, fields.required("consumer")).name}</b> ${effect}</p>`,
  }),
  async perform(context, fields, author) {
    const consumer = fields.required("consumer");
    await setPaused(context, consumer, verb === "Pause", author);
    return done(`${consumer} is ${verb === "Pause" ? "paused" : "no longer paused"}.`);
  },
});

export const pauseAction = fleetAction(
  "Pause",
  "finish what they have started and take nothing new. The queue keeps messages until its retention ends.",
);

export const resumeAction = fleetAction("Resume", "take messages again.");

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
    const count = await countReplay(context, filter);
    return {
      pointless: count === 0,
      explanation: html`<p>This sends ${counted(count, "event")} from the outbox to <b>${filter.consumer}</b> again.
        A job that finishes meanwhile does not run twice.</p>`,
    };
  },
  async perform(context, fields, author, watch) {
    return done(`Replayed ${counted(await replay(context, missingOf(fields), author, watch), "event")}.`);
  },
};
