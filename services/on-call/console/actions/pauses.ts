import { html } from "hono/html";
import type { AuditSubject } from "../../../../db/audit.ts";
import { consumerNamed } from "../../../app/topology.ts";
import { type PauseResult, pauseWords, subjectVersion } from "../../operations/changes.ts";
import type { Author, Context } from "../../operations/context.ts";
import { consumerSubject, setPaused } from "../../operations/pause.ts";
import { scheduleNamed, scheduleSubject, setSchedulePaused } from "../../operations/schedules.ts";
import {
  otherConsumersWords,
  pauseTenant,
  resumeTenant,
  type TenantName,
  tenantPauseWords,
  tenantSubject,
} from "../../operations/tenants.ts";
import type { Fields } from "../fields.ts";
import { foreign, type Html } from "../parts.ts";
import type { Action } from "./action.ts";

/** Something that can be paused. Its name is the field that is named after its kind. */
interface Pausable {
  readonly kind: Parameters<typeof pauseWords>[0];
  readonly back: string;
  subject(context: Context, fields: Fields): AuditSubject | Promise<AuditSubject>;
  explain(name: Html, paused: boolean, context: Context, fields: Fields): Html;
  /** For one that its name alone does not identify. */
  resultWords?(context: Context, fields: Fields, paused: boolean, result: PauseResult): string;
  set(context: Context, fields: Fields, paused: boolean, author: Author): Promise<PauseResult>;
}

function pauseAndResume({
  kind,
  back,
  subject,
  explain,
  resultWords,
  set,
}: Pausable): [pause: Action, resume: Action] {
  const actionOf = (verb: string, paused: boolean): Action => ({
    title: `${verb} a ${kind}`,
    verb,
    back,
    ask: async (context, fields) => ({
      seen: await subjectVersion(context, await subject(context, fields)),
      explanation: html`<p>${explain(html`<b>${foreign(fields.required(kind))}</b>`, paused, context, fields)}</p>`,
    }),
    async perform(context, fields, author) {
      const result = await set(context, fields, paused, author);
      return {
        tone: result.changed ? "good" : "warn",
        lines: [
          resultWords?.(context, fields, paused, result) ??
            pauseWords(kind, fields.required(kind), paused, result),
        ],
      };
    },
  });
  return [actionOf("Pause", true), actionOf("Resume", false)];
}

export const [pauseAction, resumeAction] = pauseAndResume({
  kind: "consumer",
  back: "/",
  subject: ({ topology }, fields) =>
    consumerSubject(consumerNamed(topology, fields.required("consumer")).name),
  explain: (name, paused) =>
    paused
      ? html`All workers of ${name} finish what they have started and take nothing new. Its work waits.`
      : html`All workers of ${name} take messages again.`,
  set: (context, fields, paused, author) => setPaused(context, fields.required("consumer"), paused, author),
});

export const [pauseScheduleAction, resumeScheduleAction] = pauseAndResume({
  kind: "schedule",
  back: "/schedules",
  subject: async (context, fields) =>
    scheduleSubject((await scheduleNamed(context, fields.required("schedule"))).name),
  explain: (name, paused) =>
    paused
      ? html`The ticks of ${name} are passed over until it is resumed.`
      : html`${name} publishes again from its next tick.`,
  set: (context, fields, paused, author) =>
    setSchedulePaused(context, fields.required("schedule"), paused, author),
});

export const tenantNameOf = (fields: Fields): TenantName => ({
  consumer: fields.required("consumer"),
  tenant: fields.required("tenant"),
});

export const [pauseTenantAction, resumeTenantAction] = pauseAndResume({
  kind: "tenant",
  back: "/tenants",
  subject: (context, fields) => tenantSubject(context, tenantNameOf(fields)),
  explain(name, paused, context, fields) {
    const whose = html`${name} in <b>${fields.required("consumer")}</b>`;
    const others = otherConsumersWords(context, tenantNameOf(fields), paused);
    return paused
      ? html`The started jobs of ${whose} finish, and the rest wait. Other tenants carry on. ${others}`
      : html`The jobs of ${whose} run again. If it is down, one is tried now. ${others}`;
  },
  resultWords: (context, fields, paused, result) =>
    tenantPauseWords(context, tenantNameOf(fields), paused, result),
  set: (context, fields, paused, author) =>
    (paused ? pauseTenant : resumeTenant)(context, tenantNameOf(fields), author),
});
