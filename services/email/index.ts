export { parseAddress } from "./address.ts";
export {
  defineEmailConsumer,
  type Email,
  type EmailConsumerDefinition,
  type EmailResult,
} from "./consumer.ts";
export { emailEventsConsumer } from "./events.ts";
