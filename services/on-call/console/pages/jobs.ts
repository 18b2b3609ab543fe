import { html } from "hono/html";
import { duration } from "../../../runtime/quantities.ts";
import type { Context } from "../../operations/context.ts";
import { parseTime } from "../../operations/input.ts";
import { listJobs } from "../../operations/job.ts";
import { NO_PROGRESS_SECONDS } from "../../operations/stalls.ts";
import { abridged, STATE_WORDS } from "../../operations/words.ts";
import { type Fields, href, oneOf } from "../fields.ts";
import {
  actions,
  button,
  type Content,
  empty,
  filters,
  foreign,
  heading,
  jobLink,
  live,
  type Page,
  pastTheEnd,
  ROWS_A_PAGE,
  select,
  standing,
  table,
  time,
} from "../parts.ts";
import { consumerSelect, filteredPage, hasTenants, tenantInput, timeInputs } from "./filtered.ts";

const SECTION = "/jobs";
const FILTERS = ["consumer", "state", "tenant", "since", "until"];
const CHECKPOINT_SHOWN = 300;

export function jobsPage(context: Context, fields: Fields): Promise<Page> {
  const isFiltered = FILTERS.some((name) => fields.text(name));
  const states = select("State", "state", fields.text("state"), Object.entries(STATE_WORDS));
  const form = filters(
    SECTION,
    isFiltered,
    consumerSelect(context, fields),
    states,
    tenantInput(context, fields),
    timeInputs(fields),
  );
  const lead =
    "Newest first. A job is listed once a worker has started it; search finds those that are still queued.";
  return filteredPage({ title: "Jobs", section: SECTION, lead, form }, async (): Promise<Content> => {
    const filter = {
      consumer: fields.text("consumer"),
      tenant: fields.text("tenant"),
      after: fields.text("after"),
      since: fields.parsed("since", parseTime),
      until: fields.parsed("until", parseTime),
      state: fields.parsed("state", oneOf(STATE_WORDS)),
    };
    const found = await listJobs(context, filter, ROWS_A_PAGE + 1);
    const jobs = found.slice(0, ROWS_A_PAGE);
    if (jobs.length === 0 && filter.after) return pastTheEnd(href(SECTION, fields.pick(...FILTERS)));
    // It takes queued jobs too, so it is offered even if none is listed.
    const cancelling =
      filter.consumer &&
      !filter.state &&
      actions(button(href("/confirm/cancel-jobs", fields.pick(...FILTERS)), "Cancel the open ones"));
    if (jobs.length === 0)
      return isFiltered
        ? [cancelling, empty("No job matches", "Try a wider filter.")]
        : empty("No jobs yet", "Publish an event, and its jobs appear here.");
    return [
      cancelling,
      table(jobs, {
        When: (job) => time(job.resolvedAt ?? job.updatedAt),
        Consumer: (job) => job.consumer,
        Key: (job) => jobLink(job.id, job.key),
        ...(hasTenants(context) && { Tenant: (job) => foreign(job.tenant ?? "–") }),
        State: (job) =>
          html`${standing(job)}${!job.resolvedAt && job.cause && html`<small>${foreign(job.cause)}</small>`}`,
      }),
      found.length > ROWS_A_PAGE &&
        actions(button(href(SECTION, { ...fields.pick(...FILTERS), after: jobs.at(-1)?.cursor }), "Older")),
    ];
  });
}

export async function longJobsPage(context: Context, fields: Fields): Promise<Page> {
  const after = fields.text("after");
  const found = await listJobs(context, { longerThan: NO_PROGRESS_SECONDS, after }, ROWS_A_PAGE + 1);
  const jobs = found.slice(0, ROWS_A_PAGE);
  const list = table(jobs, {
    Key: (job) => jobLink(job.id, job.key),
    Consumer: (job) => job.consumer,
    State: standing,
    Age: (job) => duration((Date.now() - job.createdAt.getTime()) / 1000),
    Checkpoint: ({ checkpoint }) =>
      checkpoint === null
        ? "–"
        : html`<code>${foreign(abridged(JSON.stringify(checkpoint), CHECKPOINT_SHOWN))}</code>`,
  });
  const none = after
    ? pastTheEnd("/long-jobs")
    : empty(
        "No long jobs",
        "A job appears here once its handler has called progress, or has run for minutes.",
      );
  const body = live([
    heading(
      "Long jobs",
      "Unfinished jobs that have saved their progress, or have run for minutes. A new attempt goes on from the checkpoint.",
    ),
    jobs.length > 0 ? list : none,
    found.length > ROWS_A_PAGE &&
      actions(button(href("/long-jobs", { after: jobs.at(-1)?.cursor }), "Older")),
  ]);
  return { title: "Long jobs", section: "/long-jobs", body };
}
