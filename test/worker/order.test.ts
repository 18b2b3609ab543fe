import * as fc from "fast-check";
import { describe, test } from "vitest";
import { NeverRetry, NotPerformed } from "../../services/index.ts";
import { listPausedGroups, resumeGroup, skipHead } from "../../services/on-call/operations/groups.ts";
import { setPaused } from "../../services/on-call/operations/pause.ts";
import { Pool } from "../support/database.ts";
import { bodyOf } from "../support/harness.ts";
import { jsonAnswer } from "../support/proxies.ts";
import { until } from "../support/until.ts";
import { DRIVERS, gate, ids, start, stepped, write } from "./fixture.ts";
import { failingHeadScenario, packingProxy } from "./order-scenario.ts";

const AUTHOR = { actor: "test", reason: "because" };
const step = (id, group) => bodyOf(stepped, { id, group });
const parkedFollowers = async (system) =>
  (await system.rows("select from peek.parked where waits_for = 'turn'")).length;

describe.concurrent.for(DRIVERS)("G5, through the %s: order survives failure", (driver) => {
  test.for(driver === "postgres" ? [true] : [true, false])(
    "F-22 fails into the DLQ, and nothing of its group overtakes it (our own events: %s)",
    (isOurs, t) => failingHeadScenario(t, { driver, isOurs }),
  );

  test("an event waits for an earlier one that no worker has ever seen", async (t) => {
    const system = await start(t, { ordered: true }, { driver });
    for (const id of ["first", "second"]) await system.publish(stepped, { id, group: "g" });
    const [first, second] = await system.holdBack();
    await system.consume();
    await system.send("orders", second.body, "g");
    await until("it is parked", () => parkedFollowers(system));
    await system.send("orders", first.body, "g");
    await system.jobIs("orders", "second", "done");
    t.expect(await system.effects()).toEqual(["first", "second"]);
  });

  test.for([
    ["invalid", {}, bodyOf(stepped, { id: 1 })],
    ["held", { perform: ({ id }) => id !== "head" || Promise.reject(new Error("lost")) }, step("head", "g")],
  ])("a head that is %s pauses its group until it is skipped", async ([state, consumer, head], t) => {
    const system = await start(t, { ordered: true, ...consumer }, { driver });
    await Promise.all([system.consume(), system.supervisor()]);
    await system.send("orders", [head, step("b", "g"), step("c", "g")], "g");
    await until("the followers are parked", async () => (await parkedFollowers(system)) === 2);
    await until(
      "the head has stopped",
      async () => (await system.rows("select from onceward.jobs where state = $1", [state])).length,
    );
    t.expect([(await listPausedGroups(system, undefined, 10)).length, await system.effects()]).toEqual([
      1,
      [],
    ]);
    await skipHead(system, { consumer: "orders", group: "g", acceptUnrecorded: true }, AUTHOR);
    await system.jobIs("orders", "c", "done");
    t.expect(await system.effects()).toEqual(["b", "c"]);
  });
});

