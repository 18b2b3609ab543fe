import { html } from "hono/html";
import { counted, number } from "../../../runtime/quantities.ts";
import type { Context } from "../../operations/context.ts";
import { limitWords } from "../../operations/result-words.ts";
import { listTenants, type TenantStatus } from "../../operations/tenants.ts";
import { type Fields, href } from "../fields.ts";
import {
  actions,
  badge,
  button,
  type Content,
  empty,
  filters,
  foreign,
  type Html,
  input,
  moreExist,
  type Page,
  ROWS_A_PAGE,
  select,
  type Tone,
  table,
  time,
} from "../parts.ts";
import { consumerSelect, filteredPage } from "./filtered.ts";

const TONES: Record<TenantStatus["state"], Tone> = {
  well: "good",
  recovering: "info",
  failing: "warn",
  paused: "warn",
  down: "bad",
};

const stateOf = ({
  state,
  downSince,
  probeAt,
  pausedAt,
  pausedReason,
  lastError,
  givenUp,
}: TenantStatus): Html =>
  html`${badge(TONES[state], state)}
    ${state === "down" && downSince && probeAt && html`<small>since ${time(downSince)}, next tried ${time(probeAt)}</small>`}
    ${pausedAt && html`<small>since ${time(pausedAt)}</small>`}
    <small>${foreign(pausedReason ?? lastError)}</small>
    ${givenUp > 0 && html`<small>${counted(givenUp, "job")} given up in the last hour</small>`}`;

function actionsOf({ consumer, tenant, state }: TenantStatus): Html {
  const to = (action: string, label: string): Html =>
    button(href(`/confirm/${action}-tenant`, { consumer, tenant }), label, "small");
  return actions(
    state === "down" && to("resume", "Try now"),
    state === "paused" ? to("resume", "Resume") : to("pause", "Pause"),
    to("limit", "Limits"),
  );
}

export function tenantsPage(context: Context, fields: Fields): Promise<Page> {
  const filter = {
    consumer: fields.text("consumer"),
    tenant: fields.text("tenant"),
    failing: fields.text("show") === "failing",
  };
  const isFiltered = Object.values(filter).some(Boolean);
  const shown = select("Show", "show", fields.text("show"), [["failing", "Failing, down or paused"]]);
  const form = filters(
    "/tenants",
    isFiltered,
    consumerSelect(context, fields),
    input("Tenant", "tenant", filter.tenant),
    shown,
  );
  const page = {
    title: "Tenants",
    section: "/tenants",
    lead: "Busiest first. Each has its own limits and its own breaker.",
    form,
  };
  return filteredPage(page, async (): Promise<Content> => {
    const tenants = await listTenants(context, filter, ROWS_A_PAGE + 1);
    if (tenants.length === 0)
      return isFiltered
        ? empty("No tenant matches", "Try a wider filter.")
        : empty("No tenants yet", "A tenant appears with its first job.");
    return [
      table(tenants.slice(0, ROWS_A_PAGE), {
        Tenant: ({ consumer, tenant, deadLetters }) =>
          html`<a class="key" href="${href("/jobs", { consumer, tenant })}">${foreign(tenant)}</a>
            <small>${consumer}, <a href="${href("/dead-letters", { consumer, tenant })}">${counted(deadLetters, "dead letter")}</a></small>`,
        State: stateOf,
        Waiting: ({ waiting, waitingSince }) =>
          html`${number(waiting)}${waitingSince && html`<small>since ${time(waitingSince)}</small>`}`,
        Running: ({ running, attemptsPerSecond }) =>
          html`${number(running)}<small>${number(attemptsPerSecond)}/s</small>`,
        Limits: limitWords,
        Actions: actionsOf,
      }),
      tenants.length > ROWS_A_PAGE && moreExist("Filter to see others."),
    ];
  });
}
