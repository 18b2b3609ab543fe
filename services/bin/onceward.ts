#!/usr/bin/env node
import { enableCompileCache, type ResolveFnOutput, registerHooks } from "node:module";

const OWN_ROOT = new URL("../../", import.meta.url).href;
const drizzleEntries = new Map<string, ResolveFnOutput>();

// Both settings must precede every other import. Together they more than halve the start-up time.
enableCompileCache();
registerHooks({
  // Node would read Drizzle's very large package.json again for each import of it and each of its files.
  resolve(specifier, context, next) {
    const { parentURL = "" } = context;
    if (parentURL.includes("/node_modules/drizzle-orm/") && /^\..*\.js$/.test(specifier))
      return { url: new URL(specifier, parentURL).href, format: "module", shortCircuit: true };
    if (!specifier.startsWith("drizzle-orm") || !parentURL.startsWith(OWN_ROOT))
      return next(specifier, context);
    const entry = drizzleEntries.get(specifier) ?? next(specifier, context);
    drizzleEntries.set(specifier, entry);
    return { ...entry, shortCircuit: true };
  },
});

await import("./program.ts");
