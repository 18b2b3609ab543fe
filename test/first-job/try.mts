import pg from "pg";
import { migrate, startApp } from "../../services/index.ts";
import app, { orderPlaced } from "./jobs.mts";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await pool.query("create table if not exists invoices (order_id text)");

// When your server starts:
await migrate(app, pool);
const jobs = await startApp({ app, stage: "dev", pool, transport: "postgres" });

// In a route, in the transaction that saves the order:
const tx = await pool.connect();
await tx.query("begin");
await app.publish(tx, orderPlaced, { id: "order-1" });
await tx.query("commit");
tx.release();

const job = await app.waitForJob(pool, "invoices", "order-1");
console.log(job.state, (await pool.query("select * from invoices")).rows);

// On SIGTERM:
await jobs.stop();
await pool.end();
