import { html } from "hono/html";
import { counted, number } from "../../../runtime/quantities.ts";
import { batchStatus, endBatchNow } from "../../operations/batches.ts";
import { subjectVersion } from "../../operations/changes.ts";
import type { Context } from "../../operations/context.ts";
import { Refusal } from "../../operations/errors.ts";
import { parseTime } from "../../operations/input.ts";
import {
  futureWords,
  planScheduleRun,
  runScheduleNow,
  scheduleNamed,
  scheduleSubject,
} from "../../operations/schedules.ts";
import { cancelPendingTimer, readTimer, runTimerNow } from "../../operations/timers.ts";
import { timeWords, visible } from "../../operations/words.ts";
import { type Fields, href } from "../fields.ts";
import { type Content, facts, foreign, hidden, input, notice, time } from "../parts.ts";
import { type Action, done } from "./action.ts";

/** A timer is named by its event's ID, which changes whenever it is moved. */
const timerAction = (verb: string, effect: string, change: typeof runTimerNow, result: string): Action => ({
  title: `${verb} a timer`,
  verb: `${verb} it`,
  back: "/timers",
  isFinal: true,
  async ask(context, fields) {
    const { type, name, dueAt } = await readTimer(context, fields.required("id"));
    return {
      explanation: html`<p>${effect}</p>${facts({ Type: type, Name: name && foreign(name), Due: time(dueAt) })}`,
    };
  },
  perform: async (context, fields, author) =>
    done(`Its ${(await change(context, fields.required("id"), author)).type} ${result}`),
});

export const cancelTimerAction = timerAction(
  "Cancel",
  "This event will never be sent.",
  cancelPendingTimer,
  "will never be sent.",
);
export const runTimerAction = timerAction(
  "Send",
  "This event is sent now, and not again when it was due.",
  runTimerNow,
  "is being sent.",
);

const DATA_SHOWN = 4000;

const isTimeUnseen = (fields: Fields): boolean =>
  fields.has("shownFor") && fields.text("time") !== fields.text("shownFor");

/** The event for the time that was typed. A time or a `data` that fails leaves the form there to be changed. */
async function previewOf(
  context: Context,
  name: string,
  fields: Fields,
): Promise<{ event: Content; question?: Content }> {
  try {
    const plan = await planScheduleRun(context, { name, time: fields.parsed("time", parseTime) });
    const json = JSON.stringify(plan.data, null, 2);
    const data =
      json.length > DATA_SHOWN
        ? `${json.slice(0, DATA_SHOWN)}\n… and ${number(json.length - DATA_SHOWN)} more characters`
        : json;
    return {
      event: [
        isTimeUnseen(fields) &&
          notice("info", ["Nothing is published yet. This is the event for that time."]),
        facts({ "As if at": time(plan.time), Type: plan.type, Data: html`<pre>${visible(data)}</pre>` }),
      ],
      question:
        plan.secondsAhead > 0 &&
        html`${notice("warn", [futureWords(plan)])}
          <label class="choice"><input type="checkbox" name="future"><span>I mean a time that has yet to come.</span></label>`,
    };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { event: notice("bad", [error.message]) };
  }
}

export const runScheduleAction: Action = {
  title: "Run a schedule now",
  verb: "Run now",
  back: "/schedules",
  async ask(context, fields) {
    const { name } = await scheduleNamed(context, fields.required("schedule"));
    const seen = await subjectVersion(context, scheduleSubject(name));
    const { event, question } = await previewOf(context, name, fields);
    const typed = fields.text("time");
    return {
      seen,
      explanation: html`<p>This publishes one extra event for <b>${foreign(name)}</b>. Its usual ticks go on.</p>${event}`,
      inputs: html`${hidden("shownFor", typed)}${input("As if at", "time", typed, html`placeholder="Now, or 2026-03-01T02:00Z"`)}${question}`,
    };
  },
  needsReview: isTimeUnseen,
  async perform(context, fields, author) {
    const name = fields.required("schedule");
    const tick = {
      name,
      time: fields.parsed("time", parseTime),
      allowFuture: fields.text("future") === "on",
    };
    const ran = await runScheduleNow(context, tick, author);
    const link = { to: href("/job", { key: ran.eventId }), label: "See its jobs" };
    return { ...done(`Published a tick of ${name} for ${timeWords(ran.time)}.`), link };
  },
};

const batchAction = (how: "publish" | "cancel", title: string, verb: string, when: string): Action => ({
  title,
  verb,
  back: "/batches",
  isFinal: true,
  async ask(context, fields) {
    const { state, type, total, createdAt, open, whenFinished } = await batchStatus(
      context,
      fields.required("id"),
      0,
    );
    if (state !== "open")
      return { pointless: true, explanation: html`<p>This batch is ${state} already.</p>` };
    return {
      explanation: html`<p>The batch stops waiting, and its last event ${when}. Its ${counted(open, "open event")} will still run.</p>
        ${facts({ Events: `${number(total)} of ${type}`, Started: time(createdAt), "Last event": whenFinished })}`,
    };
  },
  async perform(context, fields, author) {
    const { whenFinished, open } = await endBatchNow(context, fields.required("id"), how, author);
    return done(`Its ${whenFinished} ${when}. It had ${counted(open, "open event")}.`);
  },
});

export const runBatchAction = batchAction("publish", "Finish a batch now", "Finish now", "is published now");
export const cancelBatchAction = batchAction(
  "cancel",
  "Cancel a batch",
  "Cancel it",
  "will never be published",
);
