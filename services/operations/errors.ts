/** The request is unsafe or makes no sense. The message says what to do instead. */
export class Refusal extends Error {
  override readonly name = "Refusal";
}
