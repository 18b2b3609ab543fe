import { context, propagation, trace } from "@opentelemetry/api";
import { afterAll, vi } from "vitest";

// Files share a process, so none may leave its global settings to the next.
afterAll(() => {
  vi.unstubAllEnvs();
  for (const api of [context, propagation, trace]) api.disable();
});
