import { html } from "hono/html";
import type { Action, Question } from "../actions/action.ts";
import type { Fields } from "../fields.ts";
import { actions, button, type Content, type Html, input, live, notice, type Page } from "../parts.ts";
import type { Run } from "../runs.ts";

const dialog = (title: string, content: Content): Html =>
  html`<section class="card dialog stack"><h1>${title}</h1>${content}</section>`;

export function confirmPage(
  action: Action,
  question: Question,
  {
    target,
    fields,
    actor,
    problems,
  }: { target: string; fields: Fields; actor?: string; problems?: readonly string[] },
): Page {
  const cancel = button(action.back, question.pointless ? "Back" : "Cancel");
  const form = html`<form class="stack" method="post" action="${target}">
    ${question.inputs}
    ${input("Why", "reason", fields.text("reason"), html`required maxlength="1000"`)}
    ${input("Your name", "name", fields.text("name") ?? actor, html`required maxlength="100"`)}
    <p class="muted">Both go into the audit list.</p>
    ${actions(html`<button class="button ${action.isFinal ? "danger" : "primary"}">${action.verb}</button>`, cancel)}
  </form>`;
  const content = [
    problems && notice("bad", problems),
    question.explanation,
    question.pointless ? actions(cancel) : form,
  ];
  return { title: action.title, section: action.back, body: dialog(action.title, content) };
}

export function runPage({ id, title, back, progress, ending }: Run): Page {
  const content = ending
    ? [notice(ending.tone, ending.lines), actions(button(back, "Continue", "primary"))]
    : [
        notice("info", [progress]),
        html`<progress aria-label="Under way"></progress>
        <p class="muted">It goes on if you leave this page.</p>
        <form method="post" action="/runs/${id}/stop"><button class="button" id="stop">Stop</button></form>`,
      ];
  return { title, section: back, body: dialog(title, ending ? content : live(content)) };
}

export function signInPage(target: string, problem?: string): Page {
  const form = html`${problem && notice("bad", [problem])}
    <form class="stack" method="post" action="${target}">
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
