import { App } from "cdktf";
import type { AppDefinition } from "../services/app/app.ts";
import { DefinitionError } from "../services/app/errors.ts";
import { optionsFromEnvironment, type StackOptions } from "./options.ts";
import { OncewardStack } from "./stack.ts";

/** All of a `main.ts`: writes the app's stack to cdktf.out. Environment variables supply missing options. */
export function synthesize(app: AppDefinition, options: StackOptions = {}): void {
  // Write-only arguments need 1.11. CDKTF ignores this, and its fork cdktn refuses them without it.
  const root = new App({ context: { targetVersions: { terraform: ">=1.11.0" } } });
  try {
    const stack = new OncewardStack(root, app, { ...optionsFromEnvironment(process.env), ...options });
    root.synth();
    console.log(`Wrote ${root.outdir}/stacks/${stack.node.id}/cdk.tf.json`);
  } catch (error) {
    if (!(error instanceof DefinitionError)) throw error;
    console.error(error.message);
    process.exitCode = 1;
  }
}
