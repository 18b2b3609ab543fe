import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { App, AssetType, TerraformAsset } from "cdktf";
import type { Context } from "./context.ts";

/** The module that package.json names as the app. */
export function appModuleOf(projectDirectory: string): string | undefined {
  const { onceward } = JSON.parse(readFileSync(join(projectDirectory, "package.json"), "utf8"));
  return onceward?.app && resolve(projectDirectory, onceward.app);
}

/** One zip for all of the app's functions. Its path holds a hash of its content. */
export function bundleLambda({ scope, topology, options }: Context): string {
  // Loaded only here, so that an app without Lambda need not install it.
  const esbuild: typeof import("esbuild") = createRequire(import.meta.url)("esbuild");
  const directory = resolve(App.of(scope).outdir, "lambda", topology.prefix);
  rmSync(directory, { recursive: true, force: true });
  mkdirSync(directory, { recursive: true });
  const entry = [
    `import app from ${JSON.stringify(appModuleOf(options.projectDirectory))};`,
    'import { lambdaHandlerFor } from "../services/bin/lambda";',
    "export const handler = lambdaHandlerFor(app);",
  ];
  esbuild.buildSync({
    stdin: { contents: entry.join("\n"), resolveDir: import.meta.dirname },
    absWorkingDir: resolve(options.projectDirectory),
    outfile: join(directory, "index.mjs"),
    bundle: true,
    platform: "node",
    target: "node24",
    format: "esm",
    // Logs and dead letters name an error by its class.
    keepNames: true,
    external: ["pg-native"],
    // Bundled CommonJS packages still require Node's own modules.
    banner: {
      js: 'import { createRequire as requireFor } from "node:module"; const require = requireFor(import.meta.url);',
    },
    logLevel: "error",
  });
  return new TerraformAsset(scope, "lambda_code", { path: directory, type: AssetType.ARCHIVE }).path;
}
