import type { Settings } from "../../services/app/settings.ts";
import type { Datapoints } from "./metric-math.ts";
import type { Policy } from "./policies.ts";

export interface Change {
  readonly at: number;
  readonly from: number;
  readonly to: number;
}

/** An ECS service under Application Auto Scaling. Times are in seconds. */
export class Service {
  readonly changes: Change[] = [];
  running: number;
  /** When each task that has been asked for will be ready. */
  #starting: number[] = [];
  readonly #cooldowns = new Map<Policy, { until: number; from: number; wasOut: boolean }>();
  readonly #policies: readonly Policy[];
  readonly #settings: Settings;
  readonly #startSeconds: number;

  constructor(policies: readonly Policy[], settings: Settings, startSeconds: number) {
    this.#policies = policies;
    this.#settings = settings;
    this.#startSeconds = startSeconds;
    this.running = settings.minTasks;
  }

  get desired(): number {
    return this.running + this.#starting.length;
  }

  tick(now: number): void {
    for (; (this.#starting[0] ?? Number.POSITIVE_INFINITY) <= now; this.running += 1) this.#starting.shift();
  }

  /** Alarms fire again each minute. Of several policies, the one that asks for most wins. */
  evaluate(now: number, minutes: readonly Datapoints[]): void {
    const requests = this.#policies.flatMap((policy) => this.#request(policy, now, minutes) ?? []);
    const [winner] = requests.sort((a, b) => b.to - a.to);
    if (!winner || winner.to === this.desired) return;
    const { policy, from, to } = winner;
    const wasOut = to > this.desired;
    // Scaling out ends a scale-in's cooldown.
    for (const [other, cooldown] of this.#cooldowns)
      if (wasOut && !cooldown.wasOut) this.#cooldowns.delete(other);
    this.#cooldowns.set(policy, { until: now + policy.cooldownSeconds, from, wasOut });
    this.changes.push({ at: now, from: this.desired, to });
    this.running = Math.min(this.running, to);
    this.#starting = Array.from(
      { length: to - this.running },
      (_, index) => this.#starting[index] ?? now + this.#startSeconds,
    );
  }

  #request(
    policy: Policy,
    now: number,
    minutes: readonly Datapoints[],
  ): { policy: Policy; from: number; to: number } | undefined {
    const target = policy.decide(minutes);
    if (!target) return undefined;
    const last = this.#cooldowns.get(policy);
    const cooling = last && now < last.until ? last : undefined;
    const scalesIn = target(this.running) < this.running;
    if (scalesIn && cooling) return undefined;
    // During a cooldown, what the last step added counts towards the next, so only a larger one adds more.
    const from = cooling?.wasOut ? cooling.from : this.running;
    const wanted = scalesIn ? target(from) : Math.max(this.desired, target(from));
    return { policy, from, to: Math.min(this.#settings.maxTasks, Math.max(this.#settings.minTasks, wanted)) };
  }
}
