import { execFileSync } from "node:child_process";
import { chmod, cp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { ROOT, spawnProcess } from "../support/processes.ts";
import { createProject } from "../support/project.ts";

const OLD_NODE = "#!/bin/sh\nexit 1";

/** A clone on a pretend machine, whose PATH has the shell's basics and these programs only. */
async function cloneWith(programs: Record<string, string>) {
  const clone = await createProject({ "package-lock.json": "{}", "environment.yml": "first" });
  onTestFinished(clone.remove);
  // The link to the checkout's packages must not get this clone's stamp.
  execFileSync("rm", [join(clone.cwd, "node_modules")]);
  await cp(join(ROOT, "scripts/with-tools"), join(clone.cwd, "scripts/with-tools"));
  const basics = ["cat", "cksum", "dirname", "ls", "mkdir", "rm", "cp"].map((name) => {
    const path = execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
    return [name, `#!/bin/sh\nexec ${path} "$@"`];
  });
  for (const [name, script] of [...basics, ...Object.entries(programs)]) {
    await clone.write(`bin/${name}`, script);
    await chmod(join(clone.cwd, "bin", name), 0o755);
  }
  async function run(...args: string[]) {
    const { cwd } = clone;
    const shell = spawnProcess(join(cwd, "scripts/with-tools"), args, { PATH: join(cwd, "bin") }, { cwd });
    return { ...(await shell.exited), output: shell.output() };
  }
  return { ...clone, run };
}

test("with an old Node and no conda tool, names the one thing to install", async () => {
  const clone = await cloneWith({ node: OLD_NODE });
  expect(await clone.run("node")).toMatchObject({
    code: 1,
    output: expect.stringMatching(/needs Node 22.22 or later. Install micromamba/),
  });
});

test("does not ask for micromamba when micromamba is what failed", async () => {
  const clone = await cloneWith({ node: OLD_NODE, micromamba: "#!/bin/sh\necho no network >&2; exit 1" });
  const { code, output } = await clone.run("node");
  expect(code).toBe(1);
  expect(output).toMatch(/no network\n.*micromamba could not/);
  expect(output).not.toContain("Install micromamba");
});

test("installs tools and packages once, and again when their lists change", async () => {
  const clone = await cloneWith({
    node: OLD_NODE,
    "new-node": "#!/bin/sh\necho new node",
    micromamba:
      "#!/bin/sh\necho tools >>installs; mkdir -p .tools/env/bin; cp bin/new-node .tools/env/bin/node",
    npm: "#!/bin/sh\necho packages >>installs; mkdir -p node_modules",
  });
  await clone.run("node");
  expect(await clone.run("node")).toMatchObject({ code: 0, output: "new node\n" });
  await clone.write("package-lock.json", "{ }");
  await clone.run("node");
  await clone.write("environment.yml", "second");
  await clone.run("node");
  expect(await readFile(join(clone.cwd, "installs"), "utf8")).toBe("tools\npackages\npackages\ntools\n");
});
