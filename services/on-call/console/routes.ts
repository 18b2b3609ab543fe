import { randomUUID } from "node:crypto";
import { type Context as AnyExchange, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { getCookie, setCookie } from "hono/cookie";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { getMimeType } from "hono/utils/mime";
import type { Logger } from "pino";
import { databaseAnswers } from "../../../db/sessions.ts";
import { DefinitionError } from "../../app/errors.ts";
import { bodyIdOf } from "../../app/identity.ts";
import { explain } from "../../runtime/explain.ts";
import type { Context } from "../operations/context.ts";
import { Refusal } from "../operations/errors.ts";
import type { Action } from "./actions/action.ts";
import { ACTIONS } from "./actions/index.ts";
import { readAssets } from "./assets.ts";
import { Fields } from "./fields.ts";
import { loopbackOnly, sameOriginOnly, strictHeaders } from "./guards.ts";
import { layout } from "./layout.ts";
import { deadLetterPage, deadLettersPage } from "./pages/dead-letters.ts";
import { confirmPage, problemPage, runPage } from "./pages/dialogs.ts";
import { failurePage } from "./pages/failure.ts";
import { tidyFilters } from "./pages/filtered.ts";
import { jobPage } from "./pages/job.ts";
import { jobsPage, longJobsPage } from "./pages/jobs.ts";
import { auditPage, groupsPage, unknownPage } from "./pages/lists.ts";
import { overviewPage } from "./pages/overview.ts";
import { tenantsPage } from "./pages/tenants.ts";
import { batchesPage, batchPage, schedulesPage, timersPage } from "./pages/time.ts";
import type { Page } from "./parts.ts";
import { findRun, type Runs } from "./runs.ts";
import { queryOf, REVIEW_FIELD, requireToken } from "./sign-in.ts";
import type { ConsoleEnvironment } from "./visitor.ts";

type Exchange = AnyExchange<ConsoleEnvironment>;
type Show = (c: Exchange, page: Page, status?: ContentfulStatusCode) => Promise<Response>;

const PAGES: Record<string, (context: Context, fields: Fields) => Promise<Page>> = {
  "/": overviewPage,
  "/jobs": jobsPage,
  "/job": jobPage,
  "/long-jobs": longJobsPage,
  "/dead-letters": deadLettersPage,
  "/dead-letter": deadLetterPage,
  "/unknown": unknownPage,
  "/groups": groupsPage,
  "/tenants": tenantsPage,
  "/timers": timersPage,
  "/schedules": schedulesPage,
  "/batches": batchesPage,
  "/batch": batchPage,
  "/audit": auditPage,
};

/** A corrected body of 1 MiB, with every byte percent-encoded. */
const MAX_FORM_BYTES = 4 * 2 ** 20;
/** A change that is refused within this time returns to its form, with what was typed. */
const QUICK_ANSWER_MS = 1500;
/** Short, since a deploy changes the files and not their names. */
const ASSET_CACHING = "private, max-age=60";
const ACTOR_COOKIE = "onceward_actor";

interface ConsoleParts {
  readonly context: Context;
  readonly runs: Runs;
  readonly log: Logger;
  /** Who may come in: this machine, whoever has the token, or the `user` that another server gives. */
  readonly access:
    | { readonly kind: "loopback" | "mounted" }
    | { readonly kind: "token"; readonly token: string };
}

function addAction(
  app: Hono<ConsoleEnvironment>,
  { context, runs }: ConsoleParts,
  show: Show,
  path: string,
  action: Action,
): void {
  async function ask(c: Exchange, fields: Fields, problems?: readonly string[]): Promise<Response> {
    const question = await action.ask(context, fields).catch((error) => {
      // What the form was about is gone, and the refusal has said so.
      if (problems && error instanceof Refusal) return { pointless: true, explanation: undefined };
      throw error;
    });
    const actor = { name: c.env.user?.name ?? getCookie(c, ACTOR_COOKIE), isFixed: c.env.user !== undefined };
    return show(
      c,
      confirmPage(action, question, { target: path + queryOf(c), fields, actor, problems }),
      problems ? 422 : 200,
    );
  }
  app.get(path, (c) => ask(c, new Fields(queryOf(c))));
  app.post(path, async (c) => {
    const form = await c.req.text();
    const fields = new Fields(queryOf(c), form);
    if (fields.text(REVIEW_FIELD) || action.needsReview?.(fields)) return ask(c, fields);
    const { user } = c.env;
    const author = {
      actor: user?.name ?? fields.required("name"),
      reason: fields.required("reason"),
      seen: fields.text("seen"),
    };
    // Each form that is shown has its own "form" field, so only the same one, sent again unchanged, gets the same ID.
    const id = fields.text("form") ? bodyIdOf(author.actor, path + queryOf(c) + form) : randomUUID();
    const { title, back } = action;
    await runs.startOnce({ id, title, back, actor: author.actor }, (watch) =>
      action.perform(context, fields, author, { ...watch, id }),
    );
    const { ending } = (await runs.awaitEnding(id, QUICK_ANSWER_MS)) ?? {};
    if (ending?.tone === "bad") return ask(c, fields, ending.lines);
    if (!user) setCookie(c, ACTOR_COOKIE, author.actor, { httpOnly: true, sameSite: "Strict" });
    return c.redirect(`/runs/${encodeURIComponent(action.runToShow?.(fields) ?? id)}`, 303);
  });
}

export function consoleApp(parts: ConsoleParts): Hono<ConsoleEnvironment> {
  const { context, access, log } = parts;
  const app = new Hono<ConsoleEnvironment>();
  const show: Show = async (c, page, status = page.status) => {
    const frame = { topology: context.topology, user: c.env.user, canSignOut: access.kind === "token" };
    return c.html(await layout(page, frame), status, { "cache-control": "no-store" });
  };

  app.use(
    strictHeaders,
    ...(access.kind === "loopback" ? [loopbackOnly] : []),
    sameOriginOnly,
    bodyLimit({ maxSize: MAX_FORM_BYTES, onError: (c) => c.text("That form is over 4 MiB.", 413) }),
  );
  for (const [name, text] of Object.entries(readAssets())) {
    app.get(`/static/${name}`, (c) =>
      c.body(text, 200, {
        "content-type": getMimeType(name) ?? "text/plain",
        "cache-control": ASSET_CACHING,
      }),
    );
  }
  if (access.kind === "token") requireToken(app, access.token, context.pool);
  else app.get("/sign-in", (c) => c.redirect("/", 303));
  app.use(async (c, next) => {
    const isChange = !["GET", "HEAD"].includes(c.req.method) || c.req.path.startsWith("/confirm/");
    if (!isChange || !c.env.user?.readOnly) return next();
    return show(
      c,
      problemPage("You can only look", "Your sign-in lets you see everything here, and change nothing."),
      403,
    );
  });

  for (const [path, page] of Object.entries(PAGES))
    app.get(path, async (c) =>
      show(c, await page(context, await tidyFilters(context, new Fields(queryOf(c))))),
    );
  for (const [name, action] of Object.entries(ACTIONS))
    addAction(app, parts, show, `/confirm/${name}`, action);

  app.get("/runs/:id", async (c) => {
    const run = await findRun(context, c.req.param("id"));
    return run
      ? show(c, runPage(run))
      : show(c, problemPage("No longer known", "The audit list says what it did."), 404);
  });

  app.notFound((c) => show(c, problemPage("No such page", "Nothing is at this address."), 404));
  app.onError(async (error, c) => {
    if (error instanceof Refusal || error instanceof DefinitionError) {
      return show(c, problemPage("That cannot be done", error.message), 400);
    }
    log.warn({ path: c.req.path, reason: explain(error) }, "the console could not answer");
    // To load a form's answer again would send the form again.
    if (c.req.method !== "GET")
      return show(c, problemPage("The console could not answer", explain(error)), 503);
    return show(
      c,
      failurePage(explain(error), { isDatabaseDown: !(await databaseAnswers(context.pool)) }),
      503,
    );
  });
  return app;
}
