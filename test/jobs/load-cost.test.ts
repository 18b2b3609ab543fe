import { test } from "vitest";
import { inTransaction } from "../../db/connection.ts";
import { jobIdOf } from "../../services/app/identity.ts";
import { loadStatements } from "../../services/jobs/store/load.ts";
import { ids, placed, start } from "../worker/fixture.ts";

const ROWS_SCANNED = `select coalesce(sum(seq_tup_read), 0)::int as rows from pg_stat_xact_user_tables
  where schemaname = 'onceward' and relname in ('events', 'deliveries')`;

test("loading a job reads neither all events nor all deliveries", async (t) => {
  const system = await start(t, { handle() {} }, { driver: "postgres" });
  const orders = ids(3000).map((id) => ({ id }));
  const { eventIds } = await inTransaction(system.pool, (tx) => system.app.publishAll(tx, placed, orders));
  await system.pool.query("analyze");
  const jobId = jobIdOf("orders", "o0");
  const delivery = { jobId, eventId: eventIds[0], groupId: null, message: { id: "m" } };
  const wanted = [{ jobId, input: { kind: "delivered", delivery } }];
  const loading = loadStatements({ consumer: "orders", isOrdered: false }, wanted, { waitsForLocks: true });
  const [before, ...after] = await inTransaction(system.pool, ({ connection }) =>
    connection.script([ROWS_SCANNED, ...loading, ROWS_SCANNED]),
  );
  t.expect(after.at(-2).rows).toMatchObject([{ isOwed: "t" }]);
  t.expect(after.at(-1).rows).toEqual(before.rows);
});