describe.concurrent("G5", () => {
  test("followers are parked together, and then need no lease unless they fail", async (t) => {
    const leased = [];
    async function handle(data, context) {
      const { rowCount } = await context.query("select from onceward.open_jobs where id = $1", [
        context.jobId,
      ]);
      if (rowCount) leased.push(data.id);
      if (data.id === "o5" && context.attempt === 1) throw new Error("Not this time.");
      await write(data, context);
    }
    const system = await start(t, { ordered: true, handle }, { driver: "postgres" });
    await system.publish(stepped, { id: "head", group: "g" });
    const [head] = await system.holdBack();
    for (const id of ids(8)) await system.publish(stepped, { id, group: "g" });
    await system.consume();
    await until("they are parked", async () => (await parkedFollowers(system)) === 8);
    t.expect(await system.rows("select distinct parked_at from peek.parked")).toHaveLength(2);
    await system.send("orders", head.body, "g");
    await system.jobIs("orders", "o7", "done");
    t.expect(await system.effects()).toEqual(["head", ...ids(8)]);
    t.expect((await system.job("orders", "o5")).attempts).toBe(1);
    // A follower's row is due, so now and then a claim is quicker than the worker that finished its head.
    t.expect(leased).toContain("o5");
    t.expect(leased.length).toBeLessThan(8);
  });

  test("two workers catch up without a deadlock, though a job's end is a transaction of its own", async (t) => {
    const system = await start(t, { ordered: true, isolation: "repeatable read" }, { driver: "postgres" });
    const groups = ["a", "b"];
    for (const group of groups) await system.publish(stepped, { id: `head of ${group}`, group });
    const heads = await system.holdBack();
    for (const group of groups) for (const id of ids(80, group)) await system.publish(stepped, { id, group });
    const pool = new Pool({ connectionString: system.database.url, max: 20 });
    const workers = [await system.consume({ pool }), await system.consume({ pool })];
    await until("they are parked", async () => (await parkedFollowers(system)) === 160);
    for (const [at, group] of groups.entries()) await system.send("orders", heads[at].body, group);
    for (const group of groups) await system.jobIs("orders", `${group}79`, "done");
    await Promise.all(workers.map((worker) => worker.stop()));
    // A server process reports its counts when it ends.
    await pool.end();
    const counts = await system.rows(
      "select deadlocks from pg_stat_database where datname = current_database()",
    );
    t.expect(counts).toEqual([{ deadlocks: "0" }]);
  });

  test("a follower that dies while a claim holds its message becomes a dead letter once", async (t) => {
    const claimed = "select from onceward.deliveries where parked_id is not null and wake_id is not null";
    async function handle({ id }) {
      if (id === "head") return;
      await until("its row is claimed", async () => (await system.rows(claimed)).length);
      throw new NeverRetry("No.");
    }
    const system = await start(t, { ordered: true, handle }, { driver: "postgres" });
    await system.publish(stepped, { id: "head", group: "g" });
    const [head] = await system.holdBack();
    await system.publish(stepped, { id: "follower", group: "g" });
    const worker = await system.consume();
    await until("it is parked", () => parkedFollowers(system));
    await system.send("orders", head.body, "g");
    await system.jobIs("orders", "follower", "exhausted");
    // It has dealt with the claim by the time that a later event is parked.
    await system.publish(stepped, { id: "later", group: "g" });
    await until("the later one is parked", () => parkedFollowers(system));
    await worker.stop();
    t.expect((await system.kinds("follower")).filter((kind) => kind === "dead_lettered")).toHaveLength(1);
  });

  test("groups run in parallel, and members that wait their turn are heartbeated", async (t) => {
    const mayFinish = gate();
    const running = [];
    const handle = (data, context) => running.push(data.id) && mayFinish.then(() => write(data, context));
    const system = await start(t, { ordered: true, handle, visibilitySeconds: 2 });
    const sqs = await packingProxy(system);
    for (const id of ["a1", "a2", "a3", "b1"]) await sqs.send(step(id, id[0]), id[0]);
    await system.consume({ aws: sqs.aws });
    const beats = () => sqs.callsTo("ChangeMessageVisibilityBatch").flatMap(({ input }) => input.Entries);
    await until("two visibility periods have passed", () => beats().length >= 4 * 6);
    t.expect([running.sort(), new Set(beats().map(({ ReceiptHandle }) => ReceiptHandle)).size]).toEqual([
      ["a1", "b1"],
      4,
    ]);
    mayFinish.open();
    await system.drained("orders");
    t.expect((await system.effects()).filter((id) => id !== "b1")).toEqual(["a1", "a2", "a3"]);
  });

  test("a group stops when SQS has taken its messages back", async (t) => {
    const lost = gate();
    const running = [];
    const system = await start(t, {
      ordered: true,
      handle: ({ id }) => running.push(id) && lost,
      visibilitySeconds: 1,
    });
    const sqs = await packingProxy(system);
    for (const id of ["a1", "a2"]) await sqs.send(step(id, "a"), "a");
    const unpack = sqs.intercept;
    sqs.intercept = (call) => {
      if (call.action === "ReceiveMessage")
        return sqs.callsTo(call.action).length > 1 ? { status: 500, body: "" } : unpack(call);
      return jsonAnswer({
        Failed: call.input.Entries.map(({ Id }) => ({
          Id,
          Code: "ReceiptHandleIsInvalid",
          SenderFault: true,
        })),
      });
    };
    await system.consume({ aws: sqs.aws });
    await until("the heartbeat is refused", () =>
      system.logs.some(({ msg }) => /ReceiptHandleIsInvalid/.test(msg)),
    );
    lost.open();
    await until("a2 is given back", () =>
      sqs.calls.some(({ input }) => input.Entries?.[0].VisibilityTimeout === 0),
    );
    t.expect(running).toEqual(["a1"]);
  });

  test("a paused group's deep backlog leaves the queue, costs others nothing, and resumes in order", async (t) => {
    let isMended = false;
    const handle = (data, context) =>
      data.id === "o0" && !isMended ? Promise.reject(new NeverRetry("no")) : write(data, context);
    const system = await start(t, { ordered: true, handle });
    for (const id of ids(60)) await system.publish(stepped, { id, group: "deep" });
    await Promise.all([system.consume(), system.supervisor()]);
    // The emulator gives a group's messages one at a time, and may let a poll run out before each.
    for (let count = 1; count < 59; count += 1)
      await until(`${count} are parked`, async () => (await parkedFollowers(system)) >= count);
    await until("the backlog is parked", async () => (await parkedFollowers(system)) === 59);
    await system.drained("orders");
    t.expect(await system.rows("select from peek.parked where due_at is not null")).toEqual([]);
    await until(
      "the head is collected",
      async () => (await system.rows("select from peek.dead_letters")).length,
    );
    isMended = true;
    await resumeGroup(system, { consumer: "orders", group: "deep" }, AUTHOR);
    await system.publish(stepped, { id: "newer", group: "deep" });
    await system.jobIs("orders", "newer", "done");
    t.expect(await system.effects()).toEqual([...ids(60), "newer"]);
  });
});

