import { expect, test } from "vitest";
import { resolve } from "../../services/bin/quick-imports.ts";

test("a require is left to Node, also where its conditions are a Set, as on Node 24.4", () => {
  const found = { url: "file:///app/node_modules/pg/lib/index.js" };
  for (const conditions of [["node", "require"], new Set(["node", "require"])])
    expect(resolve("pg", { parentURL: "file:///app/index.cjs", conditions }, () => found)).toBe(found);
});
