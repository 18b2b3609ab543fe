import pg from "pg";
import { startLambdaPoller } from "./lambda-poller.ts";
import app from "./process-app.ts";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
startLambdaPoller({ app, stage: "local", consumer: "orders", pool });
