#!/usr/bin/env node
import { enableCompileCache, registerHooks } from "node:module";

// Both settings must precede every other import. Together they more than halve the start-up time.
enableCompileCache();
registerHooks({
  // Node would read Drizzle's very large package.json again for each of its files, to learn the format.
  resolve: (specifier, context, next) =>
    context.parentURL?.includes("/node_modules/drizzle-orm/") && /^\..*\.js$/.test(specifier)
      ? { url: new URL(specifier, context.parentURL).href, format: "module", shortCircuit: true }
      : next(specifier, context),
});

await import("./program.ts");
