import { ChartNoAxesColumn } from "lucide-react";
import { lazy, Suspense, useMemo } from "react";
import type { GridData } from "../grid/data";
import { locale, NONE } from "../i18n";
import { Empty } from "../ui";
import css from "./Chart.module.css";
import { t } from "./messages";
import { REST, shape, type Shaped, sourceOfGrid, sourceOfRows } from "./shape";
import { type ChartSpec, missingColumns } from "./spec";

export interface ChartProps {
  label: string;
  spec: ChartSpec;
  rows?: readonly object[];
  /** In place of `rows`, a query's result. The chart then says how it has combined the rows. */
  data?: GridData;
  /** In pixels, or `fill` for its parent's. */
  height?: number | "fill";
  /** Of the values, on their axis and in the tooltip. */
  format?: (value: number) => string;
  /** The ends of the values' axis, if it is not to start at zero. */
  domain?: [number, number];
  /** Is given each x as its row has it. */
  formatX?: (x: never) => string;
  /** By a value's column or a series' value. */
  names?: Record<string, string>;
  colors?: Record<string, string>;
}

/** A chart's texts and colours. */
export interface Look {
  series: { name: string; color: string }[];
  x: (x: unknown) => string;
  colorOfSlice: (x: unknown, place: number) => string;
  value: (value: number | null | undefined) => string;
}

const Drawing = lazy(async () => ({ default: (await import("./Drawing")).Drawing }));

/** Screen readers get the values of a chart as a table, up to this many rows. */
const TABLE_ROWS = 50;
const large = new Intl.NumberFormat(locale, { maximumFractionDigits: 2 });
const small = new Intl.NumberFormat(locale, { maximumSignificantDigits: 4 });
const plainly = (value: number) => (Math.abs(value) < 1 ? small : large).format(value);

function lookOf({ series }: Shaped, { spec, format = plainly, formatX, names, colors }: ChartProps): Look {
  const own = (given: Record<string, string> | undefined, key: unknown) =>
    given && typeof key === "string" && Object.hasOwn(given, key) ? given[key] : undefined;
  const named = (name: unknown) => own(names, name) ?? (name === null ? "NULL" : String(name) || t.emptyText);
  // The last colour is grey, and is kept for the rest.
  const color = (key: unknown, place: number) =>
    own(colors, key) ?? `var(--chart-${key === REST ? 8 : place + 1})`;
  const isCount = spec.aggregate === "count" && spec.kind !== "scatter";
  return {
    series: series.map(({ name, isRest }, place) => ({
      name: isRest
        ? t.rest
        : isCount && name === "" && series.length === 1
          ? t.aggregates.count
          : named(name),
      color: color(isRest ? REST : name, place),
    })),
    x: (x) => (x === REST ? t.rest : formatX && x !== null ? formatX(x as never) : named(x)),
    colorOfSlice: color,
    value: (value) => (value == null ? NONE : format(value)),
  };
}

function obstacle({ spec, data }: ChartProps, { points, series, axis }: Shaped): string | undefined {
  const missing = data ? missingColumns(spec, data) : [];
  if (missing.length > 0) return t.missing(missing.join(", "));
  if (spec.y.length === 0 && (spec.aggregate !== "count" || spec.kind === "scatter")) return t.choose;
  if (spec.kind !== "number" && spec.x === undefined) return t.choose;
  if (points.length === 0 || series.length === 0) return t.nothing;
  if (spec.kind === "scatter" && axis === "category") return t.notPlaced;
  return spec.kind === "pie" && points.some(({ values }) => (values[0] ?? 0) < 0) ? t.negative : undefined;
}

function notesOf({ spec, data }: ChartProps, { points, total, isGrouped }: Shaped): string {
  const how = t.aggregates[spec.aggregate ?? "sum"];
  const grouped = spec.kind === "number" ? t.groupedAll(how) : t.grouped(how, spec.x ?? "");
  const cut = spec.kind === "scatter" ? t.sampled : t.first;
  const axes = spec.kind === "scatter" && t.against(spec.y.join(", "), spec.x ?? "");
  return [data && axes, data && isGrouped && grouped, total > points.length && cut(points.length, total)]
    .filter(Boolean)
    .join(" · ");
}

/** One row's number as the result has it, with all its digits. */
function exactly(data: GridData | undefined, name: string | undefined): string | undefined {
  const column = data?.rowCount === 1 ? data.columns.find((one) => one.name === name) : undefined;
  const text = column?.text(0);
  if (!column || !text || /^(FLOAT|DOUBLE)/.test(column.type)) return undefined;
  if (column.kind !== "number") return text;
  const [whole = "", fraction] = text.split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction === undefined ? "" : `.${fraction}`);
}

export function Chart(props: ChartProps) {
  const { label, spec, rows, data, height = 240, format } = props;
  // Callers write a spec anew at each render.
  const specText = JSON.stringify(spec);
  const shaped = useMemo(
    () => shape(data ? sourceOfGrid(data) : sourceOfRows(rows ?? []), JSON.parse(specText) as ChartSpec),
    [rows, data, specText],
  );
  const look = lookOf(shaped, props);
  const problem = obstacle(props, shaped);
  const notes = notesOf(props, shaped);
  const { points } = shaped;
  const legend =
    spec.kind === "pie" ? [] : look.series.length > 1 || spec.series !== undefined ? look.series : [];

  return (
    <figure aria-label={label} className={css.chart} style={height === "fill" ? { flex: 1 } : { height }}>
      {problem !== undefined ? (
        <Empty compact icon={ChartNoAxesColumn} title={problem} />
      ) : spec.kind === "number" ? (
        <dl className={css.numbers}>
          {look.series.map(({ name }, place) => (
            <div key={place}>
              <dt className={look.series.length === 1 && data ? "sr-only" : undefined}>{name}</dt>
              <dd>
                {(spec.aggregate !== "count" && !format && exactly(data, spec.y[place])) ||
                  look.value(points[0]?.values[place])}
              </dd>
            </div>
          ))}
        </dl>
      ) : (
        <>
          {legend.length > 0 && (
            <ul className={css.legend} aria-hidden>
              {legend.map(({ name, color }, place) => (
                <li key={place}>
                  <span className={css.swatch} style={{ background: color }} />
                  <span>{name}</span>
                </li>
              ))}
            </ul>
          )}
          <div className={css.plot}>
            <Suspense>
              <Drawing
                label={label}
                spec={spec}
                shaped={shaped}
                look={look}
                format={format}
                domain={props.domain}
                hasOwnX={props.formatX !== undefined}
              />
            </Suspense>
          </div>
          <div className="sr-only">
            <table aria-label={label}>
              <tbody>
                <tr>
                  {[spec.x, ...look.series.map(({ name }) => name)].map((name, place) => (
                    <th key={place} scope="col">
                      {name}
                    </th>
                  ))}
                </tr>
                {points.slice(0, TABLE_ROWS).map(({ x, values }, row) => (
                  <tr key={row}>
                    {[look.x(x), ...values.map(look.value)].map((text, place) => (
                      <td key={place}>{text}</td>
                    ))}
                  </tr>
                ))}
              </tbody>
            </table>
          </div>
        </>
      )}
      {problem === undefined && notes && <figcaption className={css.notes}>{notes}</figcaption>}
    </figure>
  );
}
