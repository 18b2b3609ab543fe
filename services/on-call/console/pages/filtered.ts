import { html } from "hono/html";
import { DefinitionError } from "../../../app/errors.ts";
import { type Context, consumerNames } from "../../operations/context.ts";
import { Refusal } from "../../operations/errors.ts";
import { tenantMeantBy } from "../../operations/spellings.ts";
import type { Fields } from "../fields.ts";
import { type Content, type Html, heading, input, live, notice, type Page, select } from "../parts.ts";

/** A page's filters without the blanks that pasting brings, so that its links and buttons carry what its list shows. */
export async function tidyFilters(context: Context, fields: Fields): Promise<Fields> {
  const tenant = fields.text("tenant");
  return fields.with({
    tenant: tenant && (await tenantMeantBy(context, tenant)),
    name: fields.text("name")?.trim(),
    type: fields.text("type")?.trim(),
  });
}

/** A list under its filters. A filter that is refused is named, and the form stays as it was typed. */
export async function filteredPage(
  { title, section, lead, form }: { title: string; section: string; lead: Content; form: Content },
  results: () => Promise<Content>,
): Promise<Page> {
  const page = (content: Content): Page => ({
    title,
    section,
    body: html`${heading(title, lead)}${form}${content}`,
  });
  try {
    return page(live(await results()));
  } catch (error) {
    if (!(error instanceof Refusal || error instanceof DefinitionError)) throw error;
    return { ...page(notice("bad", [error.message])), status: 400 };
  }
}

export const hasTenants = ({ topology }: Pick<Context, "topology">): boolean =>
  topology.consumers.some(({ perTenant }) => perTenant);

export const consumerSelect = ({ topology }: Context, fields: Fields): Html =>
  select(
    "Consumer",
    "consumer",
    fields.text("consumer"),
    consumerNames(topology).map((name) => [name]),
  );

export const tenantInput = (context: Context, fields: Fields): Content =>
  (hasTenants(context) || fields.text("tenant")) && input("Tenant", "tenant", fields.text("tenant"));

export const timeInputs = (fields: Fields): Html[] => [
  input("Since", "since", fields.text("since"), html`placeholder="2h or 2026-03-01"`),
  input("Until", "until", fields.text("until"), html`placeholder="15m"`),
];
