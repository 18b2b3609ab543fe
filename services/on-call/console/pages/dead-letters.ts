import { html } from "hono/html";
import type { LetterCount } from "../../../deliveries/dead-letters.ts";
import { counted, duration, number } from "../../../runtime/quantities.ts";
import type { Context } from "../../operations/context.ts";
import { MAX_INLINE_BYTES } from "../../operations/correction.ts";
import {
  type Letter,
  type LetterDetail,
  listLetters,
  showLetter,
  summarizeLetters,
  totalOf,
} from "../../operations/dead-letters.ts";
import { parseWhole } from "../../operations/input.ts";
import { MEANING_WORDS, SOURCE_WORDS, visible, withheldWords } from "../../operations/words.ts";
import { FILTER_FIELDS, type Fields, href, letterFilterOf } from "../fields.ts";
import {
  actions,
  badge,
  button,
  type Content,
  empty,
  facts,
  filters,
  foreign,
  type Html,
  heading,
  input,
  jobLink,
  live,
  meaningBadges,
  type Page,
  pastTheEnd,
  ROWS_A_PAGE,
  select,
  table,
  thrownFromNote,
  time,
} from "../parts.ts";
import { runsUnderWay } from "../runs.ts";
import { claimOn, underWay } from "../under-way.ts";
import { consumerSelect, filteredPage, tenantInput, timeInputs } from "./filtered.ts";
import { timeline } from "./job.ts";

const SECTION = "/dead-letters";

type Selection = Parameters<typeof href>[1];

const repairs = (selection: Selection, kind = "small"): Html[] => [
  button(href("/confirm/redrive", selection), "Redrive", kind),
  button(href("/confirm/discard", selection), "Discard", kind === "small" ? kind : ""),
];

const isFiltered = (fields: Fields): boolean => FILTER_FIELDS.some((name) => fields.text(name));

function filterForm(context: Context, fields: Fields): Html {
  const meanings = Object.entries(MEANING_WORDS)
    .filter(([meaning]) => meaning !== "completed" && meaning !== "given_up")
    .map(([meaning, { label }]) => [meaning, label]);
  return filters(
    SECTION,
    isFiltered(fields),
    consumerSelect(context, fields),
    tenantInput(context, fields),
    select("Meaning", "meaning", fields.text("meaning"), meanings),
    fields.text("cause") && input("Cause", "cause", fields.text("cause")),
    fields.text("thrownFrom") && input("Thrown from", "thrownFrom", fields.text("thrownFrom")),
    input("Key", "key", fields.text("key")),
    timeInputs(fields),
  );
}

