import { html } from "hono/html";
import type { JobRow, JobState } from "../../../db/schema.ts";
import { type LetterCount, type Meaning, THROWN_FROM_NOWHERE } from "../../deliveries/dead-letters.ts";
import type { JobStory } from "../operations/job.ts";
import type { Obstacle, Wait } from "../operations/waits.ts";
import { MEANING_WORDS, stateWords, timeWords, visible } from "../operations/words.ts";
import { href } from "./fields.ts";

// Hono's `html` escapes every value that is put into it, and nothing here uses `raw`.

export type Html = ReturnType<typeof html>;
export type Content = Html | string | number | null | undefined | false | readonly Content[];
export type Tone = "good" | "warn" | "bad" | "info" | "quiet";

export interface Page {
  readonly title: string;
  /** The path of its entry in the navigation. */
  readonly section?: string;
  readonly body: Html;
  /** 200 by default. */
  readonly status?: 400;
}

export const ROWS_A_PAGE = 50;

/** Text that came from a message, a provider or a person. */
export const foreign = (text: string | null): Html => html`<bdi>${visible(text ?? "")}</bdi>`;

export const badge = (tone: Tone, text: string): Html => html`<span class="badge ${tone}">${text}</span>`;

export const time = (at: Date): Html => html`<time datetime="${at.toISOString()}">${timeWords(at)}</time>`;

export const button = (to: string, label: string, kind = ""): Html =>
  html`<a class="button ${kind}" href="${to}">${label}</a>`;

export const actions = (...buttons: Content[]): Html => html`<div class="actions">${buttons}</div>`;

export const heading = (title: Content, lead: Content, ...buttons: Content[]): Html =>
  html`<div class="heading"><div><h1>${title}</h1><p>${lead}</p></div>${actions(...buttons)}</div>`;

export const empty = (title: string, text: Content): Html =>
  html`<div class="card empty"><strong>${title}</strong><p>${text}</p></div>`;

export const notice = (tone: Tone, lines: readonly string[]): Html =>
  html`<div class="notice ${tone}" role="${tone === "bad" ? "alert" : "status"}">
    ${lines.map((line) => html`<p>${foreign(line)}</p>`)}
  </div>`;

/** The page's script keeps this part up to date. It shows `problem` wherever the page is scrolled. */
export const live = (content: Content, problem?: string): Html =>
  html`<div id="live" class="stack" data-problem="${problem}">${content}</div>`;

export const facts = (rows: Record<string, Content>): Html =>
  html`<dl class="facts">${Object.entries(rows).map(
    ([name, value]) => (value || value === 0) && html`<div><dt>${name}</dt><dd>${value}</dd></div>`,
  )}</dl>`;

/** On a phone each row becomes a card, whose cells show their `data-label`. */
export function table<Row>(rows: readonly Row[], columns: Record<string, (row: Row) => Content>): Html {
  const cells = Object.entries(columns);
  const rowOf = (row: Row): Html =>
    html`<tr>${cells.map(([label, cell]) => html`<td data-label="${label}"><div>${cell(row)}</div></td>`)}</tr>`;
  return html`<div class="card table"><table>
    <thead><tr>${cells.map(([label]) => html`<th scope="col" data-label="${label}">${label}</th>`)}</tr></thead>
    <tbody>${rows.map(rowOf)}</tbody>
  </table></div>`;
}

export const jobLink = (id: string, key: string | null): Html =>
  html`<a class="key" href="${href("/job", { key: id })}">${key === null ? "no readable key" : foreign(key)}</a>`;

/** To the story of a group or a key. */
export const storyLink = (text: string): Html =>
  html`<a class="key" href="${href("/job", { key: text })}">${foreign(text)}</a>`;

export const thrownFromNote = ({ thrownFrom }: LetterCount): Content =>
  thrownFrom !== THROWN_FROM_NOWHERE && html`<small><code>${foreign(thrownFrom)}</code></small>`;

