import { expect, inject, onTestFinished, test, vi } from "vitest";
import { textOf } from "../../db/prepared.ts";
import { TEXT_ONLY } from "../../db/rows.ts";
import { CatalogWatch } from "../../services/worker/running/catalog-watch.ts";
import { createDatabase } from "../support/database.ts";

test("one of a busy worker's jobs looks for a change of the catalog, and each of an idle one's", async () => {
  const { pool, drop } = await createDatabase(inject("migratedTemplate"));
  onTestFinished(drop);
  let now = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const watch = new CatalogWatch();
  const answersTo = (statements) =>
    Promise.all(statements.map((one) => pool.query({ text: textOf(one), types: TEXT_ONLY })));
  watch.read(await answersTo(watch.openingStatements()));

  // Ten jobs begin in each 10 ms, and an answer takes that long.
  let looks = 0;
  let answers = [];
  for (; now < 1000; now += 10) {
    watch.read(answers);
    const statements = Array.from({ length: 10 }, () => watch.openingStatements()).flat();
    looks += statements.length;
    answers = await answersTo(statements);
  }
  expect(looks).toBeGreaterThanOrEqual(10);
  expect(looks).toBeLessThan(15);

  now += 101;
  expect([watch.openingStatements(), watch.openingStatements()].flat()).toHaveLength(2);
});
