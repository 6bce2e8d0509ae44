import { ChartArea, ChartColumn, ChartLine, ChartPie, ChartScatter, Hash } from "lucide-react";
import { distinctNames, type GridData } from "../grid/data";
import { words } from "../i18n";
import { Checkbox, Field, Segmented, Select, Stack } from "../ui";
import css from "./Chart.module.css";
import { t } from "./messages";
import { AGGREGATES, CHART_KINDS, type ChartSpec } from "./spec";

const ICONS = {
  bar: ChartColumn,
  line: ChartLine,
  area: ChartArea,
  scatter: ChartScatter,
  pie: ChartPie,
  number: Hash,
};

export interface ChartOptionsProps {
  data: GridData;
  spec: ChartSpec;
  onChange: (spec: ChartSpec) => void;
}

/** The form that makes a chart of a result. */
export function ChartOptions({ data, spec, onChange }: ChartOptionsProps) {
  const { kind, aggregate = "sum" } = spec;
  const names = distinctNames(data.columns);
  const numbers = names.filter(
    (_, at) => data.columns[at]?.kind === "number" || (kind === "number" && data.rowCount === 1),
  );
  const hasSeries = kind !== "pie" && kind !== "number";
  const takesOne = kind === "pie" || (hasSeries && spec.series !== undefined);
  const change = (part: Partial<ChartSpec>) =>
    onChange({ ...spec, y: spec.y.filter((name) => names.includes(name)), ...part });
  return (
    <Stack gap={3}>
      <Segmented
        iconsOnly
        label={t.kind}
        value={kind}
        onValue={(kind) => change({ kind })}
        options={CHART_KINDS.map((value) => ({ value, label: t.kinds[value], icon: ICONS[value] }))}
      />
      {kind !== "number" && (
        <Field label={kind === "pie" ? t.slices : t.x}>
          <Select
            value={spec.x ?? ""}
            onValue={(x) => change({ x: x || undefined })}
            options={names}
            placeholder={words.none}
          />
        </Field>
      )}
      {aggregate === "count" && kind !== "scatter" ? null : takesOne ? (
        <Field label={t.values}>
          <Select
            value={spec.y[0] ?? ""}
            onValue={(y) => change({ y: y ? [y] : [] })}
            options={numbers}
            placeholder={words.none}
          />
        </Field>
      ) : (
        <fieldset className={css.values}>
          <legend>{t.values}</legend>
          {numbers.map((name) => (
            <Checkbox
              key={name}
              label={name}
              checked={spec.y.includes(name)}
              onValue={(isOn) =>
                change({ y: numbers.filter((other) => (other === name ? isOn : spec.y.includes(other))) })
              }
            />
          ))}
        </fieldset>
      )}
      {hasSeries && (
        <Field label={t.series}>
          <Select
            value={spec.series ?? ""}
            onValue={(series) => change({ series: series || undefined })}
            options={names}
            placeholder={words.none}
          />
        </Field>
      )}
      {kind !== "scatter" && (
        <Field label={t.combine}>
          <Select
            value={aggregate}
            onValue={(aggregate) => change({ aggregate })}
            options={AGGREGATES.map((value) => ({ value, label: t.aggregates[value] }))}
          />
        </Field>
      )}
      {(kind === "bar" || kind === "area") && (
        <Checkbox
          label={t.stacked}
          checked={spec.stacked ?? false}
          onValue={(stacked) => change({ stacked })}
        />
      )}
      {kind === "bar" && (
        <Checkbox
          label={t.horizontal}
          checked={spec.horizontal ?? false}
          onValue={(horizontal) => change({ horizontal })}
        />
      )}
    </Stack>
  );
}
