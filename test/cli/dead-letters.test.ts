import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { runningShop } from "../operations/running-shop.ts";
import { chargeRequested, orderPlaced, world } from "../operations/shop.ts";
import { bodyOf } from "../support/harness.ts";
import { addDeadLetters } from "../support/peek.ts";
import { until } from "../support/until.ts";

const shop = runningShop();
const { onceward, change } = shop;

const open = async (...filter: string[]) => (await onceward("dlq", "list", "--json", ...filter)).json;
const allResolved = (cause: string) =>
  until(`"${cause}" is resolved`, async () => (await open("--cause", cause)).length === 0);

async function fileWith(text: string) {
  const folder = await mkdtemp(join(tmpdir(), "onceward-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, "body.json"), text);
  return join(folder, "body.json");
}

describe("looking", () => {
  test("dead letters are grouped by cause and filtered by consumer, cause, key and time", async () => {
    const [tax] = await Promise.all([shop.deadInvoices("tax", 3), shop.deadInvoices("vat", 1)]);
    expect((await onceward("dlq", "summary", "--json")).json).toMatchObject([
      { consumer: "invoices", cause: "tax", count: 3, meaning: "safe_to_retry", blocksGroup: false },
      { cause: "vat", count: 1 },
    ]);
    expect(await open("--key", "tax-1")).toMatchObject([{ id: Number(tax.ids[1]), attempts: 1 }]);
    expect(await open("--cause", "vat", "--since", "1h")).toHaveLength(1);
    for (const meaning of ["safe_to_retry", "safe to retry"])
      expect(await open("--meaning", meaning)).toHaveLength(4);
    expect(await open("--meaning", "refused for good")).toEqual([]);
    expect((await onceward("dlq", "list", "--meaning", "safe")).error).toContain("safe_to_retry");
    expect(await open("--until", "1h")).toEqual([]);
    expect(await open("--consumer", "charges")).toEqual([]);
    expect((await onceward("dlq", "list", "--limit", "2")).notes).toContain("more than these 2");
    expect((await onceward("dlq", "list", "--consumer", "typo")).error).toContain("invoices, charges");
  });

  test("a dead letter's total age is apart from its time as a dead letter", async () => {
    const { ids } = await shop.deadInvoices("aged", 1);
    await shop.system.rows(
      `update peek.dead_letters set enqueued_at = now() - interval '5 hours', dead_at = now() - interval '3 hours' where id = $1`,
      ids,
    );
    const { out } = await onceward("dlq", "show", ids[0]);
    expect(out).toMatch(/Total age +5 h/);
    expect(out).toMatch(/Dead for +3 h/);
    expect(out).toMatch(/attempt 1 failed +aged/);
  });

  test("a dead letter says where it came from only if that was a DLQ", async () => {
    const { ids } = await shop.deadInvoices("source", 1);
    async function shownFrom(source: string) {
      await shop.system.rows("update peek.dead_letters set source = $2 where id = $1", [ids[0], source]);
      return (await onceward("dlq", "show", ids[0])).out;
    }
    for (const source of ["parked", "claim"]) expect(await shownFrom(source)).not.toContain("Came from");
    expect(await shownFrom("queue")).toMatch(/Came from +the queue's DLQ/);
  });

  test("a message's text cannot drive the terminal or pass for another line", async () => {
    const key = "x\u001b[2J\u009b\u202e\nforged";
    world.broken.set(key, "bell\u0007\u001b[H");
    await shop.system.publish(orderPlaced, { id: key });
    const id = await shop.deadLetter("invoices", key);
    for (const args of [
      ["dlq", "list"],
      ["dlq", "summary"],
      ["dlq", "show", id],
      ["job", key],
      ["job", key, "--json"],
    ]) {
      const { out } = await onceward(...args);
      expect(out).toContain("bell\\u0007");
      expect(out.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
      expect(out).not.toMatch(/^\s*forged/m);
    }
    expect((await open("--key", key))[0].key).toBe(key);
  });
});

describe("redrive", () => {
  test("a dry run changes nothing, and a real one honours filter, count and rate", async () => {
    const [{ repair }] = await Promise.all([shop.deadInvoices("rated", 8), shop.deadInvoices("other", 1)]);
    repair();
    const args = ["dlq", "redrive", "--cause", "rated", "--count", "6", "--rate", "10", "--canaries", "0"];
    expect((await onceward(...args, "--dry-run")).out).toContain("Would redrive 6 dead letters");
    expect((await onceward(...args)).error).toContain("--reason");
    expect((await open("--cause", "rated")).filter((letter) => letter.redrives > 0)).toEqual([]);

    expect((await change(...args, "--json")).json).toMatchObject({
      sent: 6,
      skipped: 0,
      held: 0,
      halted: null,
    });
    await until("six are done", async () => (await open("--cause", "rated")).length === 2);
    expect(await shop.invoices("rated")).toHaveLength(6);
    expect(await open("--cause", "other")).toMatchObject([{ redrives: 0 }]);
    const [{ seconds }] = await shop.system.rows(
      "select extract(epoch from max(at) - min(at))::float8 as seconds from onceward.history where kind = 'redriven'",
    );
    expect(seconds).toBeGreaterThan(0.3);
    expect(await shop.lastAudit()).toMatchObject({
      actor: "tester",
      reason: "a test",
      action: "dlq redrive",
      detail: { filter: { cause: "rated" }, count: 6, rate: 10 },
    });
  });

  test("it halts when the first few fail again, and finishes after the repair", async () => {
    const { keys, repair } = await shop.deadInvoices("unmended", 7);
    const halted = await change("dlq", "redrive", "--cause", "unmended", "--rate", "100");
    expect(halted.code).toBe(3);
    expect(halted.out).toMatch(
      /Redrove 3 .*\nOf those: .*failed again.*\nHalted, because dead letter \d+ failed again: unmended/,
    );
    for (const key of keys) await shop.deadLetter("invoices", key);
    expect((await open("--cause", "unmended")).map((letter) => letter.redrives)).toEqual([
      1, 1, 1, 0, 0, 0, 0,
    ]);

    repair();
    expect((await change("dlq", "redrive", "--cause", "unmended", "--rate", "100")).code).toBe(0);
    await allResolved("unmended");
    expect(await shop.invoices("unmended")).toEqual(keys);
    expect(await open("--key", keys[0], "--resolved")).toMatchObject([{ meaning: "completed" }]);
  });

  test("the first few come from different causes", async () => {
    const mended = await shop.deadInvoices("mended", 4);
    const later = await shop.deadInvoices("later", 1);
    mended.repair();
    const { json } = await change("dlq", "redrive", ...mended.ids, ...later.ids, "--canaries", "2", "--json");
    expect(json).toMatchObject({ sent: 2, halted: expect.stringContaining("failed again: later") });
  });

  test("killed halfway, stopped and run again, it loses nothing and has no second effect", async () => {
    const { keys, repair } = await shop.deadInvoices("killed", 30);
    repair();
    const args = ["dlq", "redrive", "--cause", "killed", "--reason", "a test"];
    const first = shop.system.spawn(["--app", "test/operations/shop.ts", ...args, "--rate", "8"]);
    await until("some are redriven", async () => (await shop.invoices("killed")).length >= 5);
    expect(await first.kill("SIGKILL")).toMatchObject({ signal: "SIGKILL" });

    const [{ id }] = (await onceward("redrive", "list", "--json")).json;
    await change("redrive", "stop", id);
    const { json } = await onceward(...args, "--rate", "500", "--json");
    expect(json.sent).toBeGreaterThan(0);
    expect(json.sent).toBeLessThanOrEqual(25);
    await allResolved("killed");
    expect(await shop.invoices("killed")).toEqual(keys.toSorted());
    expect((await open("--cause", "killed", "--resolved")).map((letter) => letter.redrives)).toEqual(
      keys.map(() => 1),
    );
  });

  test("a corrected body takes the place of an invalid one", async () => {
    const body = bodyOf(orderPlaced, { id: "corrected", cents: "ten" });
    await shop.system.send("invoices", body);
    const [letter] = await until("it is collected", async () => {
      const letters = await open("--meaning", "invalid");
      return letters.length > 0 && letters;
    });
    const redrive = async (text: string, ...which: string[]) =>
      change("dlq", "redrive", ...which, "--body", await fileWith(text));
    expect((await redrive(body, "--consumer", "invoices")).error).toContain("for one dead letter");
    expect((await redrive("{", String(letter.id))).error).toContain("not valid JSON");
    expect((await redrive(body, String(letter.id))).error).toContain("does not match its schema: cents");
    expect((await redrive('{"id":"x"}', String(letter.id), "--dry-run")).error).toContain("no CloudEvent");
    expect((await redrive(body, "987654")).error).toContain("There is no dead letter 987654.");

    const withHash = body.replace('"ten"', '10,"passwordHash":"secret"');
    expect((await redrive(withHash, String(letter.id))).error).toContain("drops: passwordHash");

    expect((await redrive(body.replace('"ten"', "10"), String(letter.id))).code).toBe(0);
    expect(await shop.system.rows("select cents from invoices where id = 'corrected'")).toEqual([
      { cents: 10 },
    ]);
    expect(await open("--meaning", "invalid")).toEqual([]);
  });

  test("correcting one of a job's two dead letters leaves the other as it is", async () => {
    const { ids, repair } = await shop.deadInvoices("twice", 1);
    await shop.system.rows(
      addDeadLetters(`select consumer, job_id, gen_random_uuid(), 'second', body || ' ', key, cause
        from peek.dead_letters where id = $1`),
      ids,
    );
    const file = await fileWith(bodyOf(orderPlaced, { id: "another key" }));
    expect((await change("dlq", "redrive", ids[0], "--body", file)).error).toContain("changes the key");
    const taken = await fileWith(bodyOf(orderPlaced, { id: "corrected" }));
    expect((await change("dlq", "redrive", ids[0], "--body", taken, "--new-key")).error).toContain(
      "which another job has",
    );
    expect((await change("dlq", "redrive", ids[0], "--body", file, "--new-key")).code).toBe(0);
    expect(await shop.invoices("another key")).toHaveLength(1);
    expect(await open("--cause", "twice")).toMatchObject([{ messageId: "second", redrivenAt: null }]);

    repair();
    expect((await change("dlq", "redrive", "--cause", "twice")).code).toBe(0);
    expect(await shop.invoices("twice")).toEqual(["twice-0"]);
  });

  test("a body that changes its group must be allowed to, and then runs at the end of that group", async () => {
    for (const id of ["misfiled", "ahead"]) world.faults.set(id, "refuse");
    await shop.charge("wrong", "misfiled", "misfiled's follower");
    await shop.charge("right", "ahead");
    const [id, ahead] = [
      await shop.deadLetter("charges", "misfiled"),
      await shop.deadLetter("charges", "ahead"),
    ];
    world.faults.clear();
    const file = await fileWith(bodyOf(chargeRequested, { id: "misfiled", order: "right" }));
    const args = ["dlq", "redrive", id, "--body", file, "--canaries", "0"];
    expect((await change(...args)).error).toContain('changes the group from "wrong" to "right"');

    await change(...args, "--new-key");
    expect((await onceward("audit", "--limit", "1")).out).toMatch(
      /changed group from wrong to right.*corrected body/,
    );
    await shop.system.jobIs("charges", "misfiled's follower", "done");
    await until("it waits behind its new head", async () =>
      /its turn in the group/.test((await onceward("job", "misfiled")).out),
    );
    await change("dlq", "redrive", ahead);
    expect(await shop.system.jobIs("charges", "misfiled", "done")).toMatchObject({ group_id: "right" });
    expect(world.charged.slice(-3)).toEqual(["misfiled's follower", "ahead", "misfiled"]);
  });

  test("a kept result is recorded without a second call, and its body cannot be corrected", async () => {
    world.faults.set("kept", "fail to record");
    await shop.charge("kept", "kept");
    const id = await shop.deadLetter("charges", "kept");
    expect(await open("--key", "kept")).toMatchObject([{ meaning: "not_recorded", blocksGroup: true }]);
    const file = await fileWith(bodyOf(chargeRequested, { id: "kept", order: "kept" }));
    expect((await change("dlq", "redrive", id, "--body", file)).error).toContain("the body cannot change");

    world.faults.delete("kept");
    expect((await change("dlq", "redrive", id)).code).toBe(0);
    expect(shop.charged("kept")).toEqual(["kept"]);
    expect(await shop.system.rows("select id from receipts where id = 'kept'")).toHaveLength(1);
  });

  test("an unknown outcome is not discarded or corrected, and a redrive reconciles it instead of sending", async () => {
    world.faults.set("lost", "refuse");
    await shop.charge("lost", "lost");
    const id = await shop.deadLetter("charges", "lost");
    // As if an earlier attempt had lost its answer.
    world.charged.push("lost");
    world.faults.delete("lost");
    await shop.system.rows("update onceward.open_jobs set unknown_at = now() where key = 'lost'");
    expect((await change("dlq", "discard", id, "--json")).json.left).toEqual({ outcomeUnknown: 1 });
    expect((await change("dlq", "redrive", id, "--body", await fileWith("{}"))).error).toContain(
      "cannot change",
    );

    expect((await change("dlq", "redrive", id)).code).toBe(0);
    expect(shop.charged("lost")).toEqual(["lost"]);
    expect(await shop.system.rows("select receipt from receipts where id = 'lost'")).toEqual([
      { receipt: "reconciled" },
    ]);
  });

  test("what SNS could not deliver was never tried, and runs when redriven", async () => {
    const { deadLetterQueue } = shop.system.plan("invoices").subscriptions[0];
    await shop.system.send(
      "invoices",
      bodyOf(orderPlaced, { id: "undelivered" }),
      undefined,
      deadLetterQueue,
    );
    await until("it is collected", async () => (await open("--meaning", "never_tried")).length === 1);
    expect((await change("dlq", "redrive", "--meaning", "never_tried")).code).toBe(0);
    expect(await shop.invoices("undelivered")).toEqual(["undelivered"]);
  });
});

describe("discard", () => {
  test("it gives jobs up for good, and leaves the head of a paused group", async () => {
    world.faults.set("head", "refuse");
    await shop.charge("blocked", "head", "head's follower");
    const { ids, keys, repair } = await shop.deadInvoices("junk", 2);
    const head = await shop.deadLetter("charges", "head");
    expect((await change("dlq", "discard")).error).toContain("Say which");
    expect((await onceward("dlq", "discard", ...ids, head, "--dry-run")).out).toContain("Would discard 2");
    expect(await open("--cause", "junk")).toHaveLength(2);

    const { code, json } = await change("dlq", "discard", ...ids, head, "--json");
    expect({ code, ...json }).toMatchObject({ code: 3, discarded: 2, left: { blocksGroup: 1 } });
    expect((await onceward("job", keys[0])).out).toMatch(/discarded by tester +a test/);

    repair();
    await change("replay", "invoices", "--key", keys[0]);
    await until(
      "the replay is taken",
      async () => !(await shop.system.rows("select from peek.parked where consumer = 'invoices'")).length,
    );
    expect(await shop.invoices("junk")).toEqual([]);
    expect(shop.charged("head")).toEqual([]);
  });
});
