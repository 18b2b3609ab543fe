import { expect, test } from "vitest";
import { planApp } from "../../services/app/topology.ts";
import app from "../../services/minitickets/app.ts";
import { services } from "../support/compose-file.ts";

const { consumers } = planApp(app, "local");

test("the compose file has one worker for each consumer, and no other", () => {
  const workers = Object.entries(services).filter(([, { command }]) => command?.[0] === "worker");
  expect(Object.fromEntries(workers.map(([name, { command }]) => [name, command]))).toEqual(
    Object.fromEntries(consumers.map(({ name }) => [name, ["worker", name]])),
  );
});

test.each(consumers)("$name has its secrets, time to drain, and nothing that --scale refuses", (plan) => {
  const service = services[plan.name];
  expect(Object.keys(service.environment)).toEqual(
    expect.arrayContaining([...(plan.definition.secrets ?? [])]),
  );
  expect(service.stop_grace_period).toBe(`${plan.settings.stopTimeoutSeconds}s`);
  expect([service.ports, service.container_name]).toEqual([undefined, undefined]);
});

test("ports are published on loopback only", () => {
  const ports = Object.values(services).flatMap(({ ports = [] }) => ports);
  expect(new Set(ports.map((port) => port.split(":")[0]))).toEqual(new Set(["127.0.0.1"]));
});
