import { randomUUID } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { badParameter, badRequest, failure, missing, ok, type Reply } from "./replies.ts";

export type Form = Record<string, string | undefined>;

/** One thing that happened to a card. Every object that the API shows follows from these. */
export interface LedgerEntry {
  readonly action: "authorize" | "decline" | "capture" | "cancel" | "refund";
  readonly paymentIntent: string;
  readonly amount: number;
  readonly currency: string;
  /** The request's own, or else the PaymentIntent's. */
  readonly metadata: Record<string, string | undefined>;
  readonly created: number;
  readonly declineCode?: string;
}

/** Stripe's test payment methods, and the decline code of each that fails. */
const CARDS = new Map([
  ["pm_card_visa", undefined],
  ["pm_card_mastercard", undefined],
  ["pm_card_amex", undefined],
  ["pm_card_chargeDeclined", "generic_decline"],
  ["pm_card_visa_chargeDeclined", "generic_decline"],
  ["pm_card_chargeDeclinedInsufficientFunds", "insufficient_funds"],
  ["pm_card_visa_chargeDeclinedInsufficientFunds", "insufficient_funds"],
]);

const STATUS_AFTER = {
  authorize: "requires_capture",
  decline: "requires_payment_method",
  capture: "succeeded",
  cancel: "canceled",
  refund: "succeeded",
};

const metadataOf = (form: Form): LedgerEntry["metadata"] =>
  Object.fromEntries(
    Object.entries(form).flatMap(([name, value]) =>
      name.startsWith("metadata[") ? [[name.slice(9, -1), value]] : [],
    ),
  );

const cardError = (decline_code: string): object => ({
  type: "card_error",
  code: "card_declined",
  decline_code,
});

function intentOf(first: LedgerEntry, last: LedgerEntry): object {
  const { paymentIntent: id, amount, currency, metadata, created, declineCode } = first;
  const last_payment_error = declineCode ? cardError(declineCode) : null;
  const status = STATUS_AFTER[last.action];
  return { id, object: "payment_intent", amount, currency, metadata, created, status, last_payment_error };
}

function refundOf({ paymentIntent: payment_intent, amount, metadata, created }: LedgerEntry): object {
  const id = payment_intent.replace("pi_", "re_");
  return { id, object: "refund", payment_intent, amount, metadata, created, status: "succeeded" };
}

const list = (data: object[], has_more = false): Reply => ok({ object: "list", data, has_more });

/** Card payments with manual capture, and full refunds. */
export class Account {
  readonly ledger: LedgerEntry[] = [];
  /** Each PaymentIntent's first entry, oldest first. */
  readonly #firsts: LedgerEntry[] = [];
  readonly #intents = new Map<string, { position: number; first: LedgerEntry; last: LedgerEntry }>();
  readonly #file: string | undefined;

  constructor(file?: string) {
    const saved = file && existsSync(file) ? readFileSync(file, "utf8") : "";
    for (const line of saved.split("\n").filter(Boolean)) this.#enter(JSON.parse(line));
    this.#file = file;
  }

  #enter(entry: LedgerEntry): void {
    if (this.#file) appendFileSync(this.#file, `${JSON.stringify(entry)}\n`);
    this.ledger.push(entry);
    const known = this.#intents.get(entry.paymentIntent);
    const intent = known ?? { position: this.#firsts.push(entry) - 1, first: entry };
    this.#intents.set(entry.paymentIntent, { ...intent, last: entry });
  }

  authorize(form: Form): Reply {
    const { currency = "", payment_method: card = "" } = form;
    const amount = Number(form.amount);
    if (!Number.isInteger(amount) || amount < 1)
      return badParameter("parameter_invalid_integer", "Invalid amount.", "amount");
    if (!CARDS.has(card))
      return badParameter("resource_missing", `No such PaymentMethod: '${card}'`, "payment_method");
    if (form.confirm !== "true" || form.capture_method !== "manual") {
      return badParameter("parameter_missing", "This stand-in needs confirm and manual capture.", "confirm");
    }
    const declineCode = CARDS.get(card);
    const entry: LedgerEntry = {
      action: declineCode ? "decline" : "authorize",
      paymentIntent: `pi_${randomUUID().replaceAll("-", "")}`,
      amount,
      currency,
      metadata: metadataOf(form),
      created: Math.floor(Date.now() / 1000),
      declineCode,
    };
    this.#enter(entry);
    const intent = intentOf(entry, entry);
    if (!declineCode) return ok(intent);
    return failure(402, "card_error", "Your card was declined.", {
      ...cardError(declineCode),
      payment_intent: intent,
    });
  }

  change(action: "capture" | "cancel" | "refund", id: string, form: Form): Reply {
    const intent = this.#intents.get(id);
    if (!intent) return missing(id);
    const { first, last } = intent;
    if (action === "refund" && last.action === "refund") {
      return badRequest("charge_already_refunded", "The charge has already been refunded.");
    }
    if (last.action !== (action === "refund" ? "capture" : "authorize")) {
      const message = `Cannot ${action} a PaymentIntent whose status is ${STATUS_AFTER[last.action]}.`;
      return badRequest("payment_intent_unexpected_state", message);
    }
    const metadata = action === "refund" ? metadataOf(form) : first.metadata;
    const entry = { ...first, action, metadata, created: Math.floor(Date.now() / 1000) };
    this.#enter(entry);
    return ok(action === "refund" ? refundOf(entry) : intentOf(first, entry));
  }

  retrieve(id: string): Reply {
    const intent = this.#intents.get(id);
    return intent ? ok(intentOf(intent.first, intent.last)) : missing(id);
  }

  /** Newest first, a page at a time. */
  listIntents(query: Form): Reply {
    const end = this.#intents.get(query.starting_after ?? "")?.position ?? this.#firsts.length;
    const start = Math.max(0, end - Math.min(100, Number(query.limit) || 10));
    const isRecent = (entry?: LedgerEntry): boolean =>
      !!entry && entry.created >= Number(query["created[gte]"] ?? 0);
    const page = this.#firsts.slice(start, end).filter(isRecent).reverse();
    return list(
      page.map(({ paymentIntent }) => this.retrieve(paymentIntent).body),
      isRecent(this.#firsts[start - 1]),
    );
  }

  listRefunds(query: Form): Reply {
    const last = this.#intents.get(query.payment_intent ?? "")?.last;
    return list(last?.action === "refund" ? [refundOf(last)] : []);
  }
}
