import { expect, onTestFinished, test, vi } from "vitest";
import { watched } from "../../services/on-call/cli/terminal.ts";

test("progress that has not changed is not printed again", async () => {
  let now = 0;
  vi.spyOn(performance, "now").mockImplementation(() => now);
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => void vi.restoreAllMocks());
  await watched(async ({ onProgress }) => {
    for (const progress of ["one", "one", "one", "two", "two"]) {
      now += 6000;
      onProgress(progress);
    }
  });
  expect(write.mock.calls.join().match(/one|two/g)).toEqual(["one", "two"]);
});
