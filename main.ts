import app from "./services/minitickets/app.ts";
import { synthesize } from "./stacks/index.ts";

synthesize(app);
