import { useNavigate } from "@tanstack/react-router";
import { CalendarClock, Plus, SquareTerminal, Workflow } from "lucide-react";
import { useState } from "react";
import { LAKE, useMay } from "../../api";
import { editorTarget, Empty, Menu, Page, QueryState, Tabs, useSearchParam } from "../../ui";
import { Alerts } from "./Alerts";
import { Calendar } from "./Calendar";
import { type Job, useJobs, useRunsFollowJobs } from "./data";
import { JobGraph } from "./JobGraph";
import { JobList } from "./JobList";
import { MaterializedViews } from "./MaterializedViews";
import { t } from "./messages";
import { RunDialog, type RunRequest } from "./RunDialog";
import { RunDrawer } from "./RunDrawer";
import { Runs } from "./Runs";
import { Stale } from "./Stale";

const EXAMPLE = `CREATE JOB daily_totals SCHEDULE '0 2 * * *' WITH ('retries' = '3') AS
INSERT INTO totals REPLACE WHERE day = CAST(:window_start AS DATE)
SELECT CAST(:window_start AS DATE), sum(amount) FROM orders
WHERE placed >= :window_start AND placed < :window_end`;

const VIEWS = {
  list: t.title,
  graph: t.graph,
  calendar: t.calendar,
  runs: t.runs,
  stale: t.stale,
  views: t.views,
  alerts: t.alerts,
};

export function JobsPage() {
  const [jobs, may, navigate, [asked]] = [useJobs(), useMay(LAKE), useNavigate(), useSearchParam("view")];
  const view = Object.hasOwn(VIEWS, asked) ? asked : "list";
  const [request, setRequest] = useState<RunRequest>();
  useRunsFollowJobs(jobs.data);

  const tabs = Object.entries(VIEWS).map(([other, label]) => ({
    label,
    to: "/jobs",
    search: { view: other === "list" ? undefined : other },
    active: other === view,
  }));
  const create = may("CREATE JOB") && view !== "views" && view !== "alerts" && (
    <Menu
      variant="primary"
      icon={Plus}
      label={t.newJob}
      items={[
        { label: t.inStudio, icon: Workflow, onSelect: () => void navigate({ to: "/studio" }) },
        { label: t.inSql, icon: SquareTerminal, onSelect: () => void navigate(editorTarget(EXAMPLE)) },
      ]}
    >
      {t.newJob}
    </Menu>
  );
  const content = (all: Job[]) => {
    if (view === "graph") return <JobGraph jobs={all} />;
    if (view === "calendar") return <Calendar />;
    if (view === "runs") return <Runs />;
    if (view === "stale") return <Stale jobs={all} onRun={() => setRequest({ job: null })} />;
    return <JobList jobs={all} onRun={setRequest} />;
  };
  const empty = (
    <Empty icon={CalendarClock} title={t.noJobs}>
      {may("CREATE JOB") ? t.noJobsHint : t.noVisibleJobs}
    </Empty>
  );
  return (
    <Page title={t.title} tabs={<Tabs tabs={tabs} />} actions={create}>
      {view === "views" ? (
        <MaterializedViews />
      ) : view === "alerts" ? (
        <Alerts />
      ) : (
        <QueryState query={jobs} empty={empty}>
          {content}
        </QueryState>
      )}
      {request && <RunDialog {...request} onClose={() => setRequest(undefined)} />}
      <RunDrawer />
    </Page>
  );
}
