import { expect, onTestFinished, test } from "vitest";
import { never } from "../support/proxies.ts";
import { until } from "../support/until.ts";
import { startMiniTickets } from "./setup.ts";

test("a worker killed before, during or after the call, or before the delete, leaves one charge and one email", async () => {
  const { system, ses, stripe, environment, book, pay, settled, charged, work, close } =
    await startMiniTickets();
  onTestFinished(close);
  const all = await Promise.all([book(), book(), book(), book()]);
  const [before, during, after, undeleted] = all;
  const operations = await Promise.all(all.map(({ id }) => pay(id, "authorize")));

  // One kill finds each booking's two jobs stuck at that booking's point.
  ses.faults.set(
    { mode: "hang", match: before.email, times: 1 },
    { mode: "send-then-hang", match: during.email, times: 1 },
  );
  stripe.faults.set(
    { mode: "hang", match: before.id, times: 1 },
    { mode: "charge-then-hang", match: during.id, times: 1 },
  );
  const blocker = await system.pool.connect();
  await blocker.query("begin");
  await blocker.query("select from bookings where id = $1 for no key update", [after.id]);
  const proxy = await system.awsProxy();
  proxy.intercept = ({ action }) => (action === "DeleteMessageBatch" ? never() : undefined);

  await Promise.all([work("email-events"), system.supervisor()]);
  // The real app, whose deadlines leave time to see every job arrive.
  const victim = system.spawn(["worker", "email", "payments"], {
    ...environment,
    AWS_ENDPOINT_URL_SQS: proxy.endpoint,
  });
  const blocked =
    "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
  await until(
    "each job is at its point",
    async () =>
      ses.requests.length === 4 &&
      stripe.requests.length === 4 &&
      (await system.rows(blocked)).length === 2 &&
      proxy.callsTo("DeleteMessageBatch").length >= 2,
    60_000,
  );
  await victim.kill("SIGKILL");
  await blocker.query("rollback").finally(() => blocker.release());
  const jobsOf = async (at: number) => [
    await system.job("email", all[at].id),
    await system.job("payments", operations[at]),
  ];
  for (const [at, state] of ["running", "running", "running", "done"].entries()) {
    expect(await jobsOf(at)).toMatchObject([{ state }, { state }]);
  }
  expect(all.map(({ id, email }) => [ses.sentTo(email).length, charged(id).length])).toEqual([
    [0, 0],
    [1, 1],
    [1, 1],
    [1, 1],
  ]);

  // With the keys forgotten, only reconciliation stands between a lost answer and a second charge.
  stripe.expireKeys();
  await work("email", "payments");
  for (const { id, email } of all) {
    expect(await settled(id)).toEqual(["authorize succeeded"]);
    await system.jobIs("email", id, "done");
    expect([ses.sentTo(email).length, charged(id)]).toEqual([1, ["authorize"]]);
  }
  await Promise.all([system.drained("email"), system.drained("payments")]);
  expect([ses.emails.length, stripe.ledger.length]).toEqual([4, 4]);
  expect(system.logs).toContainEqual(expect.objectContaining({ key: undeleted.id, outcome: "duplicate" }));
});
