import { Play, RotateCw, ScanEye } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useResult } from "../../../api";
import { ResultGrid } from "../../../grid";
import { words } from "../../../i18n";
import {
  Button,
  confirm,
  Empty,
  errorMessage,
  IconButton,
  Input,
  Muted,
  QueryState,
  Skeleton,
} from "../../../ui";
import { usesWindow } from "../compile/fragment";
import { previewSql, previewWindow, rowsOf } from "../compile/job";
import { Problem } from "../compile/problem";
import { t } from "../messages";
import type { Step } from "../model/canvas";
import { leadingTo } from "../model/edit";
import css from "./canvas.module.css";
import { requireSound } from "./save";
import type { Examined } from "./useAnalysis";
import type { Editing } from "./useCanvas";

const MOST_ROWS = 200;

/** The value, or the problem that stands in its way. */
export function attempt<T>(make: () => T): T | Problem {
  try {
    return make();
  } catch (error) {
    if (error instanceof Problem) return error;
    throw error;
  }
}

interface PreviewProps {
  editing: Editing;
  examined: Examined;
  selected?: Step;
  foreign?: string;
  switcher: ReactNode;
}

export function Preview({
  editing: { canvas, change },
  examined: { steps, analysis },
  selected,
  foreign,
  switcher,
}: PreviewProps) {
  const [now] = useState(Date.now);
  const [approved, approve] = useState<string>();
  const window = previewWindow(canvas.window, now);
  const step = steps.find(({ id }) => id === selected?.id);
  const plan =
    step &&
    attempt(() => {
      requireSound(steps, analysis, [step]);
      const { definitions, query } = rowsOf(steps, analysis, step);
      const sql = previewSql({ steps, job: canvas.job }, analysis, step, window, MOST_ROWS);
      return { sql, definitions, hasWindow: usesWindow(query) };
    });
  const ready = plan instanceof Problem ? undefined : plan;
  // Code runs only when asked to, and only once for each asking.
  const hasCode = Boolean(ready?.definitions.length);
  const mayRun = ready !== undefined && (!hasCode || approved === ready.sql);
  const rows = useResult(mayRun ? ready.sql : null, [], {
    readOnly: !hasCode,
    staleTime: hasCode ? Infinity : 60_000,
  });

  const runCode = async () => {
    if (!ready || !step) return;
    const isRisky = foreign !== undefined && leadingTo(steps, step).some(({ kind }) => kind === "python");
    const question = {
      title: t.runForeign(foreign ?? ""),
      message: t.runForeignHint,
      action: words.run,
      sql: ready.definitions.join(";\n\n"),
    };
    if (!isRisky || (await confirm(question))) approve(ready.sql);
  };
  const end = (which: "start" | "end", label: string) => (
    <Input
      type="datetime-local"
      aria-label={label}
      data-tip={label}
      value={window[which]}
      onValue={(time) => change(() => ({ window: { ...window, [which]: time } }), "window")}
    />
  );

  return (
    <>
      <div className={css.bar}>
        {switcher}
        {mayRun && rows.data && (
          <Muted small>
            {rows.data.rowCount < MOST_ROWS ? t.rowCount(rows.data.rowCount) : t.firstRows(MOST_ROWS)}
          </Muted>
        )}
        <span className={css.end}>
          {ready?.hasWindow && (
            <>
              {end("start", t.windowStart)}
              {end("end", t.windowEnd)}
            </>
          )}
          {mayRun && hasCode && rows.isFetching && (
            <Button small onClick={() => approve(undefined)}>
              {words.cancel}
            </Button>
          )}
          {mayRun && (
            <IconButton
              small
              icon={RotateCw}
              label={words.refresh}
              busy={rows.isFetching}
              onClick={() => void rows.refetch()}
            />
          )}
        </span>
      </div>
      <div className={css.rows}>
        {!selected ? (
          <Empty compact icon={ScanEye} title={t.noPreview}>
            {t.noPreviewHint}
          </Empty>
        ) : plan instanceof Problem ? (
          <Empty compact icon={ScanEye} title={t.notReady}>
            {errorMessage(plan)}
          </Empty>
        ) : !plan ? (
          <Skeleton />
        ) : !mayRun ? (
          <Empty
            compact
            icon={ScanEye}
            title={t.hasCode}
            action={
              <Button icon={Play} onClick={() => void runCode()}>
                {t.runPreview}
              </Button>
            }
          />
        ) : (
          <QueryState compact query={rows}>
            {(result) => <ResultGrid label={t.rowsOf(selected.name)} data={result} />}
          </QueryState>
        )}
      </div>
    </>
  );
}
