import { html } from "hono/html";
import type { HistoryKind } from "../../../../db/schema.ts";
import type { Context } from "../../operations/context.ts";
import type { JobStory } from "../../operations/job.ts";
import { historyCutWords } from "../../operations/result-words.ts";
import {
  type Chapter,
  CUT_WORDS,
  chaptersOf,
  eventWords,
  readStory,
  type Story,
  type StoryEvent,
} from "../../operations/story.ts";
import { isOverdue, OVERDUE_WORDS } from "../../operations/timers.ts";
import { historyWords, noJobWords, visible } from "../../operations/words.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  badge,
  button,
  type Content,
  empty,
  facts,
  foreign,
  type Html,
  heading,
  jobLink,
  live,
  meaningBadges,
  notice,
  type Page,
  standing,
  storyLink,
  type Tone,
  table,
  time,
  waitNote,
} from "../parts.ts";
import { timerActions } from "./time.ts";

const TONES: Partial<Record<HistoryKind, Tone>> = {
  failed: "bad",
  crashed: "bad",
  invalid: "bad",
  exhausted: "bad",
  dead_lettered: "bad",
  unknown: "warn",
  held: "warn",
  possible_duplicate: "warn",
  redriven: "info",
  reconciled: "info",
  resolved_by_person: "info",
  reopened: "info",
};

const step = (tone: Tone, at: Date, what: string, why?: string | null, stack?: string | null): Html =>
  html`<li class="${tone}"><b>${foreign(what)}</b> ${time(at)}${why && html`<p>${foreign(why)}</p>`}${stack && html`<pre class="frames">${visible(stack)}</pre>`}</li>`;

/** Only the latest failure shows its stack. */
export function timeline(history: JobStory["history"], first?: Content, last?: Content): Html {
  const latest = history.findLast(({ stack }) => stack);
  const cut = historyCutWords(history);
  return html`<ol class="timeline">${first}${cut && html`<li class="quiet"><p>${cut}</p></li>`}${history.map(
    (entry) =>
      step(
        TONES[entry.kind] ?? "quiet",
        entry.at,
        historyWords(entry),
        entry.reason,
        entry === latest ? entry.stack : null,
      ),
  )}${last}</ol>`;
}

function jobCard(job: JobStory): Html {
  const { id, consumer, key, state, resolvedAt, outcome } = job;
  const letters = job.deadLetters.map(
    (letter) =>
      html`<p><a href="${href("/dead-letter", { id: letter.id })}">#${letter.id}</a> ${meaningBadges(letter)}</p>`,
  );
  const summary = facts({
    Key: key === null ? "no readable key" : html`<code>${foreign(key)}</code>`,
    Job: html`<code>${id}</code>`,
    Group: job.groupId && storyLink(job.groupId),
    Tenant: job.tenant && foreign(job.tenant),
    "Attempts spent": job.attempts > 0 && job.attempts,
    "Outside call": job.resultKept
      ? "happened, not yet recorded"
      : job.outcomeUnknown && "may or may not have happened",
    "Superseded by": job.supersededBy && jobLink(job.supersededBy, "a later job"),
    Checkpoint: job.checkpoint !== null && html`<code>${foreign(JSON.stringify(job.checkpoint))}</code>`,
    "Dead letters": letters.length > 0 && letters,
  });
  const taken = job.isTaken && step("quiet", job.createdAt, "first taken");
  const done =
    resolvedAt &&
    state === "done" &&
    step(
      outcome?.good === false ? "bad" : "good",
      resolvedAt,
      "done",
      outcome?.text ?? "Its result is committed.",
    );
  const mayCancel = key !== null && !resolvedAt && !job.isCancelling && !job.resultKept;
  const buttons = [
    job.outcomeUnknown && button(href("/confirm/resolve", { consumer, key: id }), "Resolve"),
    mayCancel && button(href("/confirm/cancel-jobs", { consumer, key: id }), "Cancel job"),
  ].filter(Boolean);
  return html`<article class="card" id="${id}" aria-label="${consumer}">
    <div class="heading"><h3>${consumer} ${standing(job)}</h3>
      ${buttons.length > 0 && actions(buttons)}</div>
    <div class="pair">${summary}${timeline(job.history, taken, done)}</div>
  </article>`;
}

