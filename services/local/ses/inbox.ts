import { Hono } from "hono";
import { html, raw } from "hono/html";
import { recipientsOf, type StoredEmail } from "./email.ts";

type Markup = ReturnType<typeof html>;

const LISTED = 200;
const PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-src 'self'; img-src data:";
/** An email runs no script, loads nothing and has no origin, even when it is opened on its own. */
const EMAIL_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:";

const STYLE = `
  * { box-sizing: border-box }
  body { margin: 0; height: 100vh; display: grid; grid-template: auto minmax(0, 1fr) / 22rem minmax(0, 1fr);
    font: 15px/1.45 system-ui, sans-serif; color: #18181b; overflow-wrap: anywhere }
  body > header { grid-column: 1 / -1; display: flex; gap: 1rem; align-items: baseline; padding: .8rem 1.2rem;
    background: #18181b; color: #d4d4d8 }
  body > header a { color: inherit } body > header span { flex: 1 } h1 { margin: 0; font-size: 1.1rem; color: #fff }
  nav { overflow: auto; border-right: 1px solid #e4e4e7 }
  nav a { display: block; padding: .7rem 1.2rem; border-bottom: 1px solid #e4e4e7; color: inherit; text-decoration: none }
  nav a > * { display: block; overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
  nav a:hover, nav a[aria-current=true] { background: #eef2ff }
  main { display: flex; flex-direction: column; overflow: auto } main > :not(iframe) { margin: 0; padding: .8rem 1.2rem }
  h2 { margin: 0; font-size: 1.2rem } small { color: #52525b; font-size: .85rem } pre { white-space: pre-wrap }
  iframe { flex: 1; min-height: 26rem; border: solid #e4e4e7; border-width: 1px 0 }
  @media (max-width: 45rem) { body { display: block } nav { max-height: 30vh } }`;

const timeOf = ({ at }: StoredEmail): string => new Date(at * 1000).toLocaleString();

const listed = (email: StoredEmail, isOpen: boolean): Markup =>
  html`<a href="/?id=${email.messageId}" aria-current="${String(isOpen)}">
    <strong>${email.subject}</strong><small>${recipientsOf(email).join(", ")}</small><small>${timeOf(email)}</small>
  </a>`;

const opened = (email: StoredEmail): Markup =>
  html`<div>
      <h2>${email.subject}</h2>
      <small>From ${email.from} to ${recipientsOf(email).join(", ")}, ${timeOf(email)}</small>
    </div>
    ${email.body.html && html`<iframe sandbox title="The email" src="/emails/${email.messageId}"></iframe>`}
    <details ${email.body.html ? "" : "open"}><summary>Plain text</summary><pre>${email.body.text}</pre></details>`;

function page(emails: StoredEmail[], open: StoredEmail | undefined): Markup {
  const newest = emails.slice(-LISTED).reverse();
  const count = emails.length === 1 ? "1 email" : `${emails.length} emails`;
  return html`<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
  ${open ? "" : html`<meta http-equiv="refresh" content="2">`}
  <title>Inbox</title><link rel="icon" href="data:,"><style>${raw(STYLE)}</style>
</head>
<body>
  <header>
    <h1>Inbox</h1><span>${count}${emails.length > LISTED ? `, the newest ${LISTED} listed` : ""}</span>
    <a href="/">Refresh</a><a href="/store">JSON</a>
  </header>
  <nav aria-label="Emails">${newest.map((email) => listed(email, email === open))}</nav>
  <main>${open ? opened(open) : html`<p>No email yet. What your app sends through SES appears here.</p>`}</main>
</body>
</html>`;
}

export function inboxRoutes(emails: StoredEmail[]): Hono {
  const withId = (id?: string): StoredEmail | undefined => emails.find((email) => email.messageId === id);
  return new Hono()
    .get("/store", (c) => c.json({ emails }))
    .get("/", (c) => {
      c.header("content-security-policy", PAGE_POLICY);
      return c.html(page(emails, withId(c.req.query("id")) ?? emails.at(-1)));
    })
    .get("/emails/:id", (c) => {
      const body = withId(c.req.param("id"))?.body.html;
      c.header("content-security-policy", EMAIL_POLICY);
      return body === undefined ? c.notFound() : c.html(body);
    });
}
