import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import type { TestContext } from "vitest";

const SOURCE = `interface Order { id: string }

export function handle({ id }: Order): void {
  if (id.startsWith("left")) throw new Error("No rate", { cause: new TypeError("ada@example.com") });
  throw new Error("No rate", { cause: new TypeError("ada@example.com") });
}`;

/** A compiled handler that throws from line 4 of `source` if the ID starts with "left", and else from line 5. */
export function minifiedHandler(t: TestContext, sourcemap: "linked" | "inline") {
  const folder = mkdtempSync(join(tmpdir(), "compiled app (1) "));
  t.onTestFinished(() => rmSync(folder, { recursive: true }));
  const [source, outfile] = [join(folder, "rates.ts"), join(folder, "dist/main.cjs")];
  writeFileSync(source, SOURCE);
  buildSync({ entryPoints: [source], outfile, format: "cjs", minify: true, sourcemap });
  return { source, handle: createRequire(import.meta.url)(outfile).handle };
}
