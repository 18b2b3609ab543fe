import { synthesize } from "onceward/stacks";
import app from "./app.ts";

synthesize(app);
