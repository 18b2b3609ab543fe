import { randomUUID } from "node:crypto";
import { html } from "hono/html";
import type { RedriveHold } from "../../queries/redrives.ts";
import type { Action, Question } from "../actions/action.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  button,
  type Content,
  foreign,
  type Html,
  hidden,
  input,
  live,
  notice,
  type Page,
} from "../parts.ts";
import type { Run } from "../runs.ts";
import { startedBy } from "../under-way.ts";

const dialog = (title: string, content: Content): Html =>
  html`<section class="card dialog stack"><h1>${title}</h1>${content}</section>`;

interface Form {
  readonly target: string;
  readonly fields: Fields;
  /** The name that the person gave last time, or that their sign-in fixes. */
  readonly actor: { readonly name?: string; readonly isFixed: boolean };
  readonly problems?: readonly string[];
}

export function confirmPage(
  action: Action,
  question: Question,
  { target, fields, actor, problems }: Form,
): Page {
  // Beside "Cancel it", a plain "Cancel" would be anyone's guess.
  const cancel = button(
    action.back,
    question.pointless || action.verb.startsWith("Cancel") ? "Back" : "Cancel",
  );
  const who = actor.isFixed
    ? html`<p class="muted">It goes into the audit list, under the name <b>${foreign(actor.name ?? "")}</b>.</p>`
    : html`${input("Your name", "name", fields.text("name") ?? actor.name, html`required maxlength="100"`)}
      <p class="muted">Both go into the audit list.</p>`;
  const form = html`<form class="stack" method="post" action="${target}">
    ${hidden("form", randomUUID())}${hidden("seen", question.seen)}
    ${question.inputs}
    ${input("Why", "reason", fields.text("reason"), html`required maxlength="1000"`)}
    ${who}
    ${actions(html`<button class="button ${action.isFinal ? "danger" : "primary"}">${action.verb}</button>`, cancel)}
  </form>`;
  const content = [
    problems && notice("bad", problems),
    question.explanation,
    question.pointless ? actions(cancel) : form,
  ];
  return { title: action.title, section: action.back, body: dialog(action.title, content) };
}

function holdButton({ kind, consumer, tenant }: RedriveHold): Html {
  if (kind === "consumer_paused") return button(href("/confirm/resume", { consumer }), `Resume ${consumer}`);
  if (kind === "group") return button(href("/groups", { consumer }), "See groups");
  if (kind === "breaker_open") return button("/", "See the overview");
  return html`<a class="button words" href="${href("/tenants", { consumer, tenant })}"><span>See ${foreign(tenant)}</span></a>`;
}

export function runPage(run: Run): Page {
  const { id, title, back, progress, ending, isFollowing, holds = [] } = run;
  const note = isFollowing
    ? "It sends no more, and waits for the results of what it has sent."
    : "It goes on if you leave this page.";
  const underWay = html`<progress aria-label="Under way"></progress><p class="muted">${note}</p>`;
  const author = run.actor && html`<p class="muted">${startedBy(run)}</p>`;
  const content = ending
    ? [
        author,
        notice(isFollowing && ending.tone === "good" ? "info" : ending.tone, ending.lines),
        isFollowing && underWay,
        actions(
          button(back, "Continue", "primary"),
          ending.link && button(ending.link.to, ending.link.label),
          holds.map(holdButton),
        ),
      ]
    : [
        author,
        notice(holds.length > 0 ? "warn" : "info", progress),
        underWay,
        actions(button(href("/confirm/stop", { run: id }), "Stop"), holds.map(holdButton)),
      ];
  return { title, section: back, body: dialog(title, ending && !isFollowing ? content : live(content)) };
}

/** `kept` is a form that was submitted after the session had ended. */
export function signInPage(target: string, kept: [string, string][] = [], problem?: string): Page {
  const form = html`${problem && notice("bad", [problem])}
    ${kept.length > 0 && notice("info", ["Your session has ended, and nothing was changed. Sign in, and your form is still filled in."])}
    <form class="stack" method="post" action="${target}">
      ${kept.map(([name, value]) => hidden(name, value))}
      <label>Console token<input type="password" name="token" required autofocus autocomplete="current-password"></label>
      <p class="muted">It is the secret <code>ONCEWARD_CONSOLE_TOKEN</code>. The runbook shows how to read it.</p>
      ${actions(html`<button class="button primary">Sign in</button>`)}
    </form>`;
  return { title: "Sign in", body: dialog("Sign in", form) };
}

export const problemPage = (title: string, problem: string): Page => ({
  title,
  body: dialog(title, [notice("bad", [problem]), actions(button("/", "Go to the overview"))]),
});
