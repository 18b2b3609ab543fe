import { html } from "hono/html";
import { counted, number } from "../../../runtime/quantities.ts";
import { type BatchStatus, batchStatus, listBatches, MORE_WAITS_WORDS } from "../../operations/batches.ts";
import type { Context } from "../../operations/context.ts";
import { parseWhole } from "../../operations/input.ts";
import { listSchedules } from "../../operations/schedules.ts";
import { isOverdue, listTimers, OVERDUE_WORDS } from "../../operations/timers.ts";
import type { Batch } from "../../queries/batches.ts";
import { type Fields, href } from "../fields.ts";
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
  live,
  moreExist,
  type Page,
  pastTheEnd,
  ROWS_A_PAGE,
  storyLink,
  table,
  time,
  waitReason,
  waitSince,
} from "../parts.ts";
import { filteredPage } from "./filtered.ts";

export const timerActions = (id: string): Html =>
  actions(
    button(href("/confirm/run-timer", { id }), "Send now", "small"),
    button(href("/confirm/cancel-timer", { id }), "Cancel", "small"),
  );

export function timersPage(context: Context, fields: Fields): Promise<Page> {
  const filter = { name: fields.text("name"), type: fields.text("type") };
  const isFiltered = Boolean(filter.name ?? filter.type);
  const form = filters(
    "/timers",
    isFiltered,
    input("Name starts with", "name", filter.name),
    input("Type", "type", filter.type),
  );
  const page = {
    title: "Timers",
    section: "/timers",
    lead: "Events that are published for later, earliest first.",
    form,
  };
  return filteredPage(page, async (): Promise<Content> => {
    const timers = await listTimers(context, filter, ROWS_A_PAGE + 1);
    if (timers.length === 0)
      return isFiltered
        ? empty("No timer matches", "Try a wider filter.")
        : empty("No timers", "An event that is published with a time waits here.");
    return [
      table(timers.slice(0, ROWS_A_PAGE), {
        Due: ({ dueAt }) => [time(dueAt), isOverdue(dueAt) && html`<small>${OVERDUE_WORDS}</small>`],
        Type: ({ type, eventId }) => html`<a href="${href("/job", { key: eventId })}">${type}</a>`,
        Name: ({ name }) => html`<code>${foreign(name ?? "–")}</code>`,
        Actions: ({ eventId }) => timerActions(eventId),
      }),
      timers.length > ROWS_A_PAGE && moreExist("Filter to see others."),
    ];
  });
}

export async function schedulesPage(context: Context, fields: Fields): Promise<Page> {
  const start = fields.text("name");
  const schedules = await listSchedules(context, { name: start }, ROWS_A_PAGE + 1);
  const hasMore = schedules.filter(({ isDefined }) => !isDefined).length > ROWS_A_PAGE;
  const tones = { active: "good", paused: "warn", overdue: "bad" } as const;
  const list = table(hasMore ? schedules.slice(0, -1) : schedules, {
    Name: ({ name, type }) => html`<b>${foreign(name)}</b><small>${type}</small>`,
    When: ({ cron, timeZone }) => html`<code>${cron}</code><small>${timeZone}</small>`,
    "Last run": ({ lastTickAt, lastManualRun: run }) =>
      run && (!lastTickAt || run.at > lastTickAt)
        ? html`${time(run.at)}<small>by ${foreign(run.actor)}, <a href="${href("/job", { key: run.eventId })}">see its jobs</a></small>`
        : lastTickAt
          ? time(lastTickAt)
          : "never",
    "Next run": ({ nextTickAt }) => (nextTickAt ? time(nextTickAt) : "–"),
    State: ({ state, pausedAt, pausedReason, failure }) =>
      html`${badge(tones[state], state)}${pausedAt && html`<small>since ${time(pausedAt)}</small>`}<small>${foreign(pausedReason ?? failure)}</small>`,
    Actions: ({ name: schedule, state }) =>
      actions(
        button(href("/confirm/run-schedule", { schedule }), "Run now", "small"),
        state === "paused"
          ? button(href("/confirm/resume-schedule", { schedule }), "Resume", "small")
          : button(href("/confirm/pause-schedule", { schedule }), "Pause", "small"),
      ),
  });
  const none = start
    ? empty("No schedule matches", "Try a wider filter.")
    : empty("No schedules", "The app defines none, and has set none.");
  const body = html`${heading("Schedules", "Events that are published by the clock.")}
    ${(start || hasMore) && filters("/schedules", Boolean(start), input("Name starts with", "name", start))}
    ${live([schedules.length > 0 ? list : none, hasMore && moreExist("Filter to see others.")])}`;
  return { title: "Schedules", section: "/schedules", body };
}

