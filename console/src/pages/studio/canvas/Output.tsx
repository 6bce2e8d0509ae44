import { Link } from "@tanstack/react-router";
import { FileCode, History } from "lucide-react";
import { useLiveRows } from "../../../api";
import { formatDateTime, formatDuration, words } from "../../../i18n";
import {
  DataTable,
  Empty,
  errorMessage,
  QueryState,
  StateBadge,
  Segmented,
  SqlBlock,
  Time,
  useSearchParam,
} from "../../../ui";
import { jobTarget } from "../address";
import { jobSql, targetsOf } from "../compile/job";
import { t } from "../messages";
import type { Step } from "../model/canvas";
import { type LiveJob } from "../standing";
import css from "./canvas.module.css";
import { attempt, Preview } from "./Preview";
import { requireSound } from "./save";
import type { Examined } from "./useAnalysis";
import type { Editing } from "./useCanvas";

interface Run {
  state: string;
  window_start: number | null;
  requested_at: number;
  started_at: number | null;
  ended_at: number | null;
  told: string | null;
}

function Runs({ job }: { job?: LiveJob }) {
  const runs = useLiveRows<Run>(
    job
      ? `SELECT state, window_start, requested_at, started_at, ended_at, if(state = 'succeeded', NULL, coalesce(error, reason)) AS told
         FROM system.job_runs WHERE job = $1 ORDER BY run_id DESC LIMIT 50`
      : null,
    [job?.name ?? null],
    ({ ended_at }) => ended_at === null,
  );
  const none = (
    <Empty compact icon={History} title={t.noRuns}>
      {job ? t.noRunsHint : t.noJobHint}
    </Empty>
  );
  if (!job) return none;
  const duration = ({ started_at, ended_at }: Run) => (started_at && ended_at ? ended_at - started_at : null);
  return (
    <QueryState compact query={runs} empty={none}>
      {(rows) => (
        <div data-flush>
          <DataTable
            label={t.runs}
            rows={rows}
            columns={[
              { header: words.state, cell: (run) => <StateBadge state={run.state} /> },
              job.schedule !== null && { header: t.window, cell: (run) => formatDateTime(run.window_start) },
              { header: t.asked, cell: (run) => <Time at={run.requested_at} /> },
              { header: t.took, align: "right", cell: (run) => formatDuration(duration(run)) },
              { header: t.message, grow: true, wrap: true, cell: (run) => run.told },
            ]}
          />
        </div>
      )}
    </QueryState>
  );
}

interface OutputProps {
  name: string;
  editing: Editing;
  examined: Examined;
  selected?: Step;
  job?: LiveJob;
  foreign?: string;
}

function JobText({ name, editing, examined: { steps, analysis } }: OutputProps) {
  const sql = attempt(() => {
    requireSound(steps, analysis, targetsOf(steps));
    return `CREATE OR REPLACE ${jobSql(name || "new_job", { steps, job: editing.canvas.job }, analysis)}`;
  });
  if (sql instanceof Error)
    return (
      <Empty compact icon={FileCode} title={t.noSql}>
        {errorMessage(sql)}
      </Empty>
    );
  return (
    <div className={css.sql}>
      <SqlBlock sql={sql} maxHeight="none" />
    </div>
  );
}

/** What lies under the canvas: a step's rows, the job's SQL, or its runs. */
export function Output(props: OutputProps) {
  const [view, setView] = useSearchParam("output", "preview");
  const { job } = props;
  const views = [
    { value: "preview", label: t.preview },
    { value: "sql", label: "SQL" },
    { value: "runs", label: t.runs },
  ];
  const switcher = <Segmented label={t.output} value={view} onValue={setView} options={views} />;
  return (
    <section className={css.output} aria-label={t.output}>
      {view !== "sql" && view !== "runs" ? (
        <Preview {...props} switcher={switcher} />
      ) : (
        <>
          <div className={css.bar}>
            {switcher}
            {job && (
              <Link {...jobTarget(job.name)} className={css.end}>
                {t.openJob}
              </Link>
            )}
          </div>
          <div className={css.scrolling} tabIndex={0}>
            {view === "sql" ? <JobText {...props} /> : <Runs job={job} />}
          </div>
        </>
      )}
    </section>
  );
}
