import { integer, pgTable, text, timestamp, uuid } from "drizzle-orm/pg-core";

// After a change here, `npm run migration` writes the SQL.
export const invoices = pgTable("invoices", {
  id: uuid("id").primaryKey().defaultRandom(),
  orderId: text("order_id").notNull(),
  amountCents: integer("amount_cents").notNull(),
  createdAt: timestamp("created_at", { withTimezone: true }).notNull().defaultNow(),
});
