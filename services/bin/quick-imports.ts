import { type ResolveFnOutput, type ResolveHookSync, registerHooks } from "node:module";

// Node reads a package's package.json anew for each import of or within it. Drizzle's has 180 kB, which took
// two thirds of a command's time.

const DRIZZLE = /^drizzle-orm(\/|$)/;
const IN_DRIZZLE = /\/node_modules\/drizzle-orm\/.*\.js$/;

/** What Onceward's own modules have asked for. */
const resolved = new Map<string, ResolveFnOutput>();
const OWN_ROOT = new URL("../..", import.meta.url).href;

export const resolve: ResolveHookSync = (specifier, context, next) => {
  const { parentURL = "", conditions } = context;
  // Before 24.5, Node 24 gives a Set for a `require`.
  if (![...conditions].includes("import")) return next(specifier, context);
  if (IN_DRIZZLE.test(parentURL) && /^\.\.?\/.*\.js$/.test(specifier))
    return { url: new URL(specifier, parentURL).href, format: "module", shortCircuit: true };
  const isOurs = parentURL.startsWith(OWN_ROOT) && !parentURL.includes("/node_modules/", OWN_ROOT.length - 1);
  if (!isOurs || !DRIZZLE.test(specifier)) return next(specifier, context);
  const found = resolved.get(specifier) ?? next(specifier, context);
  resolved.set(specifier, found);
  return { ...found, shortCircuit: true };
};

/** Call it before anything imports Drizzle. */
export const speedUpImports = (): void => void registerHooks({ resolve });
