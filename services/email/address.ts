import { domainToASCII } from "node:url";

// RFC 5321's limits.
const MAX_ADDRESS = 254;
const MAX_LOCAL_PART = 64;
/** Room for a pasted display name. Longer text is refused before any pattern sees it. */
const MAX_TYPED = 1000;

const LOCAL_PART = /^[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*$/;
const DOMAIN = /^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{0,61}[a-z0-9]$/;

/** Undoes what keyboards and pasting add: full-width letters, invisible marks, a curly apostrophe, a name. */
function tidy(typed: string): string {
  const text = typed
    .normalize("NFKC")
    .replace(/\p{Cf}/gu, "")
    .replaceAll("\u2019", "'")
    .trim();
  const inBrackets = /^[^<>]*<([^<>]*)>$/.exec(text)?.[1];
  return (inBrackets ?? text).trim().replace(/^mailto:/i, "");
}

/** Reads one address as a person typed or pasted it, and returns the ASCII form that SES takes. */
export function parseAddress(typed: string): { address: string } | { problem: string } {
  const tooLong = { problem: `must be at most ${MAX_ADDRESS} characters, ${MAX_LOCAL_PART} before the @` };
  if (typed.length > MAX_TYPED) return tooLong;
  const [local = "", typedDomain = "", ...rest] = tidy(typed).split("@");
  // domainToASCII reads a URL's host: it would drop a path, and decode a percent sign.
  const domain = /[\s/\\?#%]/.test(typedDomain) ? "" : domainToASCII(typedDomain);
  if (/\P{ASCII}/u.test(local) && domain) {
    return { problem: "must have only ASCII characters before the @, because SES delivers to no others" };
  }
  if (rest.length > 0 || !LOCAL_PART.test(local) || !DOMAIN.test(domain)) {
    return { problem: "must be one address, such as ada@example.com" };
  }
  const address = `${local}@${domain}`;
  return address.length > MAX_ADDRESS || local.length > MAX_LOCAL_PART ? tooLong : { address };
}
