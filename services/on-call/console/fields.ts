import type { Meaning } from "../../deliveries/dead-letters.ts";
import type { LetterFilter } from "../operations/dead-letters.ts";
import { Refusal } from "../operations/errors.ts";
import { parseTime, parseWhole } from "../operations/input.ts";
import { MEANING_WORDS } from "../operations/words.ts";

type Values = Record<string, string | number | null | undefined>;

/** A request's query and form. A blank field counts as absent. */
export class Fields {
  readonly #values: URLSearchParams;

  constructor(...encoded: string[]) {
    this.#values = new URLSearchParams(encoded.join("&"));
  }

  text(name: string): string | undefined {
    const value = this.#values.getAll(name).at(-1);
    if (value?.includes("\0")) throw new Refusal(`The ${name} holds a NUL character.`);
    return value || undefined;
  }

  /** True even if it is blank. */
  has(name: string): boolean {
    return this.#values.has(name);
  }

  required(name: string): string {
    const value = this.text(name);
    if (value === undefined) throw new Refusal(`Fill in the ${name}.`);
    return value;
  }

  parsed<Value>(name: string, parse: (text: string) => Value): Value | undefined {
    const value = this.text(name)?.trim();
    return value ? parse(value) : undefined;
  }

  /** Every field of the form, but those that are named. */
  except(...names: string[]): [string, string][] {
    return [...this.#values].filter(([name]) => !names.includes(name));
  }

  /** The same fields, with these values in place of theirs. */
  with(values: Values): Fields {
    return new Fields(this.#values.toString(), href("", values).slice(1));
  }

  /** These fields as they were typed, to carry them to another page. */
  pick(...names: string[]): Values {
    return Object.fromEntries(names.map((name) => [name, this.text(name)]));
  }
}

export const oneOf =
  <Choice extends string>(choices: Record<Choice, unknown>) =>
  (text: string): Choice => {
    if (Object.hasOwn(choices, text)) return text as Choice;
    throw new Refusal(`"${text}" is none of ${Object.keys(choices).join(", ")}.`);
  };

export const FILTER_FIELDS = [
  "consumer",
  "tenant",
  "cause",
  "thrownFrom",
  "meaning",
  "key",
  "since",
  "until",
];

export const letterFilterOf = (fields: Fields): LetterFilter => ({
  ids: fields.parsed("id", (id) => [parseWhole(id)]),
  consumer: fields.text("consumer"),
  tenant: fields.text("tenant"),
  cause: fields.text("cause"),
  thrownFrom: fields.text("thrownFrom"),
  meaning: fields.parsed("meaning", oneOf<Meaning>(MEANING_WORDS)),
  key: fields.text("key"),
  since: fields.parsed("since", parseTime),
  until: fields.parsed("until", parseTime),
  through: fields.parsed("through", (id) => parseWhole(id, 0)),
});

export function href(path: string, values: Values = {}): string {
  const given = Object.entries(values).filter(([, value]) => value !== undefined && value !== null);
  return given.length > 0 ? `${path}?${new URLSearchParams(given as [string, string][])}` : path;
}
