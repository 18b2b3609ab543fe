// Loaded before the `onceward` command. In place of running one, it prints every command's flags as JSON.
import { Command } from "commander";

const flagsByName = (command: Command, path: string[]): [string, (string | undefined)[]][] => [
  [path.join(" "), command.options.map(({ long }) => long)],
  ...command.commands.flatMap((child) => flagsByName(child, [...path, child.name()])),
];

Command.prototype.parseAsync = async function (this: Command) {
  console.log(JSON.stringify(Object.fromEntries(flagsByName(this, []))));
  return this;
};
