import { html } from "hono/html";
import { listAudit } from "../../operations/audit.ts";
import type { Context } from "../../operations/context.ts";
import { listPausedGroups } from "../../operations/groups.ts";
import { parseWhole } from "../../operations/input.ts";
import { listUnknown } from "../../operations/unknown.ts";
import { detailWords, number } from "../../operations/words.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  button,
  empty,
  foreign,
  heading,
  jobLink,
  live,
  moreExist,
  type Page,
  ROWS_A_PAGE,
  stateBadge,
  table,
  time,
} from "../parts.ts";

const titled = (title: string, consumer?: string): string => (consumer ? `${title} of ${consumer}` : title);

export async function unknownPage(context: Context, fields: Fields): Promise<Page> {
  const consumer = fields.text("consumer");
  const jobs = await listUnknown(context, consumer, ROWS_A_PAGE + 1);
  const title = titled("Unknown outcomes", consumer);
  const list = table(jobs.slice(0, ROWS_A_PAGE), {
    Key: (job) => jobLink(job.id, job.key),
    Consumer: (job) => job.consumer,
    State: (job) => stateBadge(job.state),
    "First call": (job) => job.firstCallAt && time(job.firstCallAt),
    Reason: ({ reason, idempotencyKey }) =>
      html`${foreign(reason)}${idempotencyKey && html`<small>Idempotency key <code>${idempotencyKey}</code></small>`}`,
    Actions: ({ consumer, id: key, canReconcile }) =>
      actions(
        canReconcile && button(href("/confirm/reconcile", { consumer, key }), "Reconcile", "small"),
        button(href("/confirm/resolve", { consumer, key }), "Resolve", "small"),
      ),
  });
  const body = live([
    heading(
      title,
      "Outside calls that may or may not have happened. Workers keep asking the provider; a held job waits for you.",
    ),
    jobs.length > 0 ? list : empty("No unknown outcomes", "Every outside call has a known result."),
    jobs.length > ROWS_A_PAGE && moreExist("unknown list"),
  ]);
  return { title, section: "/unknown", body };
}

export async function groupsPage(context: Context, fields: Fields): Promise<Page> {
  const consumer = fields.text("consumer");
  const groups = await listPausedGroups(context, consumer, ROWS_A_PAGE + 1);
  const title = titled("Paused groups", consumer);
  const list = table(groups.slice(0, ROWS_A_PAGE), {
    Group: ({ group }) => html`<code>${group}</code>`,
    Consumer: (row) => row.consumer,
    Head: ({ head }) => html`${jobLink(head.id, head.key)}<small>${stateBadge(head.state)}</small>`,
    Reason: ({ head }) => foreign(head.reason),
    Waiting: ({ waiting }) => number(waiting),
    Since: ({ head }) => time(head.updatedAt),
    Actions: ({ consumer, group, head }) =>
      actions(
        head.state === "held"
          ? button(href("/confirm/resolve", { consumer, key: head.id }), "Resolve", "small")
          : button(href("/confirm/resume-group", { consumer, group, head: head.id }), "Resume", "small"),
        button(href("/confirm/skip", { consumer, group, head: head.id }), "Skip", "small"),
      ),
  });
  const body = live([
    heading(title, "Nothing in these groups runs ahead of its failed head. Other groups carry on."),
    groups.length > 0 ? list : empty("No paused groups", "Every group is free to move."),
    groups.length > ROWS_A_PAGE && moreExist("group list"),
  ]);
  return { title, section: "/groups", body };
}

export async function auditPage(context: Context, fields: Fields): Promise<Page> {
  const found = await listAudit(context, { after: fields.parsed("after", parseWhole) }, ROWS_A_PAGE + 1);
  const entries = found.slice(0, ROWS_A_PAGE);
  const list = table(entries, {
    When: (entry) => time(entry.at),
    Who: (entry) => foreign(entry.actor),
    What: (entry) => html`<b>${entry.action}</b><small>${foreign(detailWords(entry.detail))}</small>`,
    Consumer: (entry) => entry.consumer ?? "–",
    Why: (entry) => foreign(entry.reason),
  });
  const body = live([
    heading("Audit", "Who changed what, when and why, from here or from the command. Newest first."),
    entries.length > 0
      ? list
      : empty("No changes yet", "Redrives, discards, pauses and replays are kept here for good."),
    found.length > ROWS_A_PAGE && actions(button(href("/audit", { after: entries.at(-1)?.id }), "Older")),
  ]);
  return { title: "Audit", section: "/audit", body };
}
