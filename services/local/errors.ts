/** A fault of the machine or the settings that the user can fix. Its message is all that they need to see. */
export class LocalError extends Error {
  override readonly name = "LocalError";
}
