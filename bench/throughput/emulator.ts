import { startEmulator } from "../../services/local/emulator.ts";

// In a process of its own, so that its CPU time is not counted as a contender's.
process.send?.((await startEmulator()).endpoint);
process.on("disconnect", () => process.exit());
