import { test } from "vitest";
import { localAwsEnvironment } from "../../services/local/emulator.ts";
import { tryPort } from "../../services/local/ports.ts";
import { failingHeadScenario } from "../worker/order-scenario.ts";
import { startMoto } from "./account.ts";

test.for([true, false])(
  "in moto's own batch of F-21, F-22 and F-23, nothing overtakes F-22 (our own events: %s)",
  async (isOurs, t) => {
    const port = await tryPort();
    const endpoint = `http://127.0.0.1:${port}`;
    const environment = localAwsEnvironment(endpoint);
    const moto = await startMoto(port, { ...environment, MOTO_ACCOUNT_ID: environment.ONCEWARD_ACCOUNT_ID });
    t.onTestFinished(async () => void (await moto.kill("SIGKILL")));
    await failingHeadScenario(t, { endpoint, isOurs });
  },
);
