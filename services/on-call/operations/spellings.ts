import { domainToUnicode } from "node:url";
import { inTransaction } from "../../../db/connection.ts";
import { tenantIdOf } from "../../app/identity.ts";
import { parseAddress } from "../../email/address.ts";
import { isKnownTenant } from "../queries/recent-jobs.ts";
import { type Context, consumerNames } from "./context.ts";

// What a person may have meant by a text that they typed or pasted.

/** A text as it was typed, without the blanks that pasting brings, and a UUID in lower case too. */
export function spellingsOf(text: string): string[] {
  const trimmed = text.trim();
  const withLowerUuids = trimmed.replace(/\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/gi, (id) =>
    id.toLowerCase(),
  );
  return [...new Set([text, trimmed, withLowerUuids])];
}

/** With no curly apostrophe, and its domain in either form. */
function tidiedAddressesOf(text: string): string[] {
  const parsed = parseAddress(text);
  if (!("address" in parsed)) return [];
  const [local, domain = ""] = parsed.address.split("@");
  return [parsed.address, `${local}@${domainToUnicode(domain)}`];
}

/** An address as apps store it: with no name, as it was written or tidied, and in either case. */
function addressSpellingsOf(text: string): string[] {
  const written = /(?:<|^\s*mailto:)([^\s<>@]+@[^\s<>@]+)>?\s*$/i.exec(text)?.slice(1) ?? [];
  return [...written, ...tidiedAddressesOf(text)].flatMap((one) => [one, one.toLowerCase()]);
}

/** A search only reads, so it may take more guesses than a change. */
export const searchSpellingsOf = (text: string): string[] =>
  [...new Set([...spellingsOf(text), ...addressSpellingsOf(text)])].filter(Boolean);

/** The name without the blanks around it, unless a tenant really has them. */
export async function tenantMeantBy({ topology, pool }: Context, typed: string): Promise<string> {
  const trimmed = typed.trim();
  if (trimmed === typed) return typed;
  const consumers = consumerNames(topology);
  return (await inTransaction(pool, (db) => isKnownTenant(db, consumers, tenantIdOf(typed))))
    ? typed
    : trimmed;
}
