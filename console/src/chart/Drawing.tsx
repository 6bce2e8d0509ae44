import {
  Area,
  Bar,
  CartesianGrid,
  ComposedChart,
  Line,
  Pie,
  PieChart,
  ResponsiveContainer,
  Scatter,
  ScatterChart,
  Tooltip,
  XAxis,
  YAxis,
} from "recharts";
import { formatDate, formatDay, locale } from "../i18n";
import type { Look } from "./Chart";
import css from "./Chart.module.css";
import type { Point, Shaped } from "./shape";
import type { ChartSpec } from "./spec";

export interface DrawingProps {
  label: string;
  spec: ChartSpec;
  shaped: Shaped;
  look: Look;
  format?: (value: number) => string;
  domain?: [number, number];
  hasOwnX: boolean;
}

const AXIS = { tickLine: false, axisLine: false, tick: { fill: "var(--text-muted)", fontSize: 11 } };
const MARGIN = { top: 8, right: 20, bottom: 0, left: 0 };
const MOST_TICKS = 24;
const LABEL_CHARACTERS = 20;
const DAY_MS = 86_400_000;
const percent = new Intl.NumberFormat(locale, { style: "percent", minimumFractionDigits: 1 });
const STILL = { isAnimationActive: false };
const compact = new Intl.NumberFormat(locale, { notation: "compact", maximumSignificantDigits: 4 });

const shortened = (text: string) =>
  text.length > LABEL_CHARACTERS ? `${text.slice(0, LABEL_CHARACTERS - 1)}…` : text;

/** As much of a time's text as tells the points apart. */
function timeLabel(text: string, points: Point[]): string {
  const [, day, minute, second] = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d))?/.exec(text) ?? [];
  const span = (points.at(-1)?.at ?? 0) - (points[0]?.at ?? 0);
  if (!day) return text;
  if (!minute || span >= 7 * DAY_MS) return (span < 300 * DAY_MS ? formatDay : formatDate)(day);
  if (span < 600_000) return `${minute}${second}`;
  return span < DAY_MS ? minute : `${formatDay(day)} ${minute}`;
}

function Tip({ title, lines }: { title: string; lines: { name: string; color: string; value: string }[] }) {
  return (
    <div className={css.tip} role="status">
      <strong>{title}</strong>
      {lines.map(({ name, color, value }, place) => (
        <p key={place}>
          <span className={css.swatch} style={{ background: color }} />
          <span>{name}</span>
          <b>{value}</b>
        </p>
      ))}
    </div>
  );
}

function Slices({ label, shaped: { points }, look }: DrawingProps) {
  const whole = points.reduce((sum, { values }) => sum + (values[0] ?? 0), 0);
  const slices = points.map(({ x, values: [value] }, place) => ({
    name: look.x(x),
    value: value ?? 0,
    fill: look.colorOfSlice(x, place),
  }));
  return (
    <div className={css.pie}>
      <div>
        <ResponsiveContainer>
          <PieChart title={label} accessibilityLayer={false}>
            <Pie
              {...STILL}
              data={slices}
              dataKey="value"
              innerRadius="58%"
              outerRadius="96%"
              startAngle={90}
              endAngle={-270}
              stroke="var(--surface)"
              strokeWidth={2}
              rootTabIndex={-1}
            />
            <Tooltip
              {...STILL}
              content={({ payload }) => {
                const slice = payload[0]?.payload as (typeof slices)[number] | undefined;
                return (
                  slice && (
                    <Tip
                      title={slice.name}
                      lines={[
                        {
                          name: look.series[0]?.name ?? "",
                          color: slice.fill,
                          value: look.value(slice.value),
                        },
                      ]}
                    />
                  )
                );
              }}
            />
          </PieChart>
        </ResponsiveContainer>
      </div>
      <ul aria-hidden>
        {slices.map(({ name, fill, value }, place) => (
          <li key={place}>
            <span className={css.swatch} style={{ background: fill }} />
            <span>{name}</span>
            <b>{percent.format(value / whole)}</b>
          </li>
        ))}
      </ul>
    </div>
  );
}

