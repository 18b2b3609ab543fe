import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { App, TerraformAsset } from "cdktf";
import { codeOf, DefinitionError } from "../services/app/errors.ts";
import type { Context } from "./context.ts";

/** A fixed time keeps the hash still. Lambda's own user must be able to read the file: Unix, 0644. */
const ZIP_ENTRY = { mtime: "2000-01-01T00:00", os: 3, attrs: 0o644 << 16 };

/** Only an app that uses Lambda needs to install these. */
function load(name: string): ReturnType<NodeJS.Require> {
  try {
    return createRequire(import.meta.url)(name);
  } catch (error) {
    if (codeOf(error) !== "MODULE_NOT_FOUND") throw error;
    throw new DefinitionError("The Lambda bundle", [
      `it needs ${name}. Run: npm install --save-dev esbuild fflate`,
    ]);
  }
}

/** The module that package.json names as the app. */
export function appModuleOf(projectDirectory: string): string | undefined {
  const { onceward } = JSON.parse(readFileSync(join(projectDirectory, "package.json"), "utf8"));
  return onceward?.app && resolve(projectDirectory, onceward.app);
}

/** One zip for all of the app's functions. Its path holds a hash of its content. */
export function bundleLambda({ scope, topology, options }: Context): string {
  const esbuild: typeof import("esbuild") = load("esbuild");
  const { zipSync }: typeof import("fflate") = load("fflate");
  const entry = [
    `import app from ${JSON.stringify(appModuleOf(options.projectDirectory))};`,
    'import { lambdaHandlerFor } from "../services/bin/lambda";',
    "export const handler = lambdaHandlerFor(app);",
  ];
  const { outputFiles } = esbuild.buildSync({
    stdin: { contents: entry.join("\n"), resolveDir: import.meta.dirname },
    absWorkingDir: resolve(options.projectDirectory),
    write: false,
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
  const path = resolve(App.of(scope).outdir, `${topology.prefix}-lambda.zip`);
  // cdktf's own archives go through a shell unquoted, and come out empty from a path with a space.
  writeFileSync(path, zipSync({ "index.mjs": outputFiles[0]?.contents as Uint8Array }, ZIP_ENTRY));
  return new TerraformAsset(scope, "lambda_code", { path }).path;
}