function causesTable(counts: LetterCount[], selection: Selection): Content {
  const only = ({ consumer, cause, thrownFrom, meaning }: LetterCount): Selection => ({
    ...selection,
    consumer,
    cause,
    thrownFrom,
    meaning,
  });
  return [
    html`<h2>By cause</h2>`,
    table(counts.slice(0, ROWS_A_PAGE), {
      Count: (row) =>
        html`<b>${number(row.count)}</b>${row.redriving > 0 && html`<small>${number(row.redriving)} redriving</small>`}`,
      Cause: (row) =>
        html`<a href="${href(SECTION, only(row))}">${foreign(row.cause)}</a>${thrownFromNote(row)}`,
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

async function matches(context: Context, fields: Fields): Promise<Content> {
  const filter = letterFilterOf(fields);
  const selection = fields.pick(...FILTER_FIELDS);
  const counts = await summarizeLetters(context, filter);
  if (counts.length === 0) {
    return isFiltered(fields)
      ? empty("No dead letter matches", html`<a href="${SECTION}">Clear the filter</a> to see any others.`)
      : empty(
          "No dead letters",
          "A message that runs out of attempts, or is invalid, waits here until its job is resolved.",
        );
  }
  // The counts show where the matches start, which spares a search for rare ones.
  const start = counts.reduce((first, row) => Math.min(first, row.firstId), Number.MAX_SAFE_INTEGER);
  const after = fields.parsed("after", parseWhole) ?? start - 1;
  const found = await listLetters(context, { ...filter, after }, ROWS_A_PAGE + 1);
  const letters = found.slice(0, ROWS_A_PAGE);
  return [
    causesTable(counts, selection),
    html`<div class="heading"><h2>${counted(totalOf(counts), "dead letter")}, oldest first</h2>
      ${actions(button(href("/confirm/redrive", selection), "Redrive all of these", "primary"))}</div>`,
    letters.length > 0 ? lettersTable(letters) : pastTheEnd(href(SECTION, selection)),
    found.length > ROWS_A_PAGE &&
      actions(button(href(SECTION, { ...selection, after: letters.at(-1)?.id }), "Next page")),
  ];
}

export function deadLettersPage(context: Context, fields: Fields): Promise<Page> {
  const lead =
    "Messages whose job gave up. They do not expire, and the alarm stays on until each is resolved.";
  const page = { title: "Dead letters", section: SECTION, lead, form: filterForm(context, fields) };
  return filteredPage(page, async () => [
    underWay((await runsUnderWay(context)).filter(({ back }) => back === SECTION)),
    await matches(context, fields),
  ]);
}

const bodyCard = (title: string, body: string, note?: Content): Html =>
  html`<section class="card"><h2>${title}</h2>${note}<pre>${visible(body)}</pre></section>`;

/** The letter keeps the body that failed last, which is either one of a correction. */
function bodiesOf({ id, body, withheldBytes, correction }: LetterDetail): Html[] {
  if (!correction)
    return [bodyCard("Body", body, withheldBytes && html`<p>${withheldWords(id, withheldBytes)}</p>`)];
  return [
    bodyCard("Corrected body", correction.after),
    bodyCard("Body before the correction", correction.before),
  ];
}

export async function deadLetterPage(context: Context, fields: Fields): Promise<Page> {
  const letter = await showLetter(context, parseWhole(fields.required("id")), MAX_INLINE_BYTES);
  const { id, meaning } = letter;
  const title = `Dead letter #${id}`;
  const buttons = !letter.resolvedAt &&
    !letter.redrivenAt && [
      repairs({ id, meaning }, "primary"),
      !letter.withheldBytes &&
        meaning !== "outcome_unknown" &&
        meaning !== "not_recorded" &&
        button(href("/confirm/correct", { id }), "Correct the body"),
    ];
  const summary = facts({
    Consumer: letter.consumer,
    Key: jobLink(letter.jobId, letter.key),
    Group: letter.groupId,
    Tenant: letter.tenant && foreign(letter.tenant),
    Cause: foreign(letter.cause),
    "Last error": letter.reason && foreign(letter.reason),
    "Thrown from": letter.thrownFrom && html`<code>${foreign(letter.thrownFrom)}</code>`,
    Tries: [
      counted(letter.attempts, "attempt"),
      ...(letter.receiveCount > 0 ? [counted(letter.receiveCount, "receive")] : []),
      counted(letter.redrives, "redrive"),
    ].join(", "),
    "Total age": html`${duration(letter.ageSeconds)}, enqueued ${time(letter.enqueuedAt)}`,
    "Dead for": html`${duration(letter.deadSeconds)}, since ${time(letter.deadAt)}`,
    "Came from": SOURCE_WORDS[letter.source],
    Message: foreign(letter.messageId),
    Attributes: html`<code>${foreign(JSON.stringify(letter.attributes))}</code>`,
  });
  const body = live([
    heading(title, html`${badgesOf(letter)} ${MEANING_WORDS[meaning].advice}`, buttons),
    await claimOn(context, id),
    html`<div class="pair"><section class="card"><h2>Message</h2>${summary}</section>
      <section class="card"><h2>History</h2>${timeline(letter.history)}</section></div>`,
    bodiesOf(letter),
  ]);
  return { title, section: SECTION, body };
}
