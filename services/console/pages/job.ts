import { html } from "hono/html";
import type { HistoryKind } from "../../../db/schema.ts";
import type { Context } from "../../operations/context.ts";
import { findJobs, type JobStory } from "../../operations/job.ts";
import { historyWords, noJobWords, WAIT_WORDS } from "../../operations/words.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  button,
  type Content,
  empty,
  facts,
  foreign,
  type Html,
  heading,
  live,
  meaningBadges,
  type Page,
  stateBadge,
  type Tone,
  time,
} from "../parts.ts";

const TONES: Partial<Record<HistoryKind, Tone>> = {
  ...{ failed: "bad", crashed: "bad", invalid: "bad", exhausted: "bad", dead_lettered: "bad" },
  ...{ unknown: "warn", held: "warn", possible_duplicate: "warn" },
  ...{ redriven: "info", reconciled: "info", resolved_by_person: "info", reopened: "info" },
};

const step = (tone: Tone, at: Date, what: string, why?: string | null): Html =>
  html`<li class="${tone}"><b>${foreign(what)}</b> ${time(at)}${why && html`<p>${foreign(why)}</p>`}</li>`;

export const timeline = (history: JobStory["history"], first?: Content, last?: Content): Html =>
  html`<ol class="timeline">${first}${history.map((entry) =>
    step(TONES[entry.kind] ?? "quiet", entry.at, historyWords(entry), entry.reason),
  )}${last}</ol>`;

function storyCard(story: JobStory): Html {
  const { id, consumer, key, state, parked, resolvedAt } = story;
  const letters = story.deadLetters.map(
    (letter) =>
      html`<p><a href="${href("/dead-letter", { id: letter.id })}">#${letter.id}</a> ${meaningBadges(letter)}</p>`,
  );
  const summary = facts({
    Key: key === null ? "no readable key" : html`<code>${foreign(key)}</code>`,
    Job: html`<code>${id}</code>`,
    Group: story.groupId,
    "Attempts spent": story.attempts > 0 && story.attempts,
    "Outside call": story.resultKept
      ? "happened, not yet recorded"
      : story.outcomeUnknown && "may or may not have happened",
    Parked: parked && `waiting for ${WAIT_WORDS[parked.waitsFor]}`,
    "Dead letters": letters.length > 0 && letters,
  });
  const done = resolvedAt && state === "done" && step("good", resolvedAt, "done", "Its result is committed.");
  return html`<article class="card" aria-label="${consumer}">
    <div class="heading"><h2>${consumer} ${stateBadge(state)}</h2>
      ${story.outcomeUnknown && actions(button(href("/confirm/resolve", { consumer, key: id }), "Resolve"))}</div>
    <div class="pair">${summary}${timeline(story.history, step("quiet", story.createdAt, "first taken"), done)}</div>
  </article>`;
}

export async function jobPage(context: Context, fields: Fields): Promise<Page> {
  const asked = fields.required("key");
  const found = await findJobs(context, asked);
  // Links name a job by its ID, and its key leads on to the other consumers' jobs.
  const key = found.find((story) => story.id === asked)?.key ?? asked;
  const related = key === asked ? [] : await findJobs(context, key);
  const stories = [...found, ...related.filter((story) => story.id !== asked)];
  const body = live([
    heading(html`Job <code>${foreign(key)}</code>`, "This key's history across all consumers."),
    stories.length > 0 ? stories.map(storyCard) : empty("No such job", foreign(noJobWords(key))),
  ]);
  return { title: "Job", body };
}
