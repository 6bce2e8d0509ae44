import { distinctNames, type GridData } from "../grid/data";

export const CHART_KINDS = ["bar", "line", "area", "scatter", "pie", "number"] as const;
export const AGGREGATES = ["sum", "avg", "min", "max", "count"] as const;

export interface ChartSpec {
  kind: (typeof CHART_KINDS)[number];
  x?: string;
  y: string[];
  /** A column whose values each get a line, or a bar, of their own. */
  series?: string;
  /** What becomes of rows with the same x and series. By default they are summed. */
  aggregate?: (typeof AGGREGATES)[number];
  stacked?: boolean;
  horizontal?: boolean;
}

const SAMPLE = 2000;
const FEW = 8;

/** A first chart of a result, from its columns' types and a look at its first rows. */
export function suggestChart(data: GridData): ChartSpec {
  const sampled = Math.min(data.rowCount, SAMPLE);
  const names = distinctNames(data.columns);
  const columns = data.columns.map(({ kind, type, text }, at) => {
    const distinct = new Set(Array.from({ length: sampled }, (_, row) => text(row))).size;
    return { name: names[at] ?? "", kind, type, distinct };
  });
  const numbers = columns.filter(({ kind }) => kind === "number");
  const labels = columns.filter(({ kind }) => kind === "text" || kind === "boolean");
  const time = columns.find(({ kind }) => kind === "date" || kind === "timestamp");
  const measures = numbers.filter(({ name }) => !/(^|_)id$|[a-z]I[Dd]$/.test(name) && name !== "ID");
  const [measure] = measures.length > 0 ? measures : numbers;
  const counted = measure ? { y: [measure.name] } : { y: [], aggregate: "count" as const };
  const seriesBeside = (x: { distinct: number }) =>
    x.distinct < sampled
      ? labels.find((other) => other !== x && other.distinct > 1 && other.distinct <= FEW)?.name
      : undefined;

  if (data.rowCount === 1 && measure)
    return { kind: "number", y: numbers.slice(0, 4).map(({ name }) => name) };
  if (time) return { kind: "line", x: time.name, series: seriesBeside(time), ...counted };
  const label = labels.find(({ distinct }) => distinct > 1 && distinct <= 50) ?? labels[0];
  if (label) return { kind: "bar", x: label.name, series: seriesBeside(label), ...counted };
  const [first, second] = numbers;
  if (!first || !second) return { kind: "bar", x: columns[0]?.name, y: [], aggregate: "count" };
  const isKey = first.distinct === sampled && first.type.endsWith("INT");
  return { kind: !isKey ? "scatter" : data.rowCount > 50 ? "line" : "bar", x: first.name, y: [second.name] };
}

/** The columns that a chart names and a result lacks. */
export function missingColumns(spec: ChartSpec, data: GridData): string[] {
  const names = distinctNames(data.columns);
  const used = spec.kind === "number" ? spec.y : [spec.x, ...spec.y, spec.series];
  return used.filter((name): name is string => name !== undefined && !names.includes(name));
}

/** A chart from a document, which may hold anything. */
export function readChartSpec(stored: unknown): ChartSpec | undefined {
  const { kind, x, y, series, aggregate, stacked, horizontal } = Object(stored) as Record<string, unknown>;
  const known = CHART_KINDS.find((one) => one === kind);
  const text = (value: unknown) => (typeof value === "string" ? value : undefined);
  return (
    known && {
      kind: known,
      x: text(x),
      y: Array.isArray(y) ? y.filter((name) => typeof name === "string") : [],
      series: text(series),
      aggregate: AGGREGATES.find((one) => one === aggregate),
      stacked: stacked === true || undefined,
      horizontal: horizontal === true || undefined,
    }
  );
}
