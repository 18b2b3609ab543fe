/** One minute's metrics by name. A missing datapoint is undefined. */
export type Datapoints = Readonly<Record<string, number | undefined>>;
export type Formula = (minute: Datapoints) => number | undefined;

type Operator = (left: number, right: number) => number | boolean;

/** From the loosest binding to the tightest. */
const OPERATORS: Record<string, Operator>[] = [
  { OR: (a, b) => a !== 0 || b !== 0 },
  { AND: (a, b) => a !== 0 && b !== 0 },
  { "==": (a, b) => a === b, ">": (a, b) => a > b, ">=": (a, b) => a >= b, "<": (a, b) => a < b },
  { "+": (a, b) => a + b },
  { "*": (a, b) => a * b, "/": (a, b) => a / b },
];

interface Term {
  readonly at: Formula;
  readonly isScalar?: boolean;
}

/** With no datapoint in any of its series the result has none. Otherwise a missing one counts as 0. */
const apply = (operator: Operator, left: Term, right: Term): Term => ({
  isScalar: left.isScalar && right.isScalar,
  at(minute) {
    const [a, b] = [left.at(minute), right.at(minute)];
    const isMissing =
      (a === undefined && (b === undefined || right.isScalar)) || (b === undefined && left.isScalar);
    return isMissing ? undefined : Number(operator(a ?? 0, b ?? 0));
  },
});

function call(name: string, [first, second, third]: Term[]): Term {
  if (name === "FILL" && first && second) return { at: (minute) => first.at(minute) ?? second.at(minute) };
  if (name !== "IF" || !first || !second)
    throw new Error(`The simulation does not know ${name} in this form.`);
  return {
    at(minute) {
      const condition = first.at(minute);
      if (condition === undefined) return undefined;
      return condition ? (second.at(minute) ?? 0) : third?.at(minute);
    },
  };
}

/** The part of CloudWatch's metric math that the stacks use, with its rules for missing data. */
export function parseMetricMath(expression: string): Formula {
  const tokens: string[] = expression.match(/-?[\d.]+|\w+|[=>]=|\S/g) ?? [];
  const unexpected = (token = "its end"): Error =>
    new Error(`The simulation cannot read "${expression}" at ${token}.`);

  function list(): Term[] {
    const terms = [binary(0)];
    for (let token = tokens.shift(); token !== ")"; token = tokens.shift()) {
      if (token !== ",") throw unexpected(token);
      terms.push(binary(0));
    }
    return terms;
  }

  function operand(): Term {
    const token = tokens.shift() ?? "";
    if (token === "(") return list()[0] as Term;
    if (/^-?\d/.test(token)) return { at: () => Number(token), isScalar: true };
    if (/^[a-z]/.test(token)) return { at: (minute) => minute[token] };
    if (tokens.shift() !== "(") throw unexpected(token);
    return call(token, list());
  }

  function binary(level: number): Term {
    const operators = OPERATORS[level];
    if (!operators) return operand();
    let left = binary(level + 1);
    for (let operator = operators[tokens[0] ?? ""]; operator; operator = operators[tokens[0] ?? ""]) {
      tokens.shift();
      left = apply(operator, left, binary(level + 1));
    }
    return left;
  }

  const { at } = binary(0);
  if (tokens.length > 0) throw unexpected(tokens[0]);
  return at;
}
