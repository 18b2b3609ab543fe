#!/usr/bin/env node
// The installed command. npm only warns about an old Node, which would then fail far from the cause.
const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 22 || (major === 22 && minor < 22)) {
  console.error(`Onceward needs Node 22.22 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}
await import("../dist/services/bin/onceward.js");
