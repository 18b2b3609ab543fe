import { html } from "hono/html";
import type { LetterCount } from "../../../db/operations/dead-letters.ts";
import { showLetter } from "../../operations/dead-letters.ts";
import { discard, discardWords, planDiscard } from "../../operations/discard.ts";
import { parseRate, parseWhole, REDRIVE_DEFAULTS } from "../../operations/input.ts";
import { planRedrive, type RedriveReport, redrive, redriveWords } from "../../operations/redrive.ts";
import { counted, number } from "../../operations/words.ts";
import { letterFilterOf } from "../fields.ts";
import { type Content, foreign, type Html, input, meaningBadges, notice, table } from "../parts.ts";
import type { Ending } from "../runs.ts";
import type { Action } from "./action.ts";

const BACK = "/dead-letters";
const CAUSES_SHOWN = 10;

const causes = (counts: readonly LetterCount[]): Content => [
  counts.length > 0 &&
    table(counts.slice(0, CAUSES_SHOWN), {
      Count: (row) => number(row.count),
      Consumer: (row) => row.consumer,
      Cause: (row) => foreign(row.cause),
      Meaning: meaningBadges,
    }),
  counts.length > CAUSES_SHOWN &&
    html`<p class="muted">And ${counted(counts.length - CAUSES_SHOWN, "more cause")}.</p>`,
];

/** Keeps dead letters that arrive while the person reads out of what they confirm. */
const pinned = (through?: number): Html => html`<input type="hidden" name="through" value="${through}">`;

const endingOf = (report: RedriveReport): Ending => ({
  tone: report.halted || report.held > 0 ? "warn" : "good",
  lines: redriveWords(report),
});

export const redriveAction: Action = {
  title: "Redrive dead letters",
  verb: "Redrive",
  back: BACK,
  async ask(context, fields) {
    const { filter, counts, total } = await planRedrive(context, { filter: letterFilterOf(fields) });
    if (total === 0)
      return { pointless: true, explanation: html`<p>No dead letter of these waits for a redrive.</p>` };
    const rate = fields.text("rate") ?? REDRIVE_DEFAULTS.rate;
    return {
      explanation: html`<p>This gives ${counted(total, "dead letter")} fresh attempts. Up to ${REDRIVE_DEFAULTS.canaries}
        go first, and if one fails again the rest stay here. An unknown outcome is reconciled before anything is sent.</p>
        ${causes(counts)}`,
      inputs: html`${pinned(filter.through)}<div class="pair">
        ${input("At most", "count", fields.text("count") ?? total, html`type="number" min="1" required`)}
        ${input("Rate, a second", "rate", rate, html`type="number" min="0.01" step="any" required`)}</div>`,
    };
  },
  async perform(context, fields, author, watch) {
    const limits = { count: fields.parsed("count", parseWhole), rate: fields.parsed("rate", parseRate) };
    return endingOf(await redrive(context, { filter: letterFilterOf(fields), ...limits }, author, watch));
  },
};

export const correctAction: Action = {
  title: "Redrive with a corrected body",
  verb: "Redrive",
  back: BACK,
  async ask(context, fields) {
    const letter = await showLetter(context, parseWhole(fields.required("id")));
    return {
      explanation: html`<p>Dead letter #${letter.id} keeps its place in any group, and runs with this body.</p>
        ${letter.reason && notice("warn", [letter.reason])}`,
      inputs: html`<label>Body<textarea name="body" rows="12" spellcheck="false" required>${fields.text("body") ?? letter.body}</textarea></label>
        <label class="choice"><input type="checkbox" name="newKey"><span>Let it change the job's key.</span></label>`,
    };
  },
  async perform(context, fields, author, watch) {
    const request = {
      filter: letterFilterOf(fields),
      correctedBody: fields.required("body"),
      newKey: fields.text("newKey") === "on",
    };
    return endingOf(await redrive(context, request, author, watch));
  },
};

export const discardAction: Action = {
  title: "Discard dead letters",
  verb: "Discard for good",
  back: BACK,
  isFinal: true,
  async ask(context, fields) {
    const { filter, counts, expected } = await planDiscard(context, letterFilterOf(fields));
    return {
      pointless: expected.discarded === 0,
      explanation: html`<p>A discarded job never runs. Its key stays taken, so a later event with that key does not run either.</p>
        ${causes(counts)}${notice("warn", discardWords(expected, true))}`,
      inputs: pinned(filter.through),
    };
  },
  async perform(context, fields, author, watch) {
    const report = await discard(context, letterFilterOf(fields), author, watch);
    const isComplete = !report.stopped && Object.keys(report.left).length === 0;
    return { tone: isComplete ? "good" : "warn", lines: discardWords(report) };
  },
};
