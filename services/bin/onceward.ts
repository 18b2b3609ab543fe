#!/usr/bin/env node
import { enableCompileCache } from "node:module";
import { speedUpImports } from "./quick-imports.ts";

// These serve only modules that are loaded after them, hence the dynamic import.
enableCompileCache();
speedUpImports();
await import("./program.ts");