export function Drawing(props: DrawingProps) {
  const { label, spec, shaped, look, format, domain, hasOwnX } = props;
  const { kind, stacked } = spec;
  if (kind === "pie") return <Slices {...props} />;
  const { points, axis } = shaped;
  const isBanded = kind === "bar" || axis === "category" || (points.length === 1 && kind !== "scatter");
  const isHorizontal = kind === "bar" && spec.horizontal === true;
  const rows = points.map((point, place) => ({ point, at: isBanded ? place : point.at }));
  const byPlace = new Map(rows.map(({ point, at }) => [at, point]));
  const labelAt = (at: number) => {
    const point = byPlace.get(at);
    if (!isBanded && axis === "number")
      return hasOwnX ? look.x(at) : Math.abs(at) < 10_000 ? String(+at.toPrecision(8)) : compact.format(at);
    const text = point ? look.x(point.x) : "";
    return axis === "time" && !hasOwnX ? timeLabel(text, points) : shortened(text);
  };
  // Round numbers mean nothing on an axis of times, nor in a caller's own format, so there ticks stand at points.
  const step = Math.ceil(byPlace.size / MOST_TICKS);
  const ticks =
    !isBanded && (axis === "time" || hasOwnX)
      ? [...byPlace.keys()].filter((_, place) => place % step === 0)
      : undefined;
  const along = {
    ...AXIS,
    dataKey: "at",
    type: isBanded ? ("category" as const) : ("number" as const),
    domain: isBanded ? undefined : kind === "scatter" && !ticks ? ["auto", "auto"] : ["dataMin", "dataMax"],
    ticks,
    tickFormatter: labelAt,
    interval: ticks ? ("preserveStartEnd" as const) : undefined,
    minTickGap: isHorizontal ? 2 : isBanded ? 10 : 28,
  };
  const across = {
    ...AXIS,
    type: "number" as const,
    niceTicks: "snap125" as const,
    allowDecimals: points.some(({ values }) =>
      values.some((value) => value !== null && !Number.isInteger(value)),
    ),
    tickFormatter: (value: number) => (format ?? compact.format)(value),
    ...(domain && { domain }),
  };
  const grid = (
    <CartesianGrid
      stroke="var(--border)"
      vertical={isHorizontal || kind === "scatter"}
      horizontal={!isHorizontal}
    />
  );
  const tooltip = (
    <Tooltip
      {...STILL}
      cursor={{ stroke: "var(--border-strong)" }}
      content={({ payload }) => {
        const point = (payload[0]?.payload as { point?: Point } | undefined)?.point;
        const lines = look.series.flatMap((series, place) =>
          point?.values[place] == null ? [] : { ...series, value: look.value(point.values[place]) },
        );
        return point && <Tip title={look.x(point.x)} lines={lines} />;
      }}
    />
  );

  if (kind === "scatter") {
    return (
      <ResponsiveContainer>
        <ScatterChart aria-label={label} margin={MARGIN}>
          {grid}
          <XAxis {...along} />
          <YAxis {...across} dataKey="value" width="auto" domain={["auto", "auto"]} />
          {tooltip}
          {look.series.map(({ color }, place) => (
            <Scatter
              key={place}
              {...STILL}
              data={rows.flatMap((row) =>
                row.point.values[place] == null ? [] : { ...row, value: row.point.values[place] },
              )}
              shape={({ cx, cy }: { cx?: number; cy?: number }) => (
                <circle cx={cx} cy={cy} r={points.length > 300 ? 2.5 : 4} fill={color} fillOpacity={0.7} />
              )}
            />
          ))}
        </ScatterChart>
      </ResponsiveContainer>
    );
  }
  const stackId = stacked ? "all" : undefined;
  const data = rows.map((row) => ({
    ...row,
    ...Object.fromEntries(
      row.point.values.map((value, place) => [`v${place}`, value ?? (stacked ? 0 : null)]),
    ),
  }));
  return (
    <ResponsiveContainer>
      <ComposedChart
        aria-label={label}
        data={data}
        margin={MARGIN}
        layout={isHorizontal ? "vertical" : "horizontal"}
        stackOffset="sign"
        barGap={2}
        barCategoryGap="18%"
      >
        {grid}
        <XAxis {...(isHorizontal ? across : along)} height={24} />
        <YAxis {...(isHorizontal ? along : across)} width="auto" />
        {tooltip}
        {look.series.map(({ name, color }, place) => {
          const own = { ...STILL, name, dataKey: `v${place}` };
          const stroke = {
            stroke: color,
            strokeWidth: points.length > 300 ? 1 : 2,
            connectNulls: spec.series !== undefined,
          };
          const dot = points.length <= (kind === "line" ? 30 : 1) && { r: 2.5, fill: color, strokeWidth: 0 };
          if (kind === "bar")
            return (
              <Bar
                key={place}
                {...own}
                fill={color}
                stackId={stackId}
                maxBarSize={isHorizontal ? 24 : 56}
                radius={stacked ? 0 : isHorizontal ? [0, 3, 3, 0] : [3, 3, 0, 0]}
              />
            );
          if (kind === "line") return <Line key={place} {...own} {...stroke} dot={dot} />;
          return (
            <Area
              key={place}
              {...own}
              {...stroke}
              dot={dot}
              fill={color}
              fillOpacity={stacked ? 0.35 : 0.14}
              stackId={stackId}
            />
          );
        })}
      </ComposedChart>
    </ResponsiveContainer>
  );
}
