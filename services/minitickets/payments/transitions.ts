import { z } from "zod";
import type { PaymentAction } from "../events.ts";

export type PaymentStatus = "unpaid" | "authorized" | "captured" | "canceled" | "refunded";

export const TRANSITIONS: Record<PaymentAction, { from: PaymentStatus[]; to: PaymentStatus }> = {
  authorize: { from: ["unpaid", "canceled"], to: "authorized" },
  capture: { from: ["authorized"], to: "captured" },
  cancel: { from: ["authorized"], to: "canceled" },
  refund: { from: ["captured"], to: "refunded" },
};

/** How an operation ended. All three are business results: the job is done, and its group moves on. */
export const outcomeSchema = z.discriminatedUnion("state", [
  z.object({ state: z.literal("succeeded"), paymentIntentId: z.string().min(1) }),
  z.object({ state: z.enum(["declined", "rejected"]), reason: z.string() }),
]);

export type Outcome = z.infer<typeof outcomeSchema>;

export function refusal(action: PaymentAction, status: PaymentStatus): Outcome | undefined {
  if (TRANSITIONS[action].from.includes(status)) return undefined;
  return { state: "rejected", reason: `Cannot ${action} a booking that is ${status}.` };
}