const MEANING_TONES: Record<Meaning, Tone> = {
  completed: "good",
  given_up: "quiet",
  outcome_unknown: "warn",
  not_recorded: "warn",
  invalid: "bad",
  refused: "bad",
  never_tried: "info",
  safe_to_retry: "info",
};

export const meaningBadges = ({ meaning, blocksGroup }: { meaning: Meaning; blocksGroup: boolean }): Html =>
  html`${badge(MEANING_TONES[meaning], MEANING_WORDS[meaning].label)} ${blocksGroup && badge("bad", "blocking a group")}`;

const STATE_TONES: Record<JobState, Tone> = {
  running: "info",
  waiting: "info",
  unknown: "warn",
  held: "warn",
  exhausted: "bad",
  invalid: "bad",
  done: "good",
  discarded: "quiet",
  skipped: "quiet",
  cancelled: "quiet",
  expired: "warn",
  superseded: "quiet",
};

export const stateBadge = (job: Pick<JobRow, "state" | "neverRetry">): Html =>
  badge(STATE_TONES[job.state], stateWords(job));

function obstacleLink(on: Obstacle): Html {
  const link = (to: string, text: Content): Html => html`<a href="${to}">See ${text}</a>`;
  switch (on.kind) {
    case "job":
      return link(href("/job", { key: on.id }), "that job");
    case "group":
      return link(href("/job", { key: on.group }), "its group");
    case "tenant":
      return link(href("/tenants", { consumer: on.consumer, tenant: on.tenant }), foreign(on.tenant));
    case "consumer":
      return link("/", "the overview");
    case "unknown_outcomes":
      return link(href("/unknown", { consumer: on.consumer }), "unknown outcomes");
    case "dead_letters":
      return link(href("/dead-letters", { consumer: on.consumer }), "dead letters");
  }
}

export const waitReason = ({ because, until }: Wait): Html =>
  html`${because}${until && html`, at ${time(until)}`}`;

export const waitSince = ({ since, on }: Wait): Html =>
  html`<small>since ${time(since)}${on && html` · ${obstacleLink(on)}`}</small>`;

export const waitNote = (wait: Wait): Html => html`<small>${waitReason(wait)}</small>${waitSince(wait)}`;

/** A job that is done is green only if its outcome is good. */
export function standing(job: JobStory): Html {
  const { outcome, waiting } = job;
  if (outcome)
    return html`<span class="badge words ${outcome.good ? "good" : "bad"}">${foreign(outcome.text)}</span>`;
  return html`${job.isCancelling && [badge("quiet", "cancelled"), " "]}${stateBadge(job)}${waiting && waitNote(waiting)}`;
}

export const hidden = (name: string, value: Content): Html =>
  html`<input type="hidden" name="${name}" value="${value}">`;

/** A list's form. It keeps what was typed, also when that is refused. */
export function filters(path: string, isFiltered: boolean, ...controls: Content[]): Html {
  const buttons = actions(html`<button class="button">Filter</button>`, isFiltered && button(path, "Clear"));
  return html`<form class="filters" action="${path}">${controls}${buttons}</form>`;
}

export const input = (label: string, name: string, value: Content, more?: Html): Html =>
  html`<label>${label}<input name="${name}" value="${value}" autocomplete="off" ${more}></label>`;

export const select = (label: string, name: string, chosen: string | undefined, choices: string[][]): Html =>
  html`<label>${label}<select name="${name}"><option value="">All</option>${choices.map(
    ([value, text = value]) =>
      html`<option value="${value}" ${value === chosen && "selected"}>${text}</option>`,
  )}</select></label>`;

export const moreExist = (advice: string): Html =>
  html`<p class="muted">These are the first ${ROWS_A_PAGE}. ${advice}</p>`;

export const pastTheEnd = (first: string): Html =>
  empty("This is past the end", html`<a href="${first}">Go to the first page</a>`);
