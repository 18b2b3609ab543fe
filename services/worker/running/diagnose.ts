import type { Pool } from "pg";
import { databaseAnswers } from "../../../db/sessions.ts";
import { neverConnected } from "../../app/errors.ts";
import type { ConsumerPlan } from "../../app/topology.ts";
import type { Failure } from "../../jobs/inputs.ts";
import type { Tenant } from "../../tenants/tenant.ts";
import type { Breaker } from "../protecting/breaker.ts";
import { DeadlinePassed } from "./deadline.ts";
import { failureOf, isServerTrouble } from "./failure.ts";
import type { Handlers } from "./handlers.ts";

export interface Dependencies {
  readonly plan: ConsumerPlan;
  readonly pool: Pool;
  readonly breaker: Breaker;
  readonly handlers: Pick<Handlers, "probe">;
}

/** Whether the consumer's probe fails, which opens its breaker. */
async function probeFails({ breaker, handlers }: Dependencies): Promise<boolean> {
  try {
    await handlers.probe();
    return false;
  } catch (error) {
    breaker.open("provider", failureOf(error).label);
    return true;
  }
}

/** Says what the failure shows of the tenant. Its breaker is in the database, and the machine tells that one. */
async function withTenant(
  dependencies: Dependencies,
  tenant: Tenant,
  error: unknown,
  found: Failure,
): Promise<Failure> {
  const { plan, breaker } = dependencies;
  const failure: Failure =
    found.blame === "own" && neverConnected(error) ? { ...found, blame: "dependency" } : found;
  const { blame } = failure;
  if (blame === "hopeless" || blame === "later") return { ...failure, tenantWas: "answering" };
  if (blame !== "own" && blame !== "dependency") return failure;
  if (plan.definition.probe && (await probeFails(dependencies))) return { ...failure, blame: "dependency" };
  const isSilent = blame === "dependency" || failure.unknown || error instanceof DeadlinePassed;
  if (!isSilent) breaker.providerAnswered();
  else if (!plan.definition.probe && tenant.failures === 0) breaker.tenantFailed(tenant.name, failure.label);
  return { ...failure, tenantWas: isSilent ? "silent" : "answering" };
}

/** Finds out whose fault an error is, by asking the dependency if need be, and tells the breaker. */
export async function diagnose(
  dependencies: Dependencies,
  error: unknown,
  { unknown = false, tenant }: { unknown?: boolean; tenant?: Tenant } = {},
): Promise<Failure> {
  const { plan, pool, breaker } = dependencies;
  let failure = failureOf(error, { unknown });
  const hasHung = unknown && failure.blame === "own" && error instanceof DeadlinePassed;
  if (hasHung && plan.definition.sendsEmail)
    failure = {
      ...failure,
      reason: `SES is not answering: a send had no reply within ${plan.settings.timeoutSeconds} s.`,
    };
  // Such an error may come from a read through `db`, or from any other database.
  const hintsAtOutage = failure.blame === "own" && failure.label.split(" ").some(isServerTrouble);
  if (hintsAtOutage && !(await databaseAnswers(pool))) failure = { ...failure, blame: "database" };

  if (failure.blame === "database") breaker.databaseFailed(error, failure.label);
  if (tenant) return withTenant(dependencies, tenant, error, failure);
  if (failure.blame === "dependency") breaker.providerFailed(failure.label);
  if (failure.blame === "hopeless") breaker.providerAnswered();
  if (failure.blame !== "own") return failure;
  const outage: Failure = { ...failure, blame: "dependency" };
  if (plan.definition.probe) {
    if (await probeFails(dependencies)) return outage;
    // A provider may answer its probe while its real calls hang. The job may be the cause too, so it pays.
    if (hasHung) {
      breaker.providerFailed(failure.label);
      return failure;
    }
  } else if (failure.unknown) {
    // With no probe, a run of lost answers is the only sign of an outage.
    breaker.providerFailed(failure.label);
    // Under "retry" each of them may be one more effect, and only the attempts put an end to that.
    return breaker.doubtsProvider && plan.definition.whenUnknown !== "retry" ? outage : failure;
  }
  breaker.providerAnswered();
  return failure;
}
