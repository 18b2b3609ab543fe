import { html } from "hono/html";
import { consumerNamed } from "../../app/topology.ts";
import type { Context } from "../../operations/context.ts";
import { Refusal } from "../../operations/errors.ts";
import { type GroupName, resumeGroup, skipHead } from "../../operations/groups.ts";
import { parseJson } from "../../operations/input.ts";
import { findJobs, type JobView } from "../../operations/job.ts";
import { reconcileNow, resolveUnknown, type Verdict } from "../../operations/unknown.ts";
import { VERDICT_WORDS } from "../../operations/words.ts";
import { type Fields, oneOf } from "../fields.ts";
import { facts, foreign, type Html, jobLink, stateBadge } from "../parts.ts";
import { type Action, done } from "./action.ts";

const VERDICT_LABELS: Record<Verdict["outcome"], string> = {
  happened: "It happened",
  not_happened: "It did not happen",
  discarded: "Nobody can tell: discard it",
};

async function jobWithId(context: Context, id: string): Promise<JobView> {
  const job = (await findJobs(context, id)).find((story) => story.id === id);
  if (!job) throw new Refusal("There is no such job.");
  return job;
}

const about = (job: JobView, text: string): Html =>
  html`<p>${text}</p>${facts({
    Consumer: job.consumer,
    Group: job.groupId,
    Job: html`${jobLink(job.id, job.key)} ${stateBadge(job.state)}`,
    Reason: job.reason && foreign(job.reason),
  })}`;

const jobNameOf = (fields: Fields): { consumer: string; key: string } => ({
  consumer: fields.required("consumer"),
  key: fields.required("key"),
});

const groupNameOf = (fields: Fields): GroupName => ({
  consumer: fields.required("consumer"),
  group: fields.required("group"),
  headId: fields.required("head"),
});

export const reconcileAction: Action = {
  title: "Reconcile now",
  verb: "Ask the provider",
  back: "/unknown",
  ask: async (context, fields) => ({
    explanation: about(
      await jobWithId(context, fields.required("key")),
      "A worker asks the provider whether this call happened.",
    ),
  }),
  async perform(context, fields, author) {
    await reconcileNow(context, jobNameOf(fields), author);
    return done("A worker will ask the provider now.");
  },
};

export const resolveAction: Action = {
  title: "Resolve an unknown outcome",
  verb: "Resolve",
  back: "/unknown",
  isFinal: true,
  async ask(context, fields) {
    const job = await jobWithId(context, fields.required("key"));
    // Giving up the head of a group is a skip, which has its own confirmation.
    const offered = Object.entries(VERDICT_LABELS).filter(
      ([outcome]) => outcome !== "discarded" || !job.groupId,
    );
    const choices = offered.map(
      ([outcome, label]) => html`<label class="choice">
        <input type="radio" name="outcome" value="${outcome}" required ${fields.text("outcome") === outcome && "checked"}>
        <span>${label}<small>${VERDICT_WORDS[outcome as Verdict["outcome"]]}</small></span></label>`,
    );
    const result = html`<label>If it happened: the JSON that perform would have returned
      <textarea name="result" rows="3" spellcheck="false">${fields.text("result")}</textarea></label>`;
    return {
      explanation: about(
        job,
        "Look at the provider's own records first. A wrong answer repeats the call or loses it.",
      ),
      inputs: html`<fieldset><legend>What happened to the call?</legend>${choices}</fieldset>
        ${consumerNamed(context.topology, job.consumer).definition.record && result}`,
    };
  },
  async perform(context, fields, author) {
    const outcome = oneOf(VERDICT_WORDS)(fields.required("outcome"));
    const result =
      outcome === "happened" ? fields.parsed("result", (text) => parseJson(text, "The result")) : undefined;
    await resolveUnknown(context, jobNameOf(fields), { outcome, result }, author);
    return done(VERDICT_WORDS[outcome]);
  },
};

export const resumeGroupAction: Action = {
  title: "Resume a group",
  verb: "Resume",
  back: "/groups",
  ask: async (context, fields) => ({
    explanation: about(
      await jobWithId(context, fields.required("head")),
      "This head gets fresh attempts. Its followers run after it, in order.",
    ),
  }),
  async perform(context, fields, author) {
    await resumeGroup(context, groupNameOf(fields), author);
    return done("The head will run again, and then its followers in order.");
  },
};

export const skipAction: Action = {
  title: "Skip the head of a group",
  verb: "Skip for good",
  back: "/groups",
  isFinal: true,
  async ask(context, fields) {
    const head = await jobWithId(context, fields.required("head"));
    return {
      explanation: about(head, "This head will never run. Its followers run without it, in order."),
      inputs:
        (head.outcomeUnknown || head.resultKept) &&
        html`<label class="choice"><input type="checkbox" name="accept" required>
          <span>I accept that its outside call ${head.resultKept ? "happened" : "may have happened"} and stays unrecorded.</span></label>`,
    };
  },
  async perform(context, fields, author) {
    await skipHead(
      context,
      { ...groupNameOf(fields), acceptUnrecorded: fields.text("accept") === "on" },
      author,
    );
    return done("Skipped the head. Its followers will run in order.");
  },
};
