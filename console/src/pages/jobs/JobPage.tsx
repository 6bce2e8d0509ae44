import { useNavigate } from "@tanstack/react-router";
import { CalendarRange, Hand, Pause, Play, SearchX, Workflow } from "lucide-react";
import { useState } from "react";
import { quoteName, useMay, useOwned, useRow } from "../../api";
import { formatRelative, words } from "../../i18n";
import {
  Button,
  Callout,
  editorTarget,
  Empty,
  LinkButton,
  Menu,
  Page,
  QueryState,
  Tabs,
  toast,
  useParam,
  useSearchParam,
  useStatement,
} from "../../ui";
import { ObjectAccess } from "../access/ObjectAccess";
import { RequestAccessDialog } from "../access/RequestAccess";
import { cancellingAll, dropping, pausing } from "./actions";
import { Calendar } from "./Calendar";
import {
  type Job,
  jobObject,
  jobTarget,
  useGroups,
  useJobs,
  useRunsFollowJobs,
  useStaleWindows,
} from "./data";
import { JobGraph } from "./JobGraph";
import { JobDefinition, JobOverview } from "./JobOverview";
import { t } from "./messages";
import { JobState } from "./parts";
import { RunDialog, type RunRequest } from "./RunDialog";
import { RunDrawer } from "./RunDrawer";
import { Stale } from "./Stale";
import { replacementSql } from "./statements";

const CRUMBS = [{ label: t.title, to: "/jobs" }];
const TABS = {
  runs: t.runs,
  calendar: t.calendar,
  graph: t.graph,
  stale: t.stale,
  definition: t.definition,
  access: t.access,
};

function Notices({ job }: { job: Job }) {
  const failed = (
    <LinkButton small {...jobTarget(job.name, { state: "failed" })}>
      {t.showFailed}
    </LinkButton>
  );
  return (
    <>
      {job.failed_runs > 0 && (
        <Callout tone="danger" title={t.failedNotice(job.failed_runs)} action={failed}>
          {t.failedNoticeHint}
        </Callout>
      )}
      {job.is_late && <Callout tone="warning">{t.lateNotice(formatRelative(job.late_since))}</Callout>}
    </>
  );
}

function OpenJob({ job, jobs }: { job: Job; jobs: Job[] }) {
  const { name } = job;
  const [may, owns, { run }, navigate] = [useMay(jobObject(name)), useOwned(), useStatement(), useNavigate()];
  const [asked] = useSearchParam("tab");
  const tab = Object.hasOwn(TABS, asked) ? asked : "runs";
  const [request, setRequest] = useState<RunRequest>();
  const stale = useStaleWindows().data?.filter((window) => window.job === name).length;
  const pausedGroup = useGroups().data?.find((group) => group.name === job.job_group && group.paused)?.name;
  // Anybody can name a canvas after a job, so only its owner's counts.
  const canvas = useRow<{ owner: string }>(
    "SELECT owner FROM system.documents WHERE kind = 'studio' AND name = $1 AND owner = $2",
    [name, job.owner],
  ).data;
  const open = job.running_runs + job.queued_runs + job.waiting_runs + job.held_runs;
  const mayRun = may("EXECUTE");

  const edit = () => {
    if (job.definition?.includes("***")) toast.warning(t.starsWarning);
    return navigate(editorTarget(replacementSql(job)));
  };
  const drop = () =>
    run({ ...dropping("JOB", name, t.dropJobHint), onDone: () => void navigate({ to: "/jobs" }) });
  const more = [
    owns(jobObject(name)) && { label: t.editAsSql, onSelect: () => void edit() },
    may("ALTER") && open > 0 && { label: t.cancelRuns, onSelect: () => run(cancellingAll(name)) },
    may("DROP") && { label: t.dropJob, danger: true, onSelect: drop },
  ];
  const actions = (
    <>
      {canvas && (
        <LinkButton icon={Workflow} to="/studio/canvas/$name" params={{ name }} search={canvas}>
          {t.openCanvas}
        </LinkButton>
      )}
      {may("ALTER") && !pausedGroup && (
        <Button icon={job.paused ? Play : Pause} onClick={() => run(pausing("JOB", name, !job.paused))}>
          {job.paused ? t.resume : t.pause}
        </Button>
      )}
      {mayRun && job.period && (
        <Button icon={CalendarRange} onClick={() => setRequest({ job, which: "range" })}>
          {t.backfill}
        </Button>
      )}
      {mayRun && (
        <Button variant="primary" icon={Play} onClick={() => setRequest({ job })}>
          {t.runNow}
        </Button>
      )}
      {more.some(Boolean) && <Menu label={words.more} items={more} />}
    </>
  );
  const resumeGroup = pausedGroup && owns({ type: "job group", name: quoteName(pausedGroup) }) && (
    <Button small onClick={() => run(pausing("JOB GROUP", pausedGroup, false))}>
      {t.resumeGroup}
    </Button>
  );
  const tabs = Object.entries(TABS).map(([other, label]) => ({
    ...jobTarget(name, { tab: other === "runs" ? undefined : other }),
    label,
    active: other === tab,
    count: other === "stale" ? stale : undefined,
  }));
  return (
    <Page
      title={name}
      crumbs={CRUMBS}
      badges={<JobState job={job} />}
      description={job.comment}
      actions={actions}
      tabs={<Tabs tabs={tabs} />}
    >
      {tab === "runs" && (
        <>
          <Notices job={job} />
          {pausedGroup && (
            <Callout tone="neutral" action={resumeGroup}>
              {t.pausedByGroup(pausedGroup)}
            </Callout>
          )}
          <JobOverview job={job} />
        </>
      )}
      {tab === "calendar" && (
        <Calendar
          job={job}
          onBackfill={mayRun && job.period ? (day) => setRequest({ job, day }) : undefined}
        />
      )}
      {tab === "graph" && <JobGraph jobs={jobs} around={name} />}
      {tab === "stale" && (
        <Stale
          jobs={jobs}
          only={name}
          onRun={mayRun ? () => setRequest({ job, which: "stale" }) : undefined}
        />
      )}
      {tab === "definition" && <JobDefinition job={job} />}
      {tab === "access" && <ObjectAccess object={jobObject(name)} />}
      {request && <RunDialog {...request} onClose={() => setRequest(undefined)} />}
      <RunDrawer />
    </Page>
  );
}

export function JobPage() {
  const [name, jobs] = [useParam("job"), useJobs()];
  const [asking, setAsking] = useState(false);
  useRunsFollowJobs(jobs.data);
  const job = jobs.data?.find((other) => other.name.toLowerCase() === name.toLowerCase());
  if (jobs.data && job) return <OpenJob key={job.name} job={job} jobs={jobs.data} />;
  const ask = (
    <Button icon={Hand} onClick={() => setAsking(true)}>
      {t.requestAccess}
    </Button>
  );
  return (
    <Page title={name} crumbs={CRUMBS}>
      <QueryState query={jobs}>
        {() => (
          <Empty icon={SearchX} title={t.noSuchJob} action={ask}>
            {t.noSuchJobHint}
          </Empty>
        )}
      </QueryState>
      {asking && <RequestAccessDialog object={jobObject(name)} onClose={() => setAsking(false)} />}
    </Page>
  );
}
