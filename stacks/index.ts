export type { StackOptions } from "./options.ts";
export { OncewardStack } from "./stack.ts";
export { synthesize } from "./synthesize.ts";
