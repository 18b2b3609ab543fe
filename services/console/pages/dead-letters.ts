import { html } from "hono/html";
import type { LetterCount } from "../../../db/operations/dead-letters.ts";
import { type Context, consumerNames } from "../../operations/context.ts";
import {
  type Letter,
  listLetters,
  showLetter,
  summarizeLetters,
  totalOf,
} from "../../operations/dead-letters.ts";
import { parseWhole } from "../../operations/input.ts";
import { counted, duration, MEANING_WORDS, number, SOURCE_WORDS, visible } from "../../operations/words.ts";
import { FILTER_FIELDS, type Fields, href, letterFilterOf } from "../fields.ts";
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
  input,
  jobLink,
  live,
  meaningBadges,
  type Page,
  ROWS_A_PAGE,
  select,
  table,
  time,
} from "../parts.ts";
import { timeline } from "./job.ts";

const SECTION = "/dead-letters";

type Selection = Parameters<typeof href>[1];

const repairs = (selection: Selection, kind = "small"): Html[] => [
  button(href("/confirm/redrive", selection), "Redrive", kind),
  button(href("/confirm/discard", selection), "Discard", kind === "small" ? kind : ""),
];

function filterForm(context: Context, fields: Fields): Html {
  const consumers = consumerNames(context.topology).map((name) => [name]);
  const meanings = Object.entries(MEANING_WORDS)
    .filter(([meaning]) => meaning !== "completed" && meaning !== "given_up")
    .map(([meaning, { label }]) => [meaning, label]);
  const isFiltered = FILTER_FIELDS.some((name) => fields.text(name));
  return html`<form class="filters" action="${SECTION}">
    ${select("Consumer", "consumer", fields.text("consumer"), consumers)}
    ${select("Meaning", "meaning", fields.text("meaning"), meanings)}
    ${fields.text("cause") && input("Cause", "cause", fields.text("cause"))}
    ${input("Key", "key", fields.text("key"))}
    ${input("Since", "since", fields.text("since"), html`placeholder="2h or 2026-03-01"`)}
    ${input("Until", "until", fields.text("until"), html`placeholder="15m"`)}
    ${actions(html`<button class="button">Filter</button>`, isFiltered && button(SECTION, "Clear"))}
  </form>`;
}

function causesTable(counts: LetterCount[], selection: Selection): Content {
  const only = ({ consumer, cause, meaning }: LetterCount): Selection => ({
    ...selection,
    consumer,
    cause,
    meaning,
  });
  return [
    html`<h2>By cause</h2>`,
    table(counts.slice(0, ROWS_A_PAGE), {
      Count: (row) =>
        html`<b>${number(row.count)}</b>${row.redriving > 0 && html`<small>${number(row.redriving)} redriving</small>`}`,
      Cause: (row) => html`<a href="${href(SECTION, only(row))}">${foreign(row.cause)}</a>`,
      Consumer: (row) => row.consumer,
      Meaning: meaningBadges,
      Latest: (row) => time(row.lastDeadAt),
      Actions: (row) => actions(repairs(only(row))),
    }),
    counts.length > ROWS_A_PAGE &&
      html`<p class="muted">These are the ${ROWS_A_PAGE} largest of ${counted(counts.length, "cause")}. Filter to see others.</p>`,
  ];
}

const badgesOf = (letter: Letter): Html =>
  html`${meaningBadges(letter)} ${letter.redrivenAt && !letter.resolvedAt && badge("quiet", "redriving")}`;

const lettersTable = (letters: Letter[]): Html =>
  table(letters, {
    ID: ({ id }) => html`<a href="${href("/dead-letter", { id })}">#${id}</a>`,
    Key: (letter) => jobLink(letter.jobId, letter.key),
    Consumer: (letter) => letter.consumer,
    Cause: (letter) => foreign(letter.cause),
    Meaning: badgesOf,
    Attempts: (letter) => letter.attempts,
    "Total age": (letter) => duration(letter.ageSeconds),
    "Dead for": (letter) => duration(letter.deadSeconds),
  });

export async function deadLettersPage(context: Context, fields: Fields): Promise<Page> {
  const filter = letterFilterOf(fields);
  const selection = fields.pick(...FILTER_FIELDS);
  const counts = await summarizeLetters(context, filter);
  // The counts show where the matches start, which spares a search for rare ones.
  const start = counts.reduce((first, row) => Math.min(first, row.firstId), Number.MAX_SAFE_INTEGER);
  const after = fields.parsed("after", parseWhole) ?? start - 1;
  const found = await listLetters(context, { ...filter, after }, ROWS_A_PAGE + 1);
  const letters = found.slice(0, ROWS_A_PAGE);
  const results =
    counts.length === 0
      ? empty(
          "No dead letters",
          "A message that runs out of attempts, or is invalid, waits here until its job is resolved.",
        )
      : [
          causesTable(counts, selection),
          html`<div class="heading"><h2>${counted(totalOf(counts), "dead letter")}, oldest first</h2>
            ${actions(button(href("/confirm/redrive", selection), "Redrive all of these", "primary"))}</div>`,
          lettersTable(letters),
          found.length > ROWS_A_PAGE &&
            actions(button(href(SECTION, { ...selection, after: letters.at(-1)?.id }), "Next page")),
        ];
  const lead =
    "Messages whose job gave up. They do not expire, and the alarm stays on until each is resolved.";
  return {
    title: "Dead letters",
    section: SECTION,
    body: html`${heading("Dead letters", lead)}${filterForm(context, fields)}${live(results)}`,
  };
}

export async function deadLetterPage(context: Context, fields: Fields): Promise<Page> {
  const letter = await showLetter(context, parseWhole(fields.required("id")));
  const { id, meaning } = letter;
  const title = `Dead letter #${id}`;
  const buttons = !letter.resolvedAt &&
    !letter.redrivenAt && [
      repairs({ id, meaning }, "primary"),
      meaning !== "outcome_unknown" &&
        meaning !== "not_recorded" &&
        button(href("/confirm/correct", { id }), "Correct the body"),
    ];
  const summary = facts({
    Consumer: letter.consumer,
    Key: jobLink(letter.jobId, letter.key),
    Group: letter.groupId,
    Cause: foreign(letter.cause),
    "Last error": letter.reason && foreign(letter.reason),
    Tries: `${counted(letter.attempts, "attempt")}, ${counted(letter.receiveCount, "receive")}, ${counted(letter.redrives, "redrive")}`,
    "Total age": html`${duration(letter.ageSeconds)}, enqueued ${time(letter.enqueuedAt)}`,
    "Dead for": html`${duration(letter.deadSeconds)}, since ${time(letter.deadAt)}`,
    "Came from": SOURCE_WORDS[letter.source],
    Message: foreign(letter.messageId),
    Attributes: html`<code>${foreign(JSON.stringify(letter.attributes))}</code>`,
  });
  const body = live([
    heading(title, html`${badgesOf(letter)} ${MEANING_WORDS[meaning].advice}`, buttons),
    html`<div class="pair"><section class="card"><h2>Message</h2>${summary}</section>
      <section class="card"><h2>History</h2>${timeline(letter.history)}</section></div>
      <section class="card"><h2>Body</h2><pre>${visible(letter.body)}</pre></section>`,
  ]);
  return { title, section: SECTION, body };
}