const chapter = ({ event, jobs }: Chapter, story: Story): Html => html`<section class="stack chapter">
  ${
    event &&
    html`<div class="heading"><div><h2>${event.type}</h2>
      <p>${time(event.at)} ${foreign(eventWords(event, story))} <small><code>${event.id}</code></small></p></div>
      ${event.state === "timer" && timerActions(event.id)}</div>`
  }
  ${jobs.map(jobCard)}
</section>`;

interface SummaryRow {
  readonly at: Date;
  readonly type?: string;
  /** What tells it from the story's other orders or bookings: its group, or else its key or its timer's name. */
  readonly about: Content;
  readonly consumer?: Content;
  readonly result: Content;
}

function jobRow(job: JobStory, event?: StoryEvent): SummaryRow {
  const group = job.groupId ?? event?.group;
  return {
    at: job.resolvedAt ?? job.createdAt,
    type: event?.type,
    about: group ? storyLink(group) : jobLink(job.id, job.key),
    consumer: html`<a href="#${job.id}">${job.consumer}</a>`,
    result: standing(job),
  };
}

/** What an event has to say besides its jobs. */
function eventRows({ state, at, type, group, timerName, changed, waits }: StoryEvent): SummaryRow[] {
  const about = group ? storyLink(group) : timerName && html`<code>${foreign(timerName)}</code>`;
  const row = { at, type, about };
  if (state === "cancelled" && changed) {
    const result = html`${badge("quiet", "cancelled")}<small>by ${foreign(changed.actor)}: ${foreign(changed.reason)}</small>`;
    return [{ ...row, at: changed.at, result }];
  }
  if (state === "timer") {
    const overdue = html`${badge("warn", "overdue")}<small>${OVERDUE_WORDS}</small>`;
    return [{ ...row, result: isOverdue(at) ? overdue : badge("quiet", "not due yet") }];
  }
  return waits.map((wait) => ({
    ...row,
    consumer: wait.consumer,
    result: [badge("info", "waiting"), waitNote(wait)],
  }));
}

/** The answer to "what happened?", before the detail. */
function summaryOf(chapters: readonly Chapter[]): Content {
  const rows = chapters.flatMap(({ event, jobs }) => [
    ...jobs.map((job) => jobRow(job, event)),
    ...(event ? eventRows(event) : []),
  ]);
  return (
    rows.length > 0 &&
    table(rows, {
      When: ({ at }) => time(at),
      Event: ({ type }) => type ?? "–",
      For: ({ about }) => about || "–",
      Consumer: ({ consumer }) => consumer ?? "–",
      Result: ({ result }) => result,
    })
  );
}

export async function jobPage(context: Context, fields: Fields): Promise<Page> {
  const asked = fields.required("key");
  const found = await readStory(context, asked);
  // Links name a job by its ID, and its key leads on to the other consumers' jobs.
  const key = found.jobs.find((job) => job.id === asked)?.key;
  const byKey = key ? await readStory(context, key) : undefined;
  const story = byKey?.jobs.some((job) => job.id === asked) ? byKey : found;
  const chapters = chaptersOf(story);
  const shown = key ?? asked.trim();
  const body = live([
    heading(
      html`What happened to <code>${foreign(shown)}</code>`,
      "Its events, jobs and timers, and what those published, in order.",
    ),
    story.isCut && notice("warn", [CUT_WORDS]),
    chapters.length > 0
      ? [summaryOf(chapters), chapters.map((one) => chapter(one, story))]
      : empty("No such job", html`${foreign(noJobWords(shown))} <a href="/jobs">See recent jobs</a>.`),
  ]);
  return { title: "Search", body };
}
