import { afterAll, expect, inject, test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { testApp } from "../../services/testing/index.ts";
import app from "../saas/app.ts";
import { exportAsked } from "../saas/exports.ts";
import { planChanged } from "../saas/inbound.ts";
import { weeklyReport } from "../saas/reports.ts";
import { pageEdited } from "../saas/search.ts";
import { syncAsked } from "../saas/sync.ts";

// Plays the examples that the guides take from test/saas.

const written = [];
const failing = new Set(["kept/2", "dropped/1"]);
const putPage = async (path) => {
  if (failing.delete(path)) throw new Error("The upload timed out.");
  written.push(path);
};
const kit = await testApp(app, {
  now: new Date("2031-01-01T00:00Z"),
  serverUrl: inject("postgresUrl"),
  clients: { exports: { putPage } },
});
afterAll(() => kit.close());
await kit.pool.query(`
  create table syncs (account text);
  create table indexings (page text);
  create table plans (customer text primary key, plan text, version int);
  create table customers as values ('ada', 'ada@example.com', true), ('bob', 'bob@example.com', false);
  alter table customers rename column1 to id;
  alter table customers rename column2 to email;
  alter table customers rename column3 to wants_report`);
const rows = async (table) => (await kit.pool.query(`table ${table}`)).rows;

test("an export shows its progress, goes on after a failure, and can be cancelled", async () => {
  for (const id of ["kept", "dropped"]) await kit.publish(exportAsked, { id, pages: 3 });
  await kit.drain();
  expect(await app.job(kit.pool, "exports", "kept")).toMatchObject({
    state: "waiting",
    progress: { page: 2, of: 3 },
  });
  await inTransaction(kit.pool, (tx) => app.cancelJob(tx, "exports", "dropped"));
  await kit.advance(60);
  expect((await app.waitForJob(kit.pool, "exports", "kept")).result).toEqual({
    url: "https://files.example.com/kept",
  });
  expect((await app.job(kit.pool, "exports", "dropped")).state).toBe("cancelled");
  expect(written.sort()).toEqual(["dropped/0", "kept/0", "kept/1", "kept/2"]);
});

test("five clicks make one sync", async () => {
  for (let click = 0; click < 5; click += 1) await kit.publish(syncAsked, { account: "acme" });
  await kit.drain();
  expect(await rows("syncs")).toEqual([{ account: "acme" }]);
});

test("steady edits are indexed every five minutes, and once more at their end", async () => {
  for (let edit = 0; edit < 14; edit += 1) {
    await kit.publish(pageEdited, { page: "home" });
    await kit.advance(25);
  }
  expect(await rows("indexings")).toHaveLength(1);
  await kit.advance(5);
  expect(await rows("indexings")).toHaveLength(2);
});

test("a report comes each Monday morning in its customer's zone, if they still want it", async () => {
  await inTransaction(kit.pool, async (tx) => {
    for (const id of ["ada", "bob"])
      await app.setSchedule(tx, `report:${id}`, weeklyReport(id, "Europe/Berlin"));
  });
  await kit.advance(14 * 86_400);
  expect(kit.emails.map(({ from, to, sentAt }) => [from, to, sentAt.toISOString()])).toEqual(
    ["06", "13"].map((day) => [
      "Reports <reports@example.com>",
      "ada@example.com",
      `2031-01-${day}T08:00:00.000Z`,
    ]),
  );
});

test("webhooks that come twice and out of order leave the newest plan", async () => {
  for (const version of [2, 1, 2, 1]) {
    await kit.publish(planChanged, {
      webhookId: `w${version}`,
      customer: "ada",
      plan: `v${version}`,
      version,
    });
    await kit.drain();
  }
  expect(await rows("plans")).toEqual([{ customer: "ada", plan: "v2", version: 2 }]);
});
