/** Letters added, dropped, changed or swapped to get from one name to the other. Past `limit` it stops counting. */
export function editDistance(one: string, other: string, limit: number): number {
  if (one === "" || other === "") return one.length + other.length;
  if (one[0] === other[0]) return editDistance(one.slice(1), other.slice(1), limit);
  if (limit === 0) return 1;
  const swapped = one[0] === other[1] && one[1] === other[0];
  const skips = [[1, 0], [0, 1], [1, 1], ...(swapped ? [[2, 2]] : [])];
  return 1 + Math.min(...skips.map(([a, b]) => editDistance(one.slice(a), other.slice(b), limit - 1)));
}

/** The known names that are the fewest slips of the hand away from `name`, and at most two. */
export function misspeltAs(name: string, known: readonly string[]): string[] {
  // Two slips would turn any short name into any other.
  for (const limit of name.length > 4 ? [0, 1, 2] : [0, 1]) {
    const near = known.filter((each) => editDistance(name.toLowerCase(), each.toLowerCase(), limit) <= limit);
    if (near.length > 0) return near;
  }
  return [];
}

/** What other job libraries call an option, where the spelling would suggest a wrong one or none. */
const OTHER_NAMES: Record<string, readonly string[]> = {
  attempts: ["retry", "retries", "tries", "maxRetries", "maxAttempts", "retryLimit", "retryCount"],
  retryWaitSeconds: ["backoff"],
};

function nearestNames(name: string, known: readonly string[]): string[] {
  const ours = known.filter((each) => OTHER_NAMES[each]?.includes(name));
  if (ours.length > 0) return ours;
  const misspelt = misspeltAs(name, known);
  const start = name.slice(0, 4).toLowerCase();
  return misspelt.length > 0 ? misspelt : known.filter((each) => each.toLowerCase().startsWith(start));
}

export function* unknownOptions(values: object, known: readonly string[]): Iterable<string> {
  for (const option of Object.keys(values).filter((name) => !known.includes(name))) {
    const near = nearestNames(option, known);
    yield `"${option}" is not an option. ${near.length > 0 ? `Did you mean ${near.join(" or ")}?` : "Remove it."}`;
  }
}
