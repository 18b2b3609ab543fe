// It imports nothing, so that no mistake in the worker can also be a mistake here.

export interface Visit {
  readonly id: string;
  readonly poison?: "throws" | "exits";
}

export interface AcceptedBooking {
  readonly id: string;
  readonly email: string;
  readonly seats: number;
  /** As Stripe's ledger should list them. */
  readonly steps: ("authorize" | "decline" | "capture" | "cancel" | "refund")[];
  /** The ID of each step. */
  readonly operations: string[];
  readonly poisonEmail: boolean;
  /** The first step can never succeed. */
  readonly poisonCard: boolean;
}

/** What the producer was told had been committed. */
export interface Accepted {
  readonly bookings: AcceptedBooking[];
  readonly visits: Visit[];
}

/** Lists with one entry for each time that something happened. */
export interface Evidence {
  /** "visit ID", "email BOOKING", "payment OPERATION" and "ticket BOOKING SEAT". */
  readonly effects: string[];
  readonly paymentStates: Map<string, string>;
  /** "CONSUMER KEY", for those that are unresolved. */
  readonly deadLetters: string[];
  /** Bookings whose email Onceward recorded as a possible duplicate. */
  readonly possibleDuplicates: string[];
  /** From SES itself. */
  readonly recipients: string[];
  /** From Stripe itself, in its order. */
  readonly ledger: { booking?: string; action: string }[];
}

export const RULES = [
  "lost",
  "second database effect",
  "second charge",
  "out of order",
  "healthy message dead-lettered",
  "second email not recorded",
  "effect of nothing accepted",
] as const;

export interface Violation {
  readonly rule: (typeof RULES)[number];
  readonly subject: string;
}

type Violations = Iterable<Violation>;

function tally(items: string[]): (item: string) => number {
  const groups = Map.groupBy(items, (item) => item);
  return (item) => groups.get(item)?.length ?? 0;
}

function* strangers(found: string[], expected: string[], rule: Violation["rule"]): Violations {
  const known = new Set(expected);
  for (const subject of new Set(found)) if (!known.has(subject)) yield { rule, subject };
}

function* checkEffects({ bookings, visits }: Accepted, { effects }: Evidence): Violations {
  const expected = [
    ...visits.flatMap(({ id, poison }) => (poison ? [] : [`visit ${id}`])),
    ...bookings.flatMap(({ id, seats, operations, poisonEmail, poisonCard }) => [
      ...Array.from({ length: seats }, (_, at) => `ticket ${id} ${at + 1}`),
      ...(poisonEmail ? [] : [`email ${id}`]),
      ...(poisonCard ? [] : operations.map((operation) => `payment ${operation}`)),
    ]),
  ];
  const times = tally(effects);
  for (const subject of expected) {
    if (times(subject) !== 1) yield { rule: times(subject) ? "second database effect" : "lost", subject };
  }
  yield* strangers(effects, expected, "effect of nothing accepted");
}

function* checkEmails({ bookings }: Accepted, { recipients, possibleDuplicates }: Evidence): Violations {
  const sent = tally(recipients);
  const recorded = tally(possibleDuplicates);
  const mailable = bookings.filter(({ poisonEmail }) => !poisonEmail);
  for (const { id, email } of mailable) {
    const subject = `${sent(email)} emails for booking ${id}`;
    if (sent(email) === 0) yield { rule: "lost", subject };
    if (sent(email) > 1 + recorded(id)) yield { rule: "second email not recorded", subject };
  }
  const addresses = mailable.map(({ email }) => email);
  yield* strangers(recipients, addresses, "effect of nothing accepted");
}

function* checkPayments({ bookings }: Accepted, { ledger, paymentStates }: Evidence): Violations {
  const entries = Map.groupBy(ledger, ({ booking }) => booking);
  for (const { id, steps, operations, poisonCard } of bookings) {
    const wanted: string[] = poisonCard ? [] : steps;
    const done = (entries.get(id) ?? []).map(({ action }) => action);
    const states = operations.map((operation) => paymentStates.get(operation));
    const subject = `booking ${id}: asked for [${steps}], Stripe did [${done}], recorded [${states}]`;
    const [timesDone, timesWanted] = [tally(done), tally(wanted)];
    // The steps that have ended must be the first ones, and each must have ended as its place implies.
    const ended = states.filter((state) => state !== "pending").length;
    const inTurn = (at: number): string => (wanted[at] === "decline" ? "declined" : "succeeded");
    const recordedInOrder = states.slice(0, ended).every((state, at) => state === inTurn(at));
    if (done.some((action) => timesDone(action) > timesWanted(action)))
      yield { rule: "second charge", subject };
    else if (!recordedInOrder || done.some((action, at) => action !== wanted[at])) {
      yield { rule: "out of order", subject };
    } else if (done.length < wanted.length) yield { rule: "lost", subject };
  }
}

/** A poison message is not lost either: it must end as a dead letter. */
function* checkDeadLetters({ bookings, visits }: Accepted, { deadLetters }: Evidence): Violations {
  const poison = [
    ...visits.flatMap(({ id, poison }) => (poison ? [`doors ${id}`] : [])),
    ...bookings.flatMap(({ id, poisonEmail }) => (poisonEmail ? [`email ${id}`] : [])),
    ...bookings.flatMap(({ operations, poisonCard }) => (poisonCard ? [`payments ${operations[0]}`] : [])),
  ];
  yield* strangers(deadLetters, poison, "healthy message dead-lettered");
  yield* strangers(poison, deadLetters, "lost");
}

export const check = (accepted: Accepted, evidence: Evidence): Violation[] =>
  [checkEffects, checkEmails, checkPayments, checkDeadLetters].flatMap((part) => [
    ...part(accepted, evidence),
  ]);
