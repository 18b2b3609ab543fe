import { LocalError } from "./errors.ts";
import { tryPort } from "./ports.ts";

export interface PortSettings {
  /** ONCEWARD_<NAME>_PORT if it is set, else `fallback`. */
  get(name: string, fallback: number): number;
  /** The same for a port that another process will bind: checks it now, and turns 0 into a free one. */
  reserve(name: string, fallback: number): Promise<number>;
  /** Rethrows an error from `listen` as one that says which variable to set. */
  explain(error: unknown): never;
}

const variableOf = (name: string): string => `ONCEWARD_${name.toUpperCase().replaceAll("-", "_")}_PORT`;

const REASONS: Record<string, string> = { EADDRINUSE: "is in use", EACCES: "needs root" };

export function portSettings(environment: NodeJS.ProcessEnv): PortSettings {
  const ports = new Map<string, number>();

  function get(name: string, fallback: number): number {
    const text = environment[variableOf(name)]?.trim() || String(fallback);
    if (!/^\d+$/.test(text) || Number(text) > 65_535) {
      throw new LocalError(`${variableOf(name)} is "${text}". Set it to a port, or to 0 for any free one.`);
    }
    const port = ports.get(name) || Number(text);
    const [other] = [...ports].find(([known, its]) => known !== name && its === port && port !== 0) ?? [];
    if (other) {
      throw new LocalError(`${variableOf(other)} and ${variableOf(name)} are both ${port}. Change one.`);
    }
    ports.set(name, port);
    return port;
  }

  function explain(error: unknown): never {
    const { code = "", port } = error as { code?: string; port?: number };
    const [name] = [...ports].find(([, its]) => its === port) ?? [];
    if (!name || !REASONS[code]) throw error;
    throw new LocalError(
      `Port ${port} ${REASONS[code]}. Set ${variableOf(name)} to another, or to 0 for any free one.`,
    );
  }

  return {
    get,
    explain,
    async reserve(name, fallback) {
      const port = await tryPort(get(name, fallback)).catch(explain);
      ports.set(name, port);
      return port;
    },
  };
}
