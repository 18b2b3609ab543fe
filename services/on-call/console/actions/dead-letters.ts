import { html } from "hono/html";
import { inTransaction } from "../../../../db/connection.ts";
import type { LetterCount } from "../../../deliveries/dead-letters.ts";
import { counted, number } from "../../../runtime/quantities.ts";
import { LettersClaimed } from "../../operations/claimed-letters.ts";
import type { Author, Context } from "../../operations/context.ts";
import { MAX_INLINE_BYTES } from "../../operations/correction.ts";
import { pinSelection, showLetter } from "../../operations/dead-letters.ts";
import { discard, discardPlanWords, discardWords, planDiscard } from "../../operations/discard.ts";
import { Refusal } from "../../operations/errors.ts";
import { parseRate, parseWhole, REDRIVE_DEFAULTS } from "../../operations/input.ts";
import { planRedrive, type RedriveRequest, startRedrive } from "../../operations/redrive.ts";
import { NONE_WAITS } from "../../operations/redrive-report.ts";
import { advanceRedrive } from "../../operations/redrive-steps.ts";
import { withheldWords } from "../../operations/words.ts";
import type { Ending } from "../../queries/submissions.ts";
import { letterFilterOf } from "../fields.ts";
import {
  type Content,
  foreign,
  type Html,
  hidden,
  input,
  meaningBadges,
  notice,
  table,
  thrownFromNote,
} from "../parts.ts";
import { findRun } from "../runs.ts";
import { claimOn, underWay } from "../under-way.ts";
import type { Action } from "./action.ts";

const BACK = "/dead-letters";
const CAUSES_SHOWN = 10;

const causes = (counts: readonly LetterCount[]): Content => [
  counts.length > 0 &&
    table(counts.slice(0, CAUSES_SHOWN), {
      Count: (row) => number(row.count),
      Consumer: (row) => row.consumer,
      Cause: (row) => [foreign(row.cause), thrownFromNote(row)],
      Meaning: meaningBadges,
    }),
  counts.length > CAUSES_SHOWN &&
    html`<p class="muted">And ${counted(counts.length - CAUSES_SHOWN, "more cause")}.</p>`,
];

/** Keeps dead letters that arrive while the person reads out of what they confirm. */
const pinned = (through?: number): Html => hidden("through", through);

/** Shows the run that has the letters, in place of a form that would be refused. */
const unlessClaimed =
  (ask: Action["ask"]): Action["ask"] =>
  (context, fields) =>
    ask(context, fields).catch(async (error) => {
      const run = error instanceof LettersClaimed && (await findRun(context, error.runId));
      if (!run) throw error;
      const explanation = html`<p>These include dead letters that a redrive has yet to send. Wait for it, or stop it first.</p>
        ${underWay([run])}`;
      return { pointless: true, explanation };
    });

/** The run's page shows the redrive from here on. Its first step is taken now, so that the page has news. */
async function started(context: Context, request: RedriveRequest, author: Author): Promise<Ending> {
  const id = await startRedrive(context, request, author);
  if (id) await advanceRedrive(context, id);
  return { tone: id ? "good" : "warn", lines: [id ? "It has started." : NONE_WAITS] };
}

export const redriveAction: Action = {
  title: "Redrive dead letters",
  verb: "Redrive",
  back: BACK,
  ask: unlessClaimed(async (context, fields) => {
    const { filter, counts, total, version } = await planRedrive(context, { filter: letterFilterOf(fields) });
    if (total === 0)
      return { pointless: true, explanation: html`<p>No dead letter of these waits for a redrive.</p>` };
    const rate = fields.text("rate") ?? REDRIVE_DEFAULTS.rate;
    return {
      seen: version,
      explanation: html`<p>This gives ${counted(total, "dead letter")} fresh attempts. Up to ${REDRIVE_DEFAULTS.canaries}
        go first, and if one fails again the rest stay here. An unknown outcome is reconciled before anything is sent.</p>
        ${causes(counts)}`,
      inputs: html`${pinned(filter.through)}<div class="pair">
        ${input("At most", "count", fields.text("count") ?? total, html`type="number" min="1" required`)}
        ${input("Rate, a second", "rate", rate, html`type="number" min="0.01" step="any" required`)}</div>`,
    };
  }),
  perform(context, fields, author, { id }) {
    const limits = { count: fields.parsed("count", parseWhole), rate: fields.parsed("rate", parseRate) };
    return started(context, { id, filter: letterFilterOf(fields), ...limits }, author);
  },
};

export const correctAction: Action = {
  title: "Redrive with a corrected body",
  verb: "Redrive",
  back: BACK,
  async ask(context, fields) {
    const id = parseWhole(fields.required("id"));
    // The version first, so that a change between the two reads makes the form stale.
    const { version, counts } = await inTransaction(context.pool, (db) =>
      pinSelection(db, context, { ids: [id] }),
    );
    const letter = await showLetter(context, id, MAX_INLINE_BYTES);
    if (letter.withheldBytes) throw new Refusal(withheldWords(letter.id, letter.withheldBytes));
    if (counts.length === 0)
      return {
        pointless: true,
        explanation: html`<p>Dead letter #${letter.id} no longer waits for a redrive.</p>`,
      };
    return {
      seen: version,
      explanation: html`<p>Dead letter #${letter.id} runs with this body. It keeps its place in any group, unless the body names another.</p>
        ${await claimOn(context, id)}${letter.reason && notice("warn", [`Last error: ${letter.reason}`])}`,
      inputs: html`<label>Body<textarea name="body" rows="12" spellcheck="false" required>${fields.text("body") ?? letter.body}</textarea></label>
        <label class="choice"><input type="checkbox" name="newKey" ${fields.text("newKey") && "checked"}><span>Let it change the job's key, group, tenant or singleton.</span></label>`,
    };
  },
  perform(context, fields, author, { id }) {
    const request = {
      id,
      filter: letterFilterOf(fields),
      correctedBody: fields.required("body"),
      newKey: fields.text("newKey") === "on",
    };
    return started(context, request, author);
  },
};

export const discardAction: Action = {
  title: "Discard dead letters",
  verb: "Discard for good",
  back: BACK,
  isFinal: true,
  ask: unlessClaimed(async (context, fields) => {
    const plan = await planDiscard(context, letterFilterOf(fields));
    const { filter, counts, expected, version } = plan;
    return {
      seen: version,
      pointless: expected.discarded === 0,
      explanation: html`<p>A discarded job never runs.</p>
        ${causes(counts)}${notice("warn", discardPlanWords(plan))}`,
      inputs: pinned(filter.through),
    };
  }),
  async perform(context, fields, author, watch) {
    const report = await discard(context, letterFilterOf(fields), author, watch);
    const isComplete = !report.stopped && report.goneMeanwhile === 0 && Object.keys(report.left).length === 0;
    return { tone: isComplete ? "good" : "warn", lines: discardWords(report) };
  },
};
