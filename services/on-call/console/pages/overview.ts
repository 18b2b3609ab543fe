import { html } from "hono/html";
import { type ConsumerPlan, consumerNamed } from "../../../app/topology.ts";
import { counted, duration, number } from "../../../runtime/quantities.ts";
import { type Concern, concernsOf } from "../../operations/concerns.ts";
import type { Context } from "../../operations/context.ts";
import type { ChartPoint } from "../../operations/rates.ts";
import { quotaWords, settledWords } from "../../operations/result-words.ts";
import { type ConsumerStatus, readCharts, readStatus, type Status } from "../../operations/status.ts";
import { drainWords } from "../../operations/words.ts";
import { chart } from "../chart.ts";
import { href } from "../fields.ts";
import {
  badge,
  button,
  type Content,
  foreign,
  type Html,
  heading,
  live,
  notice,
  type Page,
  time,
} from "../parts.ts";
import { type Run, runsUnderWay } from "../runs.ts";

const CHART_SECONDS = 900;

const CONCERN_PAGES: Partial<Record<Concern["kind"], [path: string, label: string]>> = {
  dead_letters: ["/dead-letters", "See causes"],
  unknown: ["/unknown", "Settle"],
  paused_groups: ["/groups", "See groups"],
  paused: ["/confirm/resume", "Resume"],
  removed: ["/confirm/abandon", "Give up"],
  stalled: ["/jobs", "See jobs"],
  growing: ["/jobs", "See jobs"],
  failing: ["/jobs", "See jobs"],
  no_progress: ["/long-jobs", "See long jobs"],
  breaker: ["/jobs", "See jobs"],
  tenants: ["/tenants", "See tenants"],
  schedule: ["/schedules", "See schedules"],
  missing: ["/confirm/replay-missing", "Replay"],
};

const shown = (value: number | undefined): string => (value === undefined ? "–" : number(value));

function attention(status: Status, active: Run[]): Content {
  const concerns = concernsOf(status).map(
    ({ kind, consumer, text, since, lastError, lastErrorAt, advice }) => {
      const page = CONCERN_PAGES[kind];
      return html`<li><span><b>${consumer}</b> ${foreign(text)}
      ${since && html`<small>Since ${time(since)}</small>`}
      ${lastError && html`<small>Last error: ${foreign(lastError)} ${lastErrorAt && html`(${time(lastErrorAt)})`}</small>`}${advice && html`<small>${advice}</small>`}</span>
      ${page && html`<a href="${href(page[0], { consumer })}">${page[1]}</a>`}</li>`;
    },
  );
  const running = active.map(
    (run) =>
      html`<li><span><b>${run.title}</b> ${foreign(run.progress.join(" "))}</span><a href="/runs/${run.id}">Follow</a></li>`,
  );
  return [
    status.unreadable.length > 0 && notice("bad", status.unreadable),
    concerns.length > 0 &&
      html`<section class="notice warn"><h2>Needs a person</h2><ul>${concerns}</ul></section>`,
    running.length > 0 && html`<section class="notice info"><h2>Under way</h2><ul>${running}</ul></section>`,
    concerns.length + status.unreadable.length === 0 && notice("good", ["Nothing needs a person."]),
  ];
}

const node = (name: string, value: Content, unit: string, note: Content): Html =>
  html`<div class="node"><span>${name}</span><p><strong>${value}</strong> ${unit}</p><small>${note}</small></div>`;

const pipe = (rate: number | undefined, what: string): Html =>
  html`<div class="pipe ${Boolean(rate) && "flowing"}">${shown(rate)}/s <small>${what}</small></div>`;

const tally = (path: string, consumer: string, count: number | undefined, label: string): Html =>
  html`<a class="tally ${Boolean(count) && "bad"}" href="${href(path, { consumer })}">${label} <b>${shown(count)}</b></a>`;

