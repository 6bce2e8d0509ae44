import { CircleX, Clock, Pause, Play, RotateCw } from "lucide-react";
import { quoteName, useOwned } from "../../api";
import { formatNumber, words } from "../../i18n";
import {
  Button,
  Card,
  DataTable,
  Empty,
  Grid,
  Menu,
  Muted,
  QueryState,
  Segmented,
  Stat,
  StateBadge,
  stateLabel,
  Time,
  useSearchParam,
  useStatement,
} from "../../ui";
import { cancellingAll, pausing } from "./actions";
import { type Job, jobObject, jobTarget, useDependencies, useGroups, useStaleWindows } from "./data";
import { t } from "./messages";
import { JobLink, JobState, RunStrip, Schedule, triggerOf, useRecentStates } from "./parts";
import type { RunRequest } from "./RunDialog";

const FILTERS = new Map<string, (job: Job) => boolean>([
  ["running", (job) => job.running_runs + job.queued_runs > 0],
  ["failed", (job) => job.failed_runs > 0],
  ["late", (job) => job.is_late],
  ["paused", (job) => job.paused],
]);

function Groups() {
  const [groups, owns, { run }] = [useGroups(), useOwned(), useStatement()];
  return (
    <QueryState query={groups} compact loading={false} empty={false}>
      {(rows) => (
        <Card flush title={t.groups}>
          <DataTable
            label={t.groups}
            rows={rows}
            columns={[
              { header: words.name, value: (row) => row.name },
              {
                header: words.state,
                cell: (row) => (
                  <StateBadge state={row.paused ? "paused" : row.running_runs ? "running" : "idle"} />
                ),
              },
              { header: words.description, grow: true, value: (row) => row.comment },
              { header: t.title, align: "right", value: (row) => row.jobs },
              {
                header: t.atOnce,
                align: "right",
                cell: (row) => row.concurrency ?? <Muted>{t.noLimit}</Muted>,
              },
              { header: words.owner, value: (row) => row.owner },
              {
                header: words.actions,
                hideHeader: true,
                align: "right",
                cell: ({ name, paused }) =>
                  owns({ type: "job group", name: quoteName(name) }) && (
                    <Button
                      small
                      icon={paused ? Play : Pause}
                      onClick={() => run(pausing("JOB GROUP", name, !paused))}
                    >
                      {paused ? t.resume : t.pause}
                    </Button>
                  ),
              },
            ]}
          />
        </Card>
      )}
    </QueryState>
  );
}

export function JobList({ jobs, onRun }: { jobs: Job[]; onRun: (request: RunRequest) => void }) {
  const [state, setState] = useSearchParam("state");
  const [recent, owns, { run }] = [useRecentStates(), useOwned(), useStatement()];
  const [dependencies, groups, stale] = [useDependencies().data ?? [], useGroups().data, useStaleWindows()];
  const total = (count: (job: Job) => number) => jobs.reduce((sum, job) => sum + count(job), 0);
  const [failed, late] = [total((job) => job.failed_runs), total((job) => Number(job.is_late))];
  const menu = (job: Job) => {
    const isHeldByGroup = groups?.some((group) => group.name === job.job_group && group.paused);
    const open = job.running_runs + job.queued_runs + job.waiting_runs + job.held_runs;
    return (
      owns(jobObject(job.name)) && (
        <Menu
          small
          label={words.actions}
          items={[
            { label: t.runNow, onSelect: () => onRun({ job }) },
            job.period !== null && { label: t.backfill, onSelect: () => onRun({ job, which: "range" }) },
            !isHeldByGroup && {
              label: job.paused ? t.resume : t.pause,
              onSelect: () => run(pausing("JOB", job.name, !job.paused)),
            },
            open > 0 && { label: t.cancelRuns, danger: true, onSelect: () => run(cancellingAll(job.name)) },
          ]}
        />
      )
    );
  };
  const options = [
    { value: "", label: words.all },
    ...[...FILTERS.keys()].map((value) => ({ value, label: stateLabel(value) })),
  ];
  return (
    <>
      <Grid columns={4} min={160}>
        <Stat
          label={t.runningNow}
          icon={Play}
          value={formatNumber(total((job) => job.running_runs))}
          hint={t.inLine(total((job) => job.queued_runs + job.waiting_runs))}
          link={{ to: "/jobs", search: { state: "running" } }}
        />
        <Stat
          label={t.failedRuns}
          icon={CircleX}
          value={formatNumber(failed)}
          tone={failed ? "danger" : undefined}
          hint={t.holding(total((job) => job.held_runs))}
          link={{ to: "/jobs", search: { state: "failed" } }}
        />
        <Stat
          label={t.lateJobs}
          icon={Clock}
          value={formatNumber(late)}
          tone={late ? "warning" : undefined}
          hint={t.ofJobs(jobs.length)}
          link={{ to: "/jobs", search: { state: "late" } }}
        />
        <Stat
          label={t.stale}
          icon={RotateCw}
          value={stale.isPending ? undefined : formatNumber(stale.data?.length)}
          tone={stale.data?.length ? "warning" : undefined}
          hint={t.inputChanged}
          link={{ to: "/jobs", search: { view: "stale" } }}
        />
      </Grid>
      <DataTable
        filter
        label={t.title}
        rows={jobs.filter(FILTERS.get(state) ?? (() => true))}
        rowKey={(job) => job.name}
        rowLink={(job) => jobTarget(job.name)}
        toolbar={<Segmented label={words.state} value={state} onValue={setState} options={options} />}
        columns={[
          {
            header: words.name,
            grow: true,
            value: (job) => job.name,
            cell: (job) => <JobLink name={job.name} />,
          },
          {
            header: words.state,
            value: (job) => stateLabel(job.state),
            cell: (job) => <JobState job={job} />,
          },
          { header: t.recentRuns, width: 136, cell: (job) => <RunStrip states={recent.get(job.name)} /> },
          {
            header: t.schedule,
            value: (job) => triggerOf(job, dependencies),
            cell: (job) =>
              job.schedule ? (
                <Schedule cron={job.schedule} zone={job.time_zone} />
              ) : (
                triggerOf(job, dependencies)
              ),
          },
          {
            header: t.lastRun,
            value: (job) => job.last_ended_at,
            cell: (job) => <Time at={job.last_ended_at} />,
          },
          {
            header: t.nextRun,
            value: (job) => job.next_run_at,
            cell: (job) => <Time at={job.next_run_at} />,
          },
          jobs.some((job) => job.job_group) && { header: t.group, value: (job) => job.job_group },
          { header: words.actions, hideHeader: true, width: 56, cell: menu },
        ]}
        empty={<Empty compact title={t.noJobsInState} />}
      />
      <Groups />
    </>
  );
}
