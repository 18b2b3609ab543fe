import pg from "pg";
import { pino } from "pino";
import { startApp } from "../../services/index.ts";
import { benchApp, STAGE } from "./work.ts";

// One of a team's servers, which runs the supervisor and some consumers on the Postgres transport.

export interface IdleRun {
  readonly databaseUrl: string;
  readonly consumers: string[];
}

process.on("message", async ({ databaseUrl, consumers }: IdleRun) => {
  const pool = new pg.Pool({ connectionString: databaseUrl });
  const app = benchApp(undefined, { usesDefaults: true, only: consumers });
  await startApp({ app, stage: STAGE, pool, transport: "postgres", log: pino({ level: "warn" }) });
  process.send?.("started");
});
process.on("disconnect", () => process.exit());
