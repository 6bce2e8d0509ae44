import {
  ChartColumn,
  CircleAlert,
  CircleCheck,
  CircleSlash,
  Gauge,
  LayoutDashboard,
  ListTree,
  Maximize2,
  Minimize2,
  Table2,
} from "lucide-react";
import { lazy, Suspense, useEffect, useMemo, useState } from "react";
import { isKind, type Result, streamSql } from "../../api";
import { Chart, suggestChart } from "../../chart";
import { ChartOptions } from "../../chart/ChartOptions";
import { missingColumns } from "../../chart/spec";
import { splitStatements } from "../../editor/tokens";
import { ExportMenu, ResultGrid } from "../../grid";
import { formatDuration } from "../../i18n";
import {
  Badge,
  Button,
  Callout,
  Empty,
  ErrorDetails,
  errorMessage,
  IconButton,
  Inline,
  Kbd,
  MOD_KEY,
  Segmented,
  Select,
  Skeleton,
  Spacer,
  Spinner,
} from "../../ui";
import { AddToReport } from "../reports/AddToReport";
import { t } from "./messages";
import { placeOf } from "./place";
import type { Mode, Run, Step } from "./runs";
import { withoutSecrets } from "./secrets";
import { held } from "./sessions";
import css from "./Sql.module.css";
import { changeTab, type Tab } from "./tabs";

export interface OutputProps {
  tab: Tab;
  /** The tab's last plan for that view, and its last run for the others. */
  run: Run | undefined;
  view: string;
  onView: (view: string) => void;
  isLarge: boolean;
  onLarge: (isLarge: boolean) => void;
  onExplain: (mode: Mode) => void;
  onGoTo: (offset: number) => void;
}

const PlanView = lazy(async () => ({ default: (await import("./PlanView")).PlanView }));

const VIEWS = [
  { value: "results", label: t.results, icon: Table2 },
  { value: "chart", label: t.chart, icon: ChartColumn },
  { value: "plan", label: t.plan, icon: ListTree },
];
const TICK_MS = 100;
/** Of a long script, the last statements are listed. */
const MOST_LISTED = 200;

const gist = ({ statement }: Step) =>
  withoutSecrets(statement.text.slice(0, 400)).replace(/\s+/g, " ").slice(0, 120);
const hasRows = (step?: Step) => step?.result?.summary.has_rows === true || step?.isReleased === true;

function Elapsed({ since }: { since: number }) {
  const [now, setNow] = useState(since);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), TICK_MS);
    return () => clearInterval(timer);
  }, []);
  return <span aria-hidden>{formatDuration(Math.max(0, now - since))}</span>;
}

function Status({ run, step }: { run: Run; step: Step }) {
  const { result, ms } = step;
  const rows =
    run.mode === "run" &&
    result?.summary.has_rows &&
    !result.summary.is_plan &&
    (result.truncated ? t.firstRows : t.rows)(result.rowCount);
  return (
    <span role="status" aria-busy={run.cancel !== undefined} className={css.status}>
      {run.cancel && <Spinner size={13} />}
      {run.cancel && (
        <span>{run.total > 1 ? `${t.running} ${run.steps.length}/${run.total}` : t.running}</span>
      )}
      {rows &&
        (result.truncated ? (
          <Badge tone="warning" tip={t.truncated}>
            {rows}
          </Badge>
        ) : (
          <span>{rows}</span>
        ))}
      {run.cancel ? <Elapsed since={run.startedAt} /> : <span>{formatDuration(ms)}</span>}
    </span>
  );
}

/** What each statement did, and the fault that ended the run. */
function Log({ run, onGoTo }: { run: Run; onGoTo?: (offset: number) => void }) {
  const last = run.steps.at(-1);
  const fault = isKind(last?.error, "cancelled") ? undefined : last?.error;
  const skipped = run.cancel ? 0 : run.total - run.steps.length;
  return (
    <div className={css.log} tabIndex={0}>
      {last && fault && (
        <Callout
          tone="danger"
          title={errorMessage(fault)}
          action={
            onGoTo && (
              <Button small onClick={() => onGoTo(placeOf(run, last).offset)}>
                {t.showInEditor}
              </Button>
            )
          }
        >
          <ErrorDetails error={fault} />
        </Callout>
      )}
      {(run.total > 1 || !fault) && (
        <ol>
          {run.steps.slice(-MOST_LISTED).map((step) => {
            const { result, error, ms } = step;
            const outcome = !error ? "succeeded" : isKind(error, "cancelled") ? "cancelled" : "failed";
            const Icon = { succeeded: CircleCheck, cancelled: CircleSlash, failed: CircleAlert }[outcome];
            const said = result?.summary.has_rows
              ? t.rows(result.rowCount)
              : result?.summary.message || t.done;
            return (
              <li
                key={step.statement.from}
                data-tone={{ succeeded: "success", cancelled: "neutral", failed: "danger" }[outcome]}
              >
                {ms === undefined ? <Spinner /> : <Icon size={15} />}
                <strong>{ms === undefined ? t.running : error ? t.outcomes[outcome] : said}</strong>
                <code>{gist(step)}</code>
                <span>{ms !== undefined && formatDuration(ms)}</span>
              </li>
            );
          })}
        </ol>
      )}
      {skipped > 0 && <p>{t.notRun(skipped)}</p>}
    </div>
  );
}

