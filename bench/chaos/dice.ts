import { hash } from "node:crypto";

/** A fault first strikes within this many chances, so that even a short run meets every kind. */
const FIRST_STRIKE_WITHIN = 20;

/** Seeded choices. Each name has its own sequence, so timing in one part changes nothing in another. */
export class Dice {
  /** How often each fault has struck. */
  readonly struck = new Map<string, number>();
  readonly #seed: number;
  readonly #rolls = new Map<string, number>();

  constructor(seed: number) {
    this.#seed = seed;
  }

  /** From 0 up to 1. */
  roll(name: string): number {
    const count = (this.#rolls.get(name) ?? 0) + 1;
    this.#rolls.set(name, count);
    return hash("sha256", `${this.#seed} ${name} ${count}`, "buffer").readUInt32BE() / 2 ** 32;
  }

  pick<Item>(name: string, items: readonly Item[]): Item {
    return items[Math.floor(this.roll(name) * items.length)] as Item;
  }

  shuffle<Item>(name: string, items: readonly Item[]): Item[] {
    const ranked = items.map((item) => ({ item, rank: this.roll(name) }));
    return ranked.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
  }

  /** Whether the fault strikes this time. It counts the strike. */
  strikes(fault: string, probability: number): boolean {
    const chancesLeft = FIRST_STRIKE_WITHIN - (this.#rolls.get(fault) ?? 0);
    const strikes = this.roll(fault) < (this.struck.has(fault) ? probability : 1 / chancesLeft);
    if (strikes) this.count(fault);
    return strikes;
  }

  count(fault: string): void {
    this.struck.set(fault, (this.struck.get(fault) ?? 0) + 1);
  }
}
