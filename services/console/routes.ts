import { fileURLToPath } from "node:url";
import { serveStatic } from "@hono/node-server/serve-static";
import { type Context as Exchange, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { getCookie, setCookie } from "hono/cookie";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import type { Logger } from "pino";
import { DefinitionError } from "../app/errors.ts";
import type { Context } from "../operations/context.ts";
import { Refusal } from "../operations/errors.ts";
import { explain } from "../operations/explain.ts";
import { pause } from "../runtime/timing.ts";
import type { Action } from "./actions/action.ts";
import { pauseAction, replayMissingAction, resumeAction } from "./actions/consumers.ts";
import { correctAction, discardAction, redriveAction } from "./actions/dead-letters.ts";
import { reconcileAction, resolveAction, resumeGroupAction, skipAction } from "./actions/waiting-work.ts";
import { Fields } from "./fields.ts";
import { hasSession, isToken, loopbackOnly, sameOriginOnly, startSession, strictHeaders } from "./guards.ts";
import { layout } from "./layout.ts";
import { deadLetterPage, deadLettersPage } from "./pages/dead-letters.ts";
import { confirmPage, problemPage, runPage, signInPage } from "./pages/dialogs.ts";
import { jobPage } from "./pages/job.ts";
import { auditPage, groupsPage, unknownPage } from "./pages/lists.ts";
import { overviewPage } from "./pages/overview.ts";
import type { Page } from "./parts.ts";
import type { Run, Runs } from "./runs.ts";

const PAGES: Record<string, (context: Context, fields: Fields, active: Run[]) => Promise<Page>> = {
  "/": overviewPage,
  "/dead-letters": deadLettersPage,
  "/dead-letter": deadLetterPage,
  "/job": jobPage,
  "/unknown": unknownPage,
  "/groups": groupsPage,
  "/audit": auditPage,
};

const ACTIONS: Record<string, Action> = {
  redrive: redriveAction,
  correct: correctAction,
  discard: discardAction,
  reconcile: reconcileAction,
  resolve: resolveAction,
  "resume-group": resumeGroupAction,
  skip: skipAction,
  pause: pauseAction,
  resume: resumeAction,
  "replay-missing": replayMissingAction,
};

/** A corrected body of 1 MiB, with every byte percent-encoded. */
const MAX_FORM_BYTES = 4 * 2 ** 20;
/** A change that is refused within this time returns to its form, with what was typed. */
const QUICK_ANSWER_MS = 1000;
const ACTOR_COOKIE = "onceward_actor";

const queryOf = (c: Exchange): string => new URL(c.req.url).search;

function requireToken(app: Hono, token: string): void {
  app.post("/sign-in", async (c) => {
    const fields = new Fields(queryOf(c), await c.req.text());
    if (!isToken(fields.text("token")?.trim() ?? "", token)) {
      return c.html(layout(signInPage(`/sign-in${queryOf(c)}`, "That is not the token.")), 401);
    }
    await startSession(c, token);
    const next = fields.text("next") ?? "";
    return c.redirect(/^\/[\w-][!-~]*$/.test(next) ? next : "/", 303);
  });
  app.use(async (c, next) => {
    if (await hasSession(c, token)) return next();
    const target = `/sign-in?next=${encodeURIComponent(c.req.path + queryOf(c))}`;
    return c.html(layout(signInPage(target)), 401);
  });
}

export function consoleApp(parts: { context: Context; runs: Runs; token?: string; log: Logger }): Hono {
  const { context, runs, token, log } = parts;
  const app = new Hono();
  const show = async (c: Exchange, page: Page, status?: ContentfulStatusCode): Promise<Response> =>
    c.html(await layout(page, context.topology), status, { "cache-control": "no-store" });

  app.use(
    strictHeaders,
    ...(token ? [] : [loopbackOnly]),
    sameOriginOnly,
    bodyLimit({ maxSize: MAX_FORM_BYTES, onError: (c) => c.text("That form is over 4 MiB.", 413) }),
  );
  const root = fileURLToPath(new URL("./public", import.meta.url));
  app.get("/static/*", serveStatic({ root, rewriteRequestPath: (path) => path.slice("/static".length) }));
  if (token) requireToken(app, token);

  for (const [path, page] of Object.entries(PAGES)) {
    app.get(path, async (c) => show(c, await page(context, new Fields(queryOf(c)), runs.active)));
  }

  for (const [name, action] of Object.entries(ACTIONS)) {
    const path = `/confirm/${name}`;
    const ask = async (c: Exchange, fields: Fields, problems?: readonly string[]): Promise<Response> => {
      const form = { target: path + queryOf(c), fields, actor: getCookie(c, ACTOR_COOKIE), problems };
      return show(c, confirmPage(action, await action.ask(context, fields), form), problems ? 422 : 200);
    };
    app.get(path, (c) => ask(c, new Fields(queryOf(c))));
    app.post(path, async (c) => {
      const fields = new Fields(queryOf(c), await c.req.text());
      const author = { actor: fields.required("name"), reason: fields.required("reason") };
      const run = runs.start(action.title, action.back, (watch) =>
        action.perform(context, fields, author, watch),
      );
      await Promise.race([run.ended, pause(QUICK_ANSWER_MS)]);
      if (run.ending?.tone === "bad") return ask(c, fields, run.ending.lines);
      setCookie(c, ACTOR_COOKIE, author.actor, { httpOnly: true, sameSite: "Strict" });
      return c.redirect(`/runs/${run.id}`, 303);
    });
  }

  app.get("/runs/:id", (c) => {
    const run = runs.find(c.req.param("id"));
    const forgotten =
      "The console has restarted since. If that change was still under way, start it again: it carries on.";
    return run ? show(c, runPage(run)) : show(c, problemPage("No longer known", forgotten), 404);
  });
  app.post("/runs/:id/stop", async (c) => {
    const run = runs.find(c.req.param("id"));
    run?.stop();
    await run?.ended;
    return c.redirect(run ? `/runs/${run.id}` : "/", 303);
  });

  app.notFound((c) => show(c, problemPage("No such page", "Nothing is at this address."), 404));
  app.onError((error, c) => {
    if (error instanceof Refusal || error instanceof DefinitionError) {
      return show(c, problemPage("That cannot be done", error.message), 400);
    }
    log.warn({ path: c.req.path, reason: explain(error) }, "the console could not answer");
    return show(c, problemPage("The console could not answer", explain(error)), 503);
  });
  return app;
}
