import { html } from "hono/html";
import { DATABASE_DOWN } from "../../operations/database-down.ts";
import { heading, notice, type Page } from "../parts.ts";

/** In place of a page that could not be read. Its script loads the page again once it can be. */
export function failurePage(error: string, { isDatabaseDown }: { isDatabaseDown: boolean }): Page {
  const title = isDatabaseDown ? "Cannot read the database" : "The console could not answer";
  const lines = isDatabaseDown ? [...Object.values(DATABASE_DOWN), `The error: ${error}`] : [error];
  const body = html`<div id="live" class="stack" data-failure="${title}">
    ${heading(title, "This page comes back by itself once it can be read.")}${notice("bad", lines)}
  </div>`;
  return { title, body };
}
