/** From rows to what a chart draws: grouped, sorted, and cut down to what can be seen. */
import { distinctNames, type GridData } from "../grid/data";
import type { ChartSpec } from "./spec";

export interface Source {
  rowCount: number;
  column(name: string): (row: number) => unknown;
}

export interface Point {
  /** As the row had it. */
  x: unknown;
  /** Its place on an axis of numbers or times. */
  at: number;
  /** For each series. */
  values: (number | null)[];
}

export interface Series {
  /** A column's name, a value of the series column, or null for NULL. */
  name: string | null;
  /** Stands for all those that are left when there are too many. */
  isRest?: boolean;
}

export interface Shaped {
  axis: "category" | "number" | "time";
  series: Series[];
  points: Point[];
  /** How many points there were before the cut. */
  total: number;
  /** Whether any point stands for several rows. */
  isGrouped: boolean;
}

/** The x of a pie's slice for all those that are too small to show. */
export const REST = Symbol("rest");
export const MOST_SERIES = 8;
const MOST_POINTS = { bar: 200, line: 2000, area: 2000, scatter: 2000, pie: Infinity, number: 1 };
const collator = new Intl.Collator("en", { numeric: true });
const DATE = /^\d{4}-\d\d-\d\d([T ]\d\d:\d\d|$)/;

export function sourceOfRows(rows: readonly object[]): Source {
  return {
    rowCount: rows.length,
    column: (name) => (row) => (rows[row] as Record<string, unknown>)[name] ?? null,
  };
}

export function sourceOfGrid(data: GridData): Source {
  const names = distinctNames(data.columns);
  return {
    rowCount: data.rowCount,
    column(name) {
      const column = data.columns[names.indexOf(name)];
      const isNumber = column?.kind === "number";
      return (row) => {
        const text = column?.text(row) ?? null;
        // A number that a double would change stays text, so that two long ids remain two.
        return isNumber && text !== null && Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER
          ? Number(text)
          : text;
      };
    },
  };
}

function numberOf(value: unknown): number | null {
  const number = value === null || value === "" ? NaN : Number(value);
  return Number.isFinite(number) ? number : null;
}

function timeOf(value: unknown): number {
  if (value instanceof Date) return value.getTime();
  if (typeof value !== "string" || !DATE.test(value)) return NaN;
  return Date.parse(
    value.replace(" ", "T") + (/:\d\d(\.\d+)?$/.test(value) && !/[+-]\d\d:\d\d$/.test(value) ? "Z" : ""),
  );
}

function axisOf(xs: unknown[]): Shaped["axis"] {
  const known = xs.filter((x) => x !== null);
  if (known.length === 0) return "category";
  if (known.every((x) => typeof x === "number")) return "number";
  return known.every((x) => !Number.isNaN(timeOf(x))) ? "time" : "category";
}

class Total {
  sum = 0;
  count = 0;
  min = Infinity;
  max = -Infinity;

  add(value: number) {
    this.sum += value;
    this.count++;
    this.min = Math.min(this.min, value);
    this.max = Math.max(this.max, value);
  }

  get avg() {
    return this.sum / this.count;
  }
}

/** The most frequent values, by name so that each keeps its colour from run to run, and the place of each row's among them. */
function splitBy(read: (row: number) => unknown, rowCount: number): [Series[], (row: number) => number] {
  const nameAt = (row: number) => (read(row) === null ? null : String(read(row)));
  const counts = new Map<string | null, number>();
  for (let row = 0; row < rowCount; row++) {
    const name = nameAt(row);
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const room = counts.size > MOST_SERIES ? MOST_SERIES - 1 : MOST_SERIES;
  const common = new Set(
    [...counts]
      .sort((a, b) => b[1] - a[1])
      .slice(0, room)
      .map(([name]) => name),
  );
  const kept = [...common].sort((a, b) => collator.compare(a ?? "", b ?? ""));
  const places = new Map(kept.map((name, place) => [name, place]));
  const series: Series[] = kept.map((name) => ({ name }));
  if (counts.size > kept.length) series.push({ name: "", isRest: true });
  return [series, (row) => places.get(nameAt(row)) ?? kept.length];
}

export function shape(source: Source, spec: ChartSpec): Shaped {
  const { kind, aggregate = "sum" } = spec;
  const counts = aggregate === "count" && kind !== "scatter";
  const split = spec.series !== undefined && kind !== "pie" && kind !== "number" ? spec.series : undefined;
  const measured = counts ? [""] : spec.y.slice(0, split !== undefined || kind === "pie" ? 1 : MOST_SERIES);
  const readers = measured.map((name) => (counts ? () => 1 : source.column(name)));
  const [series, seriesOf] =
    split === undefined
      ? [measured.map((name) => ({ name })), undefined]
      : splitBy(source.column(split), source.rowCount);
  const readX = kind === "number" || spec.x === undefined ? () => null : source.column(spec.x);

  const groups = new Map<unknown, { x: unknown; totals: (Total | undefined)[] }>();
  // Every so many rows, so that a scatter of a sorted result still covers all of it.
  const step = kind === "scatter" ? Math.ceil(source.rowCount / MOST_POINTS.scatter) : 1;
  let isGrouped = false;
  for (let row = 0; row < source.rowCount; row += step) {
    const x = readX(row);
    const key = kind === "scatter" ? row : x instanceof Date ? x.getTime() : x;
    const group = groups.get(key) ?? { x, totals: [] };
    groups.set(key, group);
    for (const [place, read] of readers.entries()) {
      const value = numberOf(read(row));
      if (value === null) continue;
      const total = (group.totals[seriesOf?.(row) ?? place] ??= new Total());
      total.add(value);
      isGrouped ||= total.count > 1;
    }
  }

  const axis = axisOf([...groups.values()].map(({ x }) => x));
  let points = [...groups.values()].map(({ x, totals }, place) => ({
    x,
    at: axis === "category" ? place : x === null ? NaN : axis === "time" ? timeOf(x) : Number(x),
    values: series.map(
      (_, at) => totals[at]?.[counts ? "count" : kind === "scatter" ? "sum" : aggregate] ?? null,
    ),
  }));
  if (kind === "pie") return { axis: "category", series, points: slices(points), total: 0, isGrouped };
  const placed = points.filter(({ at }) => !Number.isNaN(at)).sort((a, b) => a.at - b.at);
  // Bars have room for a NULL, which an axis of numbers has not.
  points = kind === "bar" ? [...placed, ...points.filter(({ at }) => Number.isNaN(at))] : placed;
  const total = kind === "scatter" && step > 1 ? source.rowCount : points.length;
  return { axis, series, points: points.slice(0, MOST_POINTS[kind]), total, isGrouped };
}

function slices(points: Point[]): Point[] {
  const size = ({ values }: Point) => values[0] ?? 0;
  const sorted = points.filter((point) => size(point) !== 0).sort((a, b) => size(b) - size(a));
  if (sorted.length <= MOST_SERIES || sorted.some((point) => size(point) < 0)) return sorted;
  const rest = sorted.splice(MOST_SERIES - 1).reduce((sum, point) => sum + size(point), 0);
  return [...sorted, { x: REST, at: sorted.length, values: [rest] }];
}
