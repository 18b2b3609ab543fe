import { html } from "hono/html";
import type { AuditEntry } from "../../../../db/audit.ts";
import { MISSING_HEAD } from "../../../jobs/reasons.ts";
import { number } from "../../../runtime/quantities.ts";
import { listAudit } from "../../operations/audit.ts";
import { detailWords } from "../../operations/audit-words.ts";
import type { Context } from "../../operations/context.ts";
import { listPausedGroups, type PausedGroup } from "../../operations/groups.ts";
import { parseWhole } from "../../operations/input.ts";
import { listUnknown } from "../../operations/unknown.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  button,
  type Content,
  empty,
  foreign,
  heading,
  jobLink,
  live,
  moreExist,
  type Page,
  pastTheEnd,
  ROWS_A_PAGE,
  stateBadge,
  storyLink,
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
    State: (job) => stateBadge(job),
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
    jobs.length > ROWS_A_PAGE && moreExist("The next ones appear as these are settled."),
  ]);
  return { title, section: "/unknown", body };
}

/** Only what can move the group on. A head that is missing, or that no worker knows, has no repair here. */
function repairOf({ consumer, group, head, deadLetter: id }: PausedGroup): Content {
  if (head.state === "held")
    return button(href("/confirm/resolve", { consumer, key: head.id }), "Resolve", "small");
  if (head.state === "invalid")
    return id !== null && button(href("/confirm/correct", { id }), "Correct the body", "small");
  if (head.state !== "exhausted" || head.cause === MISSING_HEAD.cause) return false;
  return button(href("/confirm/resume-group", { consumer, group, head: head.id }), "Resume", "small");
}

export async function groupsPage(context: Context, fields: Fields): Promise<Page> {
  const consumer = fields.text("consumer");
  const groups = await listPausedGroups(context, consumer, ROWS_A_PAGE + 1);
  const title = titled("Paused groups", consumer);
  const list = table(groups.slice(0, ROWS_A_PAGE), {
    Group: ({ group }) => storyLink(group),
    Consumer: (row) => row.consumer,
    Head: ({ head }) => html`${jobLink(head.id, head.key)}<small>${stateBadge(head)}</small>`,
    Reason: ({ head }) => foreign(head.reason),
    Waiting: ({ waiting }) => number(waiting),
    Since: ({ head }) => time(head.updatedAt),
    Actions: (row) =>
      actions(
        repairOf(row),
        button(
          href("/confirm/skip", { consumer: row.consumer, group: row.group, head: row.head.id }),
          "Skip",
          "small",
        ),
      ),
  });
  const body = live([
    heading(title, "Nothing in these groups runs ahead of its failed head. Other groups carry on."),
    groups.length > 0 ? list : empty("No paused groups", "Every group is free to move."),
    groups.length > ROWS_A_PAGE && moreExist("The next ones appear as these move on."),
  ]);
  return { title, section: "/groups", body };
}

function linked({ action, detail: { run, job, batch } }: AuditEntry): Content {
  if (typeof batch === "string") return html`<a href="${href("/batch", { id: batch })}">${action}</a>`;
  if (typeof run === "string") return html`<a href="/runs/${encodeURIComponent(run)}">${action}</a>`;
  return typeof job === "string" ? html`<a href="${href("/job", { key: job })}">${action}</a>` : action;
}

export async function auditPage(context: Context, fields: Fields): Promise<Page> {
  const found = await listAudit(context, { after: fields.parsed("after", parseWhole) }, ROWS_A_PAGE + 1);
  const entries = found.slice(0, ROWS_A_PAGE);
  const list = table(entries, {
    When: (entry) => time(entry.at),
    Who: (entry) => foreign(entry.actor),
    What: (entry) => html`<b>${linked(entry)}</b><small>${foreign(detailWords(entry))}</small>`,
    Consumer: (entry) => entry.consumer ?? "–",
    Why: (entry) => foreign(entry.reason),
  });
  const body = live([
    heading("Audit", "Who changed what, when and why, from here or from the command. Newest first."),
    entries.length > 0
      ? list
      : fields.text("after")
        ? pastTheEnd("/audit")
        : empty("No changes yet", "Redrives, discards, pauses and replays are kept here for good."),
    found.length > ROWS_A_PAGE && actions(button(href("/audit", { after: entries.at(-1)?.id }), "Older")),
  ]);
  return { title: "Audit", section: "/audit", body };
}
