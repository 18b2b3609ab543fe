import type { Watch } from "../../../runtime/watch.ts";
import type { Author, Context } from "../../operations/context.ts";
import type { Ending } from "../../queries/submissions.ts";
import type { Fields } from "../fields.ts";
import type { Content } from "../parts.ts";

export interface Question {
  /** What will happen, to what. */
  readonly explanation: Content;
  readonly inputs?: Content;
  /** The version of what the explanation shows. `perform` gets it back as the author's `seen`. */
  readonly seen?: string;
  /** There is nothing to do, so no form is shown. */
  readonly pointless?: boolean;
}

/** A change behind a confirmation. Both steps get the link's query, and `perform` the form as well. */
export interface Action {
  readonly title: string;
  readonly verb: string;
  readonly back: string;
  /** It cannot be undone. */
  readonly isFinal?: boolean;
  ask(context: Context, fields: Fields): Promise<Question>;
  /** True if what was typed changes what the question showed, so that it must be asked again. */
  needsReview?(fields: Fields): boolean;
  /** The run whose page comes next, if that is not its own. */
  runToShow?(fields: Fields): string;
  perform(
    context: Context,
    fields: Fields,
    author: Author,
    run: Watch & { readonly id: string },
  ): Promise<Ending>;
}

export const done = (...lines: string[]): Ending => ({ tone: "good", lines });
