import { causeChain, codeOf } from "../app/errors.ts";
import { messageOf } from "./outage-log.ts";

const UNDEFINED_TABLE = "42P01";

export const explain = (error: unknown): string =>
  causeChain(error).some((link) => codeOf(link) === UNDEFINED_TABLE)
    ? "Onceward's tables are missing. Run `onceward migrate`."
    : messageOf(error);

/** For a text that may end with somebody else's error, and that another sentence follows. */
export const asSentence = (text: string): string => (/[.!?]$/.test(text) ? text : `${text}.`);
