import { shown, spreadOf, type Target } from "./report.ts";

// The machine's speed drifts by more than the differences that are measured. So contenders take short turns, each
// ratio is taken within a round, and rounds go on until it is steady.

interface Rate {
  readonly perSecond: number;
}

/** A ratio of one contender's figure to another's, and its target. */
export interface Comparison<Result extends Rate> {
  readonly name: string;
  readonly ours: string;
  /** The one that is hardest to beat counts. */
  readonly others: readonly string[];
  readonly wanted: number;
  /** A cost to compare in place of the rate. `wanted` is then the most. */
  cost?(result: Result): number;
}

export interface Contest<Result extends Rate> {
  readonly names: readonly string[];
  readonly comparisons: readonly Comparison<Result>[];
  readonly mostRounds: number;
  /** For a contest whose turns take long. */
  readonly fewestRounds?: number;
  measure(name: string, isWarmUp: boolean): Promise<Result>;
}

/** All contenders run so many rounds. After that, only those that an unsteady ratio needs. */
const COMMON_ROUNDS = 3;
const FEWEST_ROUNDS = 6;
/** Both ends of a steady ratio's 95% interval are within this factor of it. */
const STEADY = 1.15;

/** Student's t for a two-sided 95% interval, by degrees of freedom from 1. Beyond the list, its last is on the safe side. */
const T_95 = [
  12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.16, 2.145, 2.131,
];

/** The geometric mean, and the factor by which its 95% interval reaches either way. One ratio alone has none. */
function meanRatio(ratios: number[]): { mean: number; reach: number } {
  const logs = ratios.map(Math.log);
  const mean = logs.reduce((sum, log) => sum + log, 0) / logs.length;
  const variance = logs.reduce((sum, log) => sum + (log - mean) ** 2, 0) / (logs.length - 1);
  const t = T_95[Math.min(logs.length - 1, T_95.length) - 1] ?? Number.NaN;
  return { mean: Math.exp(mean), reach: Math.exp(t * Math.sqrt(variance / logs.length)) };
}

/** Each round's results, by contender. */
type Rounds<Result> = Map<string, Result>[];

const resultsOf = <Result>(rounds: Rounds<Result>, name: string): Result[] =>
  rounds.flatMap((round) => round.get(name) ?? []);

/** Our ratio to each of the others, with the one that is hardest to beat first. */
function ratiosOf<Result extends Rate>(
  rounds: Rounds<Result>,
  { ours, others, cost = ({ perSecond }) => perSecond }: Comparison<Result>,
): { other: string; mean: number; reach: number; count: number }[] {
  const ratios = others.map((other) => {
    const pairs = rounds.flatMap((round) => {
      const [our, their] = [round.get(ours), round.get(other)];
      return our && their ? cost(our) / cost(their) : [];
    });
    return { other, count: pairs.length, ...meanRatio(pairs) };
  });
  return ratios.sort((a, b) => a.mean - b.mean);
}

/** Nobody, once its ratio is steady. Until then, also each other contender that may yet turn out the best. */
function stillNeeded<Result extends Rate>(
  rounds: Rounds<Result>,
  comparison: Comparison<Result>,
  fewestRounds: number,
): string[] {
  const ratios = ratiosOf(rounds, comparison);
  const [hardest] = ratios;
  if (!hardest || (hardest.count >= fewestRounds && hardest.reach <= STEADY)) return [];
  const close = ratios.filter(({ mean }) => mean <= hardest.mean * STEADY);
  return [comparison.ours, ...close.map(({ other }) => other)];
}

function targetOf<Result extends Rate>(rounds: Rounds<Result>, comparison: Comparison<Result>): Target {
  const { name, wanted, cost } = comparison;
  const { mean, reach, count } = ratiosOf(rounds, comparison)[0] as ReturnType<typeof ratiosOf>[number];
  const isSteady = reach <= STEADY;
  const interval = `${shown(mean / reach, 2)} to ${shown(mean * reach, 2)} in ${count} rounds`;
  return {
    name,
    wanted: cost ? `${wanted} or less` : `${wanted}×`,
    measured: `${shown(mean, 2)} (${count > 1 ? interval : "one round"}${isSteady ? "" : ", not steady"})`,
    met: isSteady && (cost ? mean <= wanted : mean >= wanted),
  };
}

export interface Outcome<Result> {
  readonly results: Map<string, Result[]>;
  readonly targets: Target[];
}

export const medianOf = <Result>(results: readonly Result[], figure: (result: Result) => number): number =>
  spreadOf(results.map(figure)).median;

/** Round 0 warms up. The order is reversed each round, so that a drift favours nobody. */
export async function inRounds<Result extends Rate>(contest: Contest<Result>): Promise<Outcome<Result>> {
  const { names, comparisons, mostRounds, fewestRounds = FEWEST_ROUNDS, measure } = contest;
  const rounds: Rounds<Result> = [];
  for (let number = 0; number <= mostRounds; number += 1) {
    const needed =
      number <= COMMON_ROUNDS ? names : comparisons.flatMap((one) => stillNeeded(rounds, one, fewestRounds));
    const running = names.filter((name) => needed.includes(name));
    if (running.length === 0) break;
    const round = new Map<string, Result>();
    for (const name of number % 2 ? running : running.toReversed()) {
      const result = await measure(name, number === 0);
      round.set(name, result);
      console.error(`round ${number}: ${name}: ${shown(result.perSecond)} a second`);
    }
    if (number > 0) rounds.push(round);
  }
  return {
    results: new Map(names.map((name) => [name, resultsOf(rounds, name)])),
    targets: comparisons.map((comparison) => targetOf(rounds, comparison)),
  };
}
