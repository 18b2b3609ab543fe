import pg from "pg";
import oldestPg from "pg-oldest";
import { test } from "vitest";
import { ids, order, start, write } from "./fixture.ts";

/** A pool whose clients' `query` is wrapped, as loggers and tracers do. They leave the form with a callback alone. */
function wrapped(wrapper) {
  return (config) =>
    new pg.Pool(config).on("connect", (client) => {
      const query = client.query.bind(client);
      client.query = (...given) =>
        typeof given.at(-1) === "function" ? query(...given) : wrapper(query, ...given);
    });
}

const POOLS = {
  "is of the oldest pg": (config) => new oldestPg.Pool(config),
  "has a query_timeout": (config) => new pg.Pool({ ...config, query_timeout: 60_000 }),
  "is in pg's pipeline mode": (config) => new pg.Pool({ ...config, pipeline: true }),
  "times each query": wrapped((query, ...given) => query(...given).finally(() => {})),
  "counts each query's rows": wrapped(async (query, ...given) => {
    const result = await query(...given);
    for (const { rows } of [result].flat()) void rows.length;
    return result;
  }),
  "adds a comment to a copy of each query": wrapped((query, given, values) => {
    const config = typeof given === "string" ? { text: given } : given;
    return query({ ...config, text: `${config.text} /* shop */` }, values);
  }),
};

test.concurrent.for(Object.keys(POOLS))("each job runs once on an app's pool that %s", async (name, t) => {
  const runs = [];
  async function handle(data, context) {
    runs.push(data.id);
    await write(data, context);
    if (data.id === "bad") await context.query("insert into once values (1), (1)");
  }
  const system = await start(t, { handle, attempts: 1 });
  await system.rows("create table once (id int unique deferrable initially deferred)");
  const pool = POOLS[name]({ connectionString: system.database.url });
  pool.on("error", () => {});
  const worker = await system.consume({ pool });
  try {
    for (const id of [...ids(5), "bad"]) {
      await system.send("orders", order(id));
      await system.jobIs("orders", id, id === "bad" ? "exhausted" : "done", 15_000);
    }
  } finally {
    await worker.stop();
    await pool.end();
  }
  t.expect([runs, await system.effects()]).toEqual([[...ids(5), "bad"], ids(5)]);
});