const progressOf = ({ total, done, givenUp, open }: Batch): Html =>
  html`<progress max="${Math.max(1, total)}" value="${total === 0 ? 1 : done + givenUp}" aria-label="Finished"></progress>
    <small>${number(done)} done, ${number(givenUp)} given up and ${number(open)} open, of ${number(total)}</small>`;

const batchBadge = ({ state, givenUp, open }: Batch): Html =>
  badge(
    state === "open" ? "info" : state === "cancelled" ? "quiet" : givenUp + open > 0 ? "warn" : "good",
    state,
  );

const batchActions = ({ id, state }: Batch, kind = ""): Content =>
  state === "open" && [
    button(href("/confirm/run-batch", { id }), "Finish now", kind),
    button(href("/confirm/cancel-batch", { id }), "Cancel", kind),
  ];

export async function batchesPage(context: Context): Promise<Page> {
  const open = await listBatches(context, false, ROWS_A_PAGE + 1);
  const ended = (await listBatches(context, true, ROWS_A_PAGE + 1)).filter(({ state }) => state !== "open");
  const batches = [...open, ...ended];
  const list = table(batches.slice(0, ROWS_A_PAGE), {
    Started: ({ createdAt }) => time(createdAt),
    Events: ({ id, type, whenFinished }) =>
      html`<a href="${href("/batch", { id })}">${type}</a><small>then ${whenFinished}</small>`,
    Progress: progressOf,
    State: batchBadge,
    Actions: (batch) => actions(batchActions(batch, "small")),
  });
  const body = live([
    heading("Batches", "Lists of events that publish one more when all are finished. Open ones come first."),
    batches.length > 0 ? list : empty("No batches", "publishAll with whenFinished makes one."),
    batches.length > ROWS_A_PAGE && moreExist("onceward batch list --all --limit <n> lists the older ones."),
  ]);
  return { title: "Batches", section: "/batches", body };
}

const waitsOfBatch = ({ waits, hasMoreWaits }: BatchStatus): Content => [
  html`<h2>What its events wait for</h2>`,
  table(waits, {
    Count: ({ events }) => number(events),
    Consumer: ({ consumer }) => consumer,
    Reason: (wait) => [waitReason(wait), waitSince(wait)],
    Story: ({ events, longestEventId: key }) =>
      html`<a href="${href("/job", { key })}">${events > 1 ? "The longest waiting" : "The event"}</a>`,
  }),
  hasMoreWaits && html`<p class="muted">${MORE_WAITS_WORDS}</p>`,
];

/** `deadLetters` has one more than a page if there is a next one. */
function lettersOfBatch({ id: batch, deadLetters, deadLetterCount }: BatchStatus): Content {
  const letters = deadLetters.slice(0, ROWS_A_PAGE);
  const list = table(letters, {
    ID: ({ id }) => html`<a href="${href("/dead-letter", { id })}">#${id}</a>`,
    Key: ({ key }) => (key === null ? "no readable key" : storyLink(key)),
    Consumer: ({ consumer }) => consumer,
    Cause: ({ cause }) => foreign(cause),
  });
  return [
    html`<h2>${counted(deadLetterCount, "dead letter")} that it waits for</h2>`,
    letters.length > 0 ? list : pastTheEnd(href("/batch", { id: batch })),
    deadLetters.length > ROWS_A_PAGE &&
      actions(button(href("/batch", { id: batch, after: letters.at(-1)?.id }), "Next")),
  ];
}

export async function batchPage(context: Context, fields: Fields): Promise<Page> {
  const after = fields.parsed("after", parseWhole);
  const batch = await batchStatus(context, fields.required("id"), ROWS_A_PAGE + 1, after);
  const summary = facts({
    Progress: progressOf(batch),
    Started: time(batch.createdAt),
    Ended: batch.endedAt && time(batch.endedAt),
    "Still owed by": batch.owed.map(({ consumer, events }) => `${consumer}: ${number(events)}`).join(", "),
    "Then publishes": html`<a href="${href("/job", { key: batch.id })}">${batch.whenFinished}</a>`,
  });
  const body = live([
    heading(`A batch of ${batch.type}`, batchBadge(batch), [
      batchActions(batch),
      batch.owed.length > 0 &&
        button(href("/confirm/cancel-jobs", { batch: batch.id }), "Call off its remaining events"),
    ]),
    html`<section class="card">${summary}</section>`,
    batch.waits.length > 0 && waitsOfBatch(batch),
    batch.deadLetterCount > 0 && lettersOfBatch(batch),
  ]);
  return { title: "Batch", section: "/batches", body };
}
