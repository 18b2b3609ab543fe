import { defineConfig } from "drizzle-kit";

export default defineConfig({
  dialect: "postgresql",
  schema: "services/minitickets/schema.ts",
  out: "services/minitickets/migrations",
});