function Start({ view, onExplain }: Pick<OutputProps, "view" | "onExplain">) {
  if (view === "chart") return <Empty icon={ChartColumn} title={t.noChart} />;
  if (view === "plan") {
    const action = (
      <Inline>
        <Button icon={ListTree} onClick={() => onExplain("explain")}>
          {t.explainPlan}
        </Button>
        <Button icon={Gauge} onClick={() => onExplain("analyze")}>
          {t.explainAnalyze}
        </Button>
      </Inline>
    );
    return (
      <Empty icon={ListTree} title={t.noPlan} action={action}>
        {t.noPlanNote}
      </Empty>
    );
  }
  return (
    <Empty icon={Table2} title={t.nothingRun}>
      <dl className={css.keys}>
        <dt>
          <Kbd>{MOD_KEY}</Kbd> <Kbd>Enter</Kbd>
        </dt>
        <dd>{t.runKeys}</dd>
        <dt>
          <Kbd>{MOD_KEY}</Kbd> <Kbd>Shift</Kbd> <Kbd>Enter</Kbd>
        </dt>
        <dd>{t.runAllKeys}</dd>
        <dt>
          <code>:name</code>
        </dt>
        <dd>{t.parameterHelp}</dd>
      </dl>
    </Empty>
  );
}

/** The tab's own chart if it fits the result, else a suggestion. */
function useChart(tab: Tab, result: Result | undefined, isWanted: boolean) {
  const { chart } = tab;
  return useMemo(() => {
    if (!result || !isWanted) return undefined;
    return chart && missingColumns(chart, result).length === 0 ? chart : suggestChart(result);
  }, [chart, result, isWanted]);
}

export function Output({ tab, run, view, onView, isLarge, onLarge, onExplain, onGoTo }: OutputProps) {
  const [picked, setPicked] = useState<{ run: number; step: number }>();
  const [isAdding, setAdding] = useState(false);
  const steps = run?.steps ?? [];
  const lastWithRows = steps.findLastIndex(hasRows);
  const showsLast = lastWithRows < 0 || steps.at(-1)?.error !== undefined;
  const place =
    picked && picked.run === run?.startedAt ? picked.step : showsLast ? steps.length - 1 : lastWithRows;
  const step = steps[place];
  const result = step?.result?.summary.has_rows ? step.result : undefined;
  const isWhole = step?.ms !== undefined;
  const rows = view !== "plan" && isWhole && !result?.summary.is_plan ? result : undefined;
  const spec = useChart(tab, rows, view === "chart");
  const warnings = [...new Set(steps.flatMap((one) => one.result?.summary.warnings ?? []))];

  // A suggestion is saved with a new query, and takes the place of a chart that the tab's one query has outgrown.
  const adopts = tab.chart ? run?.source === tab.sql && splitStatements(tab.sql).length === 1 : !tab.saved;
  useEffect(() => {
    if (spec && spec !== tab.chart && adopts) changeTab(tab.id, { chart: spec });
  }, [spec, tab.chart, tab.id, adopts]);

  function body() {
    if (!run || !step) return <Start view={view} onExplain={onExplain} />;
    if (step.isReleased) return <Empty title={t.released}>{t.runAgain}</Empty>;
    if (!result || (!isWhole && view !== "results"))
      return <Log run={run} onGoTo={run.source === tab.sql ? onGoTo : undefined} />;
    const text = result.summary.is_plan ? (result.columns[0]?.text(0) ?? "") : undefined;
    if (text !== undefined) {
      return view === "plan" ? (
        <Suspense fallback={<Skeleton />}>
          <PlanView key={run.startedAt} json={text} />
        </Suspense>
      ) : (
        <pre className={css.text} tabIndex={0}>
          {text}
        </pre>
      );
    }
    if (!spec) return <ResultGrid key={`${run.startedAt}.${place}`} label={t.results} data={result} />;
    return (
      <div className={css.beside}>
        <div className={css.drawing}>
          <Chart label={t.chart} data={result} spec={spec} height="fill" />
        </div>
        <aside aria-label={t.chartOptions}>
          <ChartOptions data={result} spec={spec} onChange={(chart) => changeTab(tab.id, { chart })} />
        </aside>
      </div>
    );
  }

  return (
    <section aria-label={t.output} className={css.output}>
      <div className={css.outputBar}>
        <Segmented label={t.output} value={view} onValue={onView} options={VIEWS} />
        {run && steps.length > 1 && (
          <Select
            aria-label={t.statement}
            className={css.steps}
            value={String(place)}
            onValue={(next) => setPicked({ run: run.startedAt, step: Number(next) })}
            options={steps.map((one, at) => ({ value: String(at), label: `${at + 1}. ${gist(one)}` }))}
          />
        )}
        {run && step && <Status run={run} step={step} />}
        <Spacer />
        {step && rows && (
          <>
            <Button small variant="ghost" icon={LayoutDashboard} onClick={() => setAdding(true)}>
              {t.addToReport}
            </Button>
            <ExportMenu
              name={tab.title}
              parts={(signal) => {
                const options = {
                  signal,
                  namespace: step.namespace,
                  session: held.get()[tab.id]?.session?.id,
                  readOnly: true,
                };
                return rows.truncated ? streamSql(step.bound.sql, step.bound.params, options) : [rows];
              }}
            />
            {isAdding && (
              <AddToReport
                title={tab.title}
                query={{ ...tab, sql: step.statement.text, namespace: step.namespace, chart: spec }}
                onClose={() => setAdding(false)}
              />
            )}
          </>
        )}
        <IconButton
          small
          icon={isLarge ? Minimize2 : Maximize2}
          label={isLarge ? t.shrink : t.enlarge}
          onClick={() => onLarge(!isLarge)}
        />
      </div>
      {warnings.length > 0 && (
        <div className={css.notices} tabIndex={0}>
          {warnings.map((warning) => (
            <Callout key={warning} tone="warning">
              {errorMessage(warning)}
            </Callout>
          ))}
        </div>
      )}
      <div className={css.rest}>{body()}</div>
    </section>
  );
}
