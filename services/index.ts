export { migrate } from "../db/migrate.ts";
export type { ApiContext, ApiDefinition, AppDefinition } from "./app/app.ts";
export {
  type ConsumerDefinition,
  defineConsumer,
  type Reconciliation,
  type SetupContext,
  type Transaction,
} from "./app/consumer.ts";
export {
  DefinitionError,
  InvalidEvent,
  NeverRetry,
  NotPerformed,
  neverConnected,
  RetryLater,
  Unavailable,
} from "./app/errors.ts";
export { defineEvent, type EventData, type EventDefinition, type ReceivedEvent } from "./app/event.ts";
export type { Settings } from "./app/settings.ts";
export type { AwsOptions } from "./aws/aws.ts";
export { type App, defineApp } from "./publish/define-app.ts";
export type { Health, Service } from "./runtime/service.ts";
export { startSupervisor } from "./supervisor/supervisor.ts";
export { createLambdaHandler } from "./worker/lambda.ts";
export { startWorker } from "./worker/worker.ts";
