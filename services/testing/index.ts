export { type CheckOptions, type CheckReport, checkConsumer, NotSafeToRepeat } from "./check.ts";
export { startTestDatabase, type TestDatabase } from "./database.ts";
