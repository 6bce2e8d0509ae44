import { History } from "lucide-react";
import type { ReactNode } from "react";
import { useLiveRows } from "../../api";
import { formatDuration, formatNumber, words } from "../../i18n";
import {
  DataTable,
  Empty,
  Muted,
  QueryState,
  Select,
  Spacer,
  StateBadge,
  stateLabel,
  stateOptions,
  Time,
  useSearchParam,
} from "../../ui";
import { durationOf, isUnderWay, type Run, RUN_STATES, RUNS } from "./data";
import { t } from "./messages";
import { JobLink } from "./parts";
import { useChosenRun } from "./RunDrawer";
import { formatWindow } from "./windows";

export const MOST_RUNS = 1000;

interface RunTableProps {
  runs: Run[];
  /** The runs are all one job's. */
  ofOne: boolean;
  toolbar?: ReactNode;
  empty?: ReactNode;
  fill?: boolean;
}

export function RunTable({ runs, ofOne, ...table }: RunTableProps) {
  const [chosen, choose] = useChosenRun();
  return (
    <DataTable
      {...table}
      label={t.runs}
      rows={runs}
      rowKey={(run) => run.run_id}
      onRowClick={(run) => choose(String(run.run_id))}
      selected={(run) => String(run.run_id) === chosen}
      columns={[
        {
          header: words.state,
          width: 124,
          value: (run) => stateLabel(run.state),
          cell: (run) => <StateBadge state={run.state} />,
        },
        !ofOne && { header: t.job, value: (run) => run.job, cell: (run) => <JobLink name={run.job} /> },
        runs.some((run) => run.period) && {
          header: t.window,
          width: runs.some(({ period }) => period === "hour" || period === "span") ? 216 : 150,
          value: (run) => run.window_start,
          cell: (run) => formatWindow(run, run),
        },
        {
          header: t.details,
          grow: true,
          cell: (run) =>
            run.error ??
            run.reason ?? (
              <Muted>{run.requested_by ? t.askedBy(run.requested_by) : t.causes[run.cause]}</Muted>
            ),
        },
        {
          header: t.started,
          width: 132,
          value: (run) => run.started_at,
          cell: (run) => <Time at={run.started_at} />,
        },
        {
          header: t.took,
          width: 84,
          align: "right",
          value: durationOf,
          cell: (run) => formatDuration(durationOf(run)),
        },
        {
          header: t.rows,
          width: 84,
          align: "right",
          value: (run) => run.rows,
          cell: (run) => formatNumber(run.rows),
        },
      ]}
    />
  );
}

/** The latest runs of a job, or of all. */
export function Runs({ job = null }: { job?: string | null }) {
  const [state, setState] = useSearchParam("state");
  const runs = useLiveRows<Run>(
    `${RUNS} WHERE coalesce(r.job = $1, true) AND $2 IN ('', r.state) ORDER BY run_id DESC LIMIT ${MOST_RUNS}`,
    [job, state],
    isUnderWay,
    { keepPrevious: true },
  );
  const toolbar = (
    <>
      <Select
        aria-label={words.state}
        value={state}
        onValue={setState}
        placeholder={t.anyState}
        options={stateOptions(RUN_STATES)}
      />
      <Spacer />
      {runs.data && (
        <Muted small>{(runs.data.length < MOST_RUNS ? t.runCount : t.latestRuns)(runs.data.length)}</Muted>
      )}
    </>
  );
  return (
    <QueryState query={runs}>
      {(rows) => (
        <RunTable
          runs={rows}
          ofOne={job !== null}
          toolbar={toolbar}
          empty={<Empty compact icon={History} title={state ? t.noRunsInState : t.noRuns} />}
        />
      )}
    </QueryState>
  );
}
