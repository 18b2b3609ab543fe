import { hash } from "node:crypto";
import { serialize } from "pg-protocol";

export type Parameter = string | null;

/** A statement whose text never changes, which a server may keep. See pipeline.ts. */
export class Prepared {
  readonly text: string;
  /** It follows from the text, so no other version of Onceward on the same pool can mean something else by it. */
  readonly name: string;
  /** For when it has no parameters. */
  readonly bindMessage: Buffer;
  /** The names of its result's, once a server has said them. */
  columns: readonly string[] | undefined;

  constructor(text: string) {
    this.text = text;
    this.name = `onceward_${hash("sha256", text).slice(0, 16)}`;
    this.bindMessage = serialize.bind({ statement: this.name });
  }

  with(...values: Parameter[]): Bound {
    return { prepared: this, values };
  }
}

export interface Bound {
  readonly prepared: Prepared;
  readonly values: Parameter[];
}

/** Beside one with values, a plain text must be a single statement. */
export type Statement = string | Prepared | Bound;

const byText = new Map<string, Prepared>();

/** The one `Prepared` for a text. Each is kept for good, so the text must hold nothing of a job's. */
export function prepared(text: string): Prepared {
  let known = byText.get(text);
  if (!known) {
    known = new Prepared(text);
    byText.set(text, known);
  }
  return known;
}

export const hasValues = (statement: Statement): statement is Bound =>
  typeof statement !== "string" && "values" in statement;

export const textOf = (statement: Statement): string =>
  typeof statement === "string" ? statement : (hasValues(statement) ? statement.prepared : statement).text;
