import type { Context as Exchange, Hono } from "hono";
import type { Pool } from "pg";
import { Fields } from "./fields.ts";
import { isToken } from "./guards.ts";
import { layout } from "./layout.ts";
import { signInPage } from "./pages/dialogs.ts";
import { Sessions } from "./sessions.ts";
import type { ConsoleEnvironment } from "./visitor.ts";

export const queryOf = (c: Exchange): string => new URL(c.req.url).search;

/** A form with this field is shown again, filled in, and not carried out. */
export const REVIEW_FIELD = "review";

/** Only a page of this console. */
function nextOf(c: Exchange): string {
  const next = c.req.query("next") ?? "";
  return /^\/[\w-][!-~]*$/.test(next) ? next : "/";
}

/** Everything that is added to the app after this needs a session. */
export function requireToken(app: Hono<ConsoleEnvironment>, token: string, pool: Pool): void {
  const sessions = new Sessions(pool, token);
  app.get("/sign-in", async (c) =>
    (await sessions.isOpen(c))
      ? c.redirect(nextOf(c), 303)
      : c.html(layout(signInPage(`/sign-in${queryOf(c)}`))),
  );
  app.post("/sign-in", async (c) => {
    const fields = new Fields(await c.req.text());
    const kept = fields.except("token");
    if (!isToken(fields.text("token")?.trim() ?? "", token))
      return c.html(layout(signInPage(`/sign-in${queryOf(c)}`, kept, "That is not the token.")), 401);
    await sessions.start(c);
    // After a 307 the browser posts the kept form to its own page.
    return c.redirect(nextOf(c), fields.text(REVIEW_FIELD) ? 307 : 303);
  });
  app.post("/sign-out", async (c) => {
    await sessions.end(c);
    return c.redirect("/sign-in", 303);
  });
  app.use(async (c, next) => {
    if (await sessions.isOpen(c)) return next();
    const isForm = c.req.method === "POST" && c.req.path.startsWith("/confirm/");
    const kept = isForm ? new Fields(await c.req.text(), `${REVIEW_FIELD}=on`).except("token") : [];
    const target = `/sign-in?next=${encodeURIComponent(c.req.path + queryOf(c))}`;
    return c.html(layout(signInPage(target, kept)), 401, { "cache-control": "no-store" });
  });
}
