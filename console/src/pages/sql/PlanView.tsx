import {
  ArrowDownWideNarrow,
  Box,
  Combine,
  Funnel,
  Layers,
  type LucideIcon,
  PanelTop,
  Scissors,
  Shuffle,
  Sigma,
  SquareFunction,
  Table2,
} from "lucide-react";
import { useMemo, useState } from "react";
import { Graph, GraphCard } from "../../graph";
import { formatBytes, formatDuration, formatNumber, formatPercent } from "../../i18n";
import { Checkbox, Facts, Muted, Stack } from "../../ui";
import { t } from "./messages";
import { gistOf, type Operator, outline, type Plan, propertiesOf, type Role, roleOf } from "./plan";
import css from "./Sql.module.css";

const ICONS: Record<Role, LucideIcon> = {
  scan: Table2,
  join: Combine,
  group: Sigma,
  sort: ArrowDownWideNarrow,
  filter: Funnel,
  project: SquareFunction,
  window: PanelTop,
  limit: Scissors,
  union: Layers,
  exchange: Shuffle,
  other: Box,
};
const SLOWEST = 6;
/** An operator with this share of the time stands out. */
const HOT = 0.3;

function titleOf(operator: Operator): string {
  const role = roleOf(operator);
  return role === "other" ? operator.name.replace(/Exec$/, "") : t.roles[role];
}

function Details({ operator }: { operator: Operator }) {
  const counted = Object.entries(operator.metrics).filter(
    ([name]) => name !== "output_rows" && name !== "elapsed_compute",
  );
  return (
    <>
      <h2>{titleOf(operator)}</h2>
      <Facts
        items={[
          [t.operator, operator.name],
          [t.rowsOut, operator.rows !== null && formatNumber(operator.rows)],
          [t.time, operator.time_ms !== null && formatDuration(operator.time_ms)],
          ...counted.map(([name, value]): [string, string] => [
            name,
            (name.endsWith("bytes") ? formatBytes : formatNumber)(value),
          ]),
        ]}
      />
      {propertiesOf(operator)
        .sort(([a], [b]) => Number(a === "file_groups") - Number(b === "file_groups"))
        .map(([key, value], place) => (
          <p key={place} className={css.property}>
            <Muted>{key}</Muted> <code>{value}</code>
          </p>
        ))}
    </>
  );
}

/** Rows flow upwards, from the scans to the result. */
export function PlanView({ json }: { json: string }) {
  const plan = useMemo(() => JSON.parse(json) as Plan, [json]);
  const [showsAll, setShowsAll] = useState(false);
  const [selected, setSelected] = useState<string | null>(null);
  const { operators } = plan;
  const total = operators.reduce((sum, { time_ms }) => sum + (time_ms ?? 0), 0);
  const drawn = useMemo(() => outline(plan, showsAll), [plan, showsAll]);

  const graph = useMemo(() => {
    const nodes = [...drawn.keys()].flatMap((place) => {
      const operator = operators[place];
      if (!operator) return [];
      const { time_ms, rows } = operator;
      const share = (time_ms ?? 0) / total;
      const tone = share >= HOT ? "warning" : "accent";
      const content = (
        <GraphCard
          icon={ICONS[roleOf(operator)]}
          tone={tone}
          title={titleOf(operator)}
          subtitle={gistOf(operator)}
          aside={
            total > 0 && (
              <div className={css.cost}>
                <b>{formatDuration(time_ms)}</b>
                {rows !== null && t.rows(rows)}
              </div>
            )
          }
        >
          {total > 0 && <div className={css.share} data-tone={tone} style={{ width: `${share * 100}%` }} />}
        </GraphCard>
      );
      return {
        id: String(place),
        label: `${titleOf(operator)} ${gistOf(operator)}`,
        width: 290,
        height: total > 0 ? 55 : 52,
        content,
      };
    });
    const edges = [...drawn].flatMap(([place, inputs]) =>
      inputs.map((input) => ({
        source: String(input),
        target: String(place),
        width: 1 + Math.log10(1 + (operators[input]?.rows ?? 0)) / 3,
      })),
    );
    return { nodes, edges };
  }, [drawn, operators, total]);

  const timeAt = (place: number) => operators[place]?.time_ms ?? 0;
  const slowest = [...drawn.keys()]
    .filter(timeAt)
    .sort((a, b) => timeAt(b) - timeAt(a))
    .slice(0, SLOWEST);
  const chosen = selected === null ? undefined : operators[Number(selected)];
  return (
    <div className={css.beside}>
      <div className={css.rest}>
        <Graph
          label={t.plan}
          {...graph}
          direction="up"
          focus={selected ?? String(slowest[0] ?? "")}
          selected={selected}
          onSelect={setSelected}
        />
      </div>
      <aside aria-label={t.operator} tabIndex={0} className={css.wide}>
        <Stack gap={3}>
          {chosen ? (
            <Details operator={chosen} />
          ) : (
            <>
              <h2>
                {plan.rows === null
                  ? t.notTimed
                  : total > 0
                    ? t.planSummary(plan.rows, formatDuration(total))
                    : t.rows(plan.rows)}
              </h2>
              {slowest.length > 0 && (
                <div role="group" aria-label={t.slowest} className={css.slowest}>
                  {slowest.map((place) => {
                    const operator = operators[place] as Operator;
                    return (
                      <button key={place} type="button" onClick={() => setSelected(String(place))}>
                        <b>{titleOf(operator)}</b>
                        <span>{gistOf(operator)}</span>
                        {formatPercent(timeAt(place) / total)}
                      </button>
                    );
                  })}
                </div>
              )}
              {plan.notes && <pre className={css.property}>{plan.notes}</pre>}
              <Checkbox
                label={t.allOperators}
                hint={t.allOperatorsTip}
                checked={showsAll}
                onValue={setShowsAll}
              />
            </>
          )}
        </Stack>
      </aside>
    </div>
  );
}
