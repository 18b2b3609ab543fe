import { html } from "hono/html";
import type { Topology } from "../app/topology.ts";
import type { Html, Page } from "./parts.ts";

const SECTIONS = {
  "/": "Overview",
  "/dead-letters": "Dead letters",
  "/unknown": "Unknown outcomes",
  "/groups": "Paused groups",
  "/audit": "Audit",
};

const navigation = ({ app, stage }: Topology, section?: string): Html => html`
  <span class="stage">${app.name} <b>${stage}</b></span>
  <nav aria-label="Pages">${Object.entries(SECTIONS).map(
    ([path, name]) => html`<a href="${path}" ${path === section && html`aria-current="page"`}>${name}</a>`,
  )}</nav>
  <form action="/job" role="search">
    <input type="search" name="key" aria-label="Find a job by its key" placeholder="Find a job by its key" required>
  </form>
  <button type="button" id="updates" aria-pressed="true" title="Turn live updates off or on" hidden>Live</button>`;

/** With no topology, as before signing in, it says nothing about the app. */
export const layout = ({ title, section, body }: Page, topology?: Topology): Html => html`<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <title>${title} · ${topology?.prefix ?? "Onceward"}</title>
    <link rel="icon" href="/static/icon.svg">
    <link rel="stylesheet" href="/static/base.css">
    <link rel="stylesheet" href="/static/parts.css">
    <link rel="stylesheet" href="/static/overview.css">
    <script type="module" src="/static/live.js"></script>
  </head>
  <body>
    <a class="skip" href="#main">Skip to the content</a>
    <header><div class="bar">
      <a class="brand" href="/"><img src="/static/icon.svg" alt="" width="24" height="24">Onceward</a>
      ${topology && navigation(topology, section)}
    </div></header>
    <main id="main" class="stack" tabindex="-1">
      <div id="stale" class="notice bad" role="alert" hidden>The console cannot refresh this page, so what it shows is out of date.</div>
      ${body}
    </main>
  </body>
</html>`;
