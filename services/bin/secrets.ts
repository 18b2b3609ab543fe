import { messageOf } from "../runtime/outage-log.ts";
import { readSecret } from "./deployed/secrets.ts";

export type Secrets = { readonly values: Record<string, string> } | { readonly waitingFor: string };

async function find(name: string): Promise<{ value: string } | { problem: string }> {
  const arn = process.env[`ONCEWARD_SECRET_${name}`];
  try {
    const value = process.env[name] || (await readSecret(name, process.env));
    if (value) return { value };
    return {
      problem: `the secret ${name} has no value: ${arn ? `store one in ${arn}` : "set that variable"}`,
    };
  } catch (error) {
    return { problem: `the secret ${name} cannot be read: ${messageOf(error)}` };
  }
}

/** Each from its variable or else from Secrets Manager. */
export async function findSecrets(names: readonly string[]): Promise<Secrets> {
  const values: Record<string, string> = {};
  const problems = [];
  for (const name of names) {
    const found = await find(name);
    if ("value" in found) values[name] = found.value;
    else problems.push(found.problem);
  }
  return problems.length > 0 ? { waitingFor: problems.join("; ") } : { values };
}
