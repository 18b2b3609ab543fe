import { html } from "hono/html";
import { Refusal } from "../../operations/errors.ts";
import { notice } from "../parts.ts";
import { findRun, stopRun } from "../runs.ts";
import { underWay } from "../under-way.ts";
import { type Action, done } from "./action.ts";

export const stopAction: Action = {
  title: "Stop a run",
  verb: "Stop",
  back: "/",
  async ask(context, fields) {
    const run = await findRun(context, fields.required("run"));
    if (!run) throw new Refusal("That run is no longer known. The audit list says what it did.");
    if (run.ending) {
      const explanation = html`<p>It has nothing left to stop.</p>${notice("info", run.ending.lines)}`;
      return { pointless: true, explanation };
    }
    return {
      explanation: html`<p>What it has done so far stays done, and the rest is left as it is.</p>${underWay([run])}`,
    };
  },
  runToShow: (fields) => fields.required("run"),
  async perform(context, fields, author) {
    await stopRun(context, fields.required("run"), author);
    return done("It does no more.");
  },
};