const plans = fc.array(
  fc.record({
    group: fc.constantFrom("a", "b", "c", "d"),
    faults: fc.array(fc.constantFrom("refused", "hopeless", "lost before", "lost after", "record fails"), {
      maxLength: 3,
    }),
    copies: fc.nat(2),
    next: fc.constantFrom("nothing", "nothing", "crash", "pause"),
  }),
  { minLength: 12, maxLength: 16 },
);

describe.concurrent("random duplicates, failures, crashes, pauses and resumes", () => {
  test.for([1, 2, 3, 4])("keep order and one effect, seed %i", async (seed, t) => {
    const [plan] = await fc.sample(plans, { seed, numRuns: 1 });
    const charges = [];
    const faults = plan.map((event) => [...event.faults]);
    const perform = ({ id }) => {
      const fault = faults[id][0] === "record fails" ? undefined : faults[id].shift();
      if (fault === "refused") throw new NotPerformed(fault);
      if (fault === "hopeless") throw new NeverRetry(fault);
      if (fault !== "lost before") charges.push(id);
      if (fault) throw new Error(fault);
    };
    const record = (data, _, context) =>
      faults[data.id].shift() === "record fails" ? Promise.reject("no") : write(data, context);
    const reconcile = ({ id }) =>
      charges.includes(id) ? { outcome: "happened", result: null } : { outcome: "not_happened" };
    const system = await start(t, {
      ordered: true,
      perform,
      record,
      reconcile,
      attempts: 2,
      timeoutSeconds: 2,
      visibilitySeconds: 2,
      drainSeconds: 0,
    });
    await system.supervisor();
    const sqs = await packingProxy(system);
    // A worker whose connections are cut for good has crashed, as far as anyone else can tell.
    async function launch() {
      const postgres = await system.postgresProxy();
      const worker = await system.consume({ pool: postgres.pool, aws: sqs.aws });
      return () => {
        postgres.goDown();
        void worker.stop();
      };
    }
    let crash = await launch();
    await launch();

    for (const [at, { group, copies, next }] of plan.entries()) {
      const eventId = await system.publish(stepped, { id: String(at), group });
      const [{ body }] = await system.rows("select body from peek.events where event_id = $1", [eventId]);
      for (let copy = 0; copy < copies; copy += 1) await sqs.send(body, group);
      if (next === "crash") {
        crash();
        crash = await launch();
      }
      await setPaused(system, "orders", next === "pause", AUTHOR);
    }
    await setPaused(system, "orders", false, AUTHOR);
    await until(
      "every event has its result",
      async () => {
        for (const { group } of await listPausedGroups(system, undefined, 10))
          await resumeGroup(system, { consumer: "orders", group }, AUTHOR);
        return (await system.rows("select from peek.owed")).length === 0;
      },
      90_000,
    );

    const byGroup = (list) => Object.groupBy(list, (id) => plan[id].group);
    const published = byGroup(plan.map((_, at) => String(at)));
    t.expect([byGroup(charges), byGroup(await system.effects())]).toEqual([published, published]);
  });
});

test("a group's messages that arrive together are deleted together, and each after its commit", async (t) => {
  const system = await start(t, { ordered: true, concurrency: 10 });
  const proxy = await packingProxy(system);
  const [unpack, deleted] = [proxy.intercept, []];
  let early = 0;
  proxy.intercept = async (call) => {
    if (call.action !== "DeleteMessageBatch") return unpack(call);
    const soFar = deleted.push(...call.input.Entries);
    if ((await system.effects()).length < soFar) early += 1;
  };
  // A delete waits only briefly for the next, so on a busy machine a whole group may go one by one.
  const sent = [];
  const calls = () => proxy.callsTo("DeleteMessageBatch").length;
  for (let round = 0; round < 20 && calls() >= sent.length; round += 1) {
    const group = ids(10, `round ${round}: `);
    for (const id of group) await proxy.send(step(id, "g"), "g");
    sent.push(...group);
    const worker = await system.consume({ aws: proxy.aws });
    await system.drained("orders");
    await system.jobIs("orders", group[9], "done");
    await worker.stop();
  }
  t.expect([await system.effects(), early]).toEqual([sent, 0]);
  t.expect(calls()).toBeLessThan(sent.length);
});