function lane({ name, queue, work, drain, quota }: ConsumerStatus, plan: ConsumerPlan): Html {
  const sources = plan.subscriptions.map(({ topic }) => topic.id).join(", ") || plan.queue.name;
  const drainNote = drain.state === "draining" ? `drains in ${drainWords(drain)}` : drainWords(drain);
  const oldest = work?.oldestWithoutResultSeconds ?? null;
  const lastDay = [
    work && settledWords(work.settled),
    work?.resent && `${counted(work.resent, "lost event")} sent again`,
  ]
    .filter(Boolean)
    .join("; ");
  const isStill = work?.stall && work.stall.kind !== "old" && work.stall.kind !== "backlog";
  const lag = isStill ? "stalled" : (work?.stall ?? work?.growth) && "behind";
  const toggle = work?.paused ? "Resume" : "Pause";
  // Only `publish` knows what was sent, so nothing can be owed for another producer's events.
  const isExternal = plan.definition.events.every((event) => event.external);
  const owed = work && (oldest === null ? "none open" : `oldest ${duration(oldest)}`);
  const results = isExternal
    ? node("Results", "–", "", "sent from outside")
    : node("Results", shown(work?.withoutResult), "still owed", owed);
  return html`<article class="card lane ${isExternal && "external"}" aria-label="${name}">
    <div class="lane-head">
      <div><h2>${name}</h2><span class="muted">${plan.definition.ordered && "ordered, "}from ${sources}${quota && `; ${quotaWords(quota)}`}</span>
        ${work?.paused && badge("warn", "paused")} ${work?.breaker && badge("bad", "breaker open")} ${lag && badge("bad", lag)}</div>
      ${button(href(`/confirm/${toggle.toLowerCase()}`, { consumer: name }), toggle, "small")}
    </div>
    <div class="flow">
      ${pipe(work?.rates?.arrivalsPerSecond, "arrive")}
      ${node("Queue", shown(queue?.backlog), "waiting", queue && drainNote)}
      <div class="pipe ${Boolean(work?.rates?.completedPerSecond) && "flowing"}"></div>
      ${node("Workers", shown(queue?.inFlight), "in flight", `${shown(work?.rates?.failedPerSecond)}/s fail`)}
      ${pipe(work?.rates?.completedPerSecond, "commit")}
      ${results}
    </div>
    <div class="tallies">
      <a class="tally" href="${href("/jobs", { consumer: name })}">Jobs</a>
      ${tally("/dead-letters", name, work?.deadLetters, "Dead letters")}
      ${plan.definition.perform && tally("/unknown", name, work?.unknownOutcomes, "Unknown outcomes")}
      ${plan.definition.ordered && tally("/groups", name, work?.pausedGroups, "Paused groups")}
      ${lastDay && html`<span class="muted">Last 24 hours: ${lastDay}</span>`}
    </div>
  </article>`;
}

function chartsOf([name, points]: [string, ChartPoint[]]): Html {
  const span = duration(CHART_SECONDS);
  const valuesOf = (field: Exclude<keyof ChartPoint, "at">): (number | null)[] =>
    points.map((point) => point[field]);
  const done = { name: "done", tone: "good", values: valuesOf("completedPerSecond") } as const;
  const failed = { name: "failed", tone: "bad", values: valuesOf("failedPerSecond") } as const;
  return html`<article class="card"><h3>${name}</h3>
    ${chart("Jobs a second", [done, failed], span)}
    ${chart("Backlog", [{ name: "waiting", tone: "info", values: valuesOf("backlog") }], span)}
  </article>`;
}

export async function overviewPage(context: Context): Promise<Page> {
  const status = await readStatus(context);
  const { outbox, consumers } = status;
  // With no outbox in the status, the database is down.
  const charts = outbox ? [...(await readCharts(context, CHART_SECONDS))] : [];
  const active = outbox ? await runsUnderWay(context) : [];
  const owed = consumers.reduce((sum, { work }) => sum + (work?.withoutResult ?? 0), 0);
  const source =
    context.topology.transport === "sqs"
      ? node("Outbox", shown(outbox?.waiting), "waiting", outbox && `lag ${duration(outbox.lagSeconds)}`)
      : node("Postgres", shown(outbox ? owed : undefined), "owed", "with no relay");
  const content = [
    heading("Overview", html`As of ${time(status.at)}. Rates are over the last minute.`),
    attention(status, active),
    html`<section class="pipeline" aria-label="Pipeline">
      <div class="source">${source}</div>
      <div class="lanes">${consumers.map((one) => lane(one, consumerNamed(context.topology, one.name)))}</div>
    </section>`,
    charts.length > 0 &&
      html`<h2>Throughput and backlog</h2><div class="charts">${charts.map(chartsOf)}</div>`,
  ];
  // The notice has the error, so the line that stays in sight leaves it out.
  const problem = status.unreadable[0]?.split(": ")[0];
  return { title: "Overview", section: "/", body: live(content, problem) };
}
