import type { Comparison } from "./scenarios.ts";
import type { Result, Second } from "./simulation.ts";

const WIDTH = 960;
const HEADER = 36;
const ROW = 122;
const PLOT = { width: 260, height: 62, gap: 56 };
const POINTS = 130;
const COLORS = { onceward: "#0b62c4", cdk: "#d9822b", plain: "#5b6570" };

interface Line {
  readonly color: string;
  readonly values: number[];
}

const text = (x: number, y: number, content: string | number, attributes = ""): string =>
  `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;

/** Of each stretch, the value furthest from the point before, so that neither a spike nor a flap is lost. */
function thin({ seconds }: Result, pick: (second: Second) => number): number[] {
  const step = Math.ceil(seconds.length / POINTS);
  let last = 0;
  return Array.from({ length: Math.ceil(seconds.length / step) }, (_, index) => {
    const values = seconds.slice(index * step, (index + 1) * step).map(pick);
    const [trough, peak] = [Math.min(...values), Math.max(...values)];
    last = peak - last >= last - trough ? peak : trough;
    return last;
  });
}

function plot(column: number, label: string, span: string, lines: Line[]): string {
  const { width, height, gap } = PLOT;
  const top = Math.max(1, ...lines.flatMap(({ values }) => values));
  const paths = lines.map(({ color, values }, order) => {
    const points = values.map(
      (value, index) =>
        `${((index * width) / (values.length - 1)).toFixed(0)},${(height - (value * height) / top).toFixed(0)}`,
    );
    // The line behind is wider, so that it shows where the two agree.
    const thickness = order < lines.length - 1 ? 3.5 : 1.5;
    return `<polyline points="${points.join(" ")}" fill="none" stroke="${color}" stroke-width="${thickness}" stroke-linejoin="round"/>`;
  });
  return [
    `<g transform="translate(${gap + column * (width + gap) - 8} 26)">`,
    `<rect width="${width}" height="${height}" fill="#f3f5f7"/>`,
    text(-5, 9, Math.round(top), 'text-anchor="end"'),
    text(-5, height, 0, 'text-anchor="end"'),
    text(0, height + 14, label),
    text(width, height + 14, span, 'text-anchor="end"'),
    ...paths,
    "</g>",
  ].join("");
}

function row({ name, onceward, cdk }: Comparison, index: number): string {
  const both = (pick: (second: Second) => number): Line[] => [
    { color: COLORS.cdk, values: thin(cdk, pick) },
    { color: COLORS.onceward, values: thin(onceward, pick) },
  ];
  const span = `${Number((onceward.seconds.length / 3600).toFixed(1))} h`;
  return [
    `<g transform="translate(0 ${HEADER + index * ROW})">`,
    text(12, 16, name, 'font-size="13" font-weight="bold" fill="#1c2329"'),
    plot(0, "arrivals a second", span, [
      { color: COLORS.plain, values: thin(onceward, ({ arrived }) => arrived) },
    ]),
    plot(
      1,
      "oldest message, seconds",
      span,
      both(({ age }) => age),
    ),
    plot(
      2,
      "running tasks",
      span,
      both(({ tasks }) => tasks),
    ),
    "</g>",
  ].join("\n");
}

export function draw(comparisons: Comparison[]): string {
  const height = HEADER + comparisons.length * ROW;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="11" fill="${COLORS.plain}" role="img">`,
    "<title>Simulated arrivals, age and tasks</title>",
    `<rect width="${WIDTH}" height="${height}" fill="white"/>`,
    text(12, 22, "Simulated, not measured", 'font-size="13"'),
    text(680, 22, "━ Onceward", `font-size="13" fill="${COLORS.onceward}"`),
    text(790, 22, "━ CDK's default policies", `font-size="13" fill="${COLORS.cdk}"`),
    ...comparisons.map(row),
    "</svg>\n",
  ].join("\n");
}
