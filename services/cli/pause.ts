import type { Context } from "../operations/context.ts";
import { setPaused } from "../operations/pause.ts";
import { authorOf, type ChangeOptions, print } from "./terminal.ts";

export async function pause(context: Context, options: ChangeOptions, consumer: string): Promise<void> {
  const changed = await setPaused(context, consumer, true, authorOf(options));
  print(
    changed
      ? `Paused ${consumer}. Started jobs finish, and its queue keeps the rest.`
      : `${consumer} was paused already.`,
  );
}

export async function resume(context: Context, options: ChangeOptions, consumer: string): Promise<void> {
  const changed = await setPaused(context, consumer, false, authorOf(options));
  print(changed ? `Resumed ${consumer}.` : `${consumer} was not paused.`);
}
