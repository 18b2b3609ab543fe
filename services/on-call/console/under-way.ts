import { html } from "hono/html";
import { inTransaction } from "../../../db/connection.ts";
import { findClaim } from "../operations/claimed-letters.ts";
import type { Context } from "../operations/context.ts";
import { type Content, foreign } from "./parts.ts";
import { findRun, type Run } from "./runs.ts";

export const startedBy = ({ actor, reason }: Run): Content =>
  actor && html`Started by ${foreign(actor)}${reason && html`: ${foreign(reason)}`}`;

/** Other people's runs, for a page from which someone could act on the same things. */
export function underWay(runs: readonly Run[]): Content {
  const items = runs.map(
    (
      run,
    ) => html`<li><span><b>${run.title}</b> ${foreign(run.progress.join(" "))}<small>${startedBy(run)}</small></span>
      <a href="/runs/${run.id}">Follow</a></li>`,
  );
  return runs.length > 0 && html`<section class="notice info"><h2>Under way</h2><ul>${items}</ul></section>`;
}

/** The redrive that has yet to send this dead letter, if there is one. */
export async function claimOn(context: Context, letterId: number): Promise<Content> {
  const claim = await inTransaction(context.pool, (db) => findClaim(db, { ids: [letterId] }));
  const run = claim && (await findRun(context, claim.run.id));
  return run && underWay([run]);
}
