import { useNavigate } from "@tanstack/react-router";
import { ArrowRight, CalendarClock, Table2, Zap } from "lucide-react";
import { splitName } from "../../api";
import { Graph, GraphCard, type GraphEdge, type GraphNode } from "../../graph";
import { words } from "../../i18n";
import {
  Card,
  Facts,
  LinkButton,
  QueryState,
  StateBadge,
  stateLabel,
  stateTone,
  tableTarget,
  Time,
  useSearchParam,
} from "../../ui";
import { type Dependency, type Job, jobTarget, useDependencies } from "./data";
import { lineOf } from "./dependencies";
import css from "./jobs.module.css";
import { t } from "./messages";
import { JobState, RunStrip, triggerOf, useRecentStates } from "./parts";

const jobId = (name: string) => `job:${name}`;
const sourceId = ({ kind, depends_on }: Dependency) => `${kind === "job" ? "job" : "table"}:${depends_on}`;

function Inspector({ job }: { job: Job }) {
  const open = (
    <LinkButton small icon={ArrowRight} {...jobTarget(job.name)}>
      {t.open}
    </LinkButton>
  );
  return (
    <Card className={css.inspector} title={job.name} description={job.comment} actions={open}>
      <Facts
        items={[
          [words.state, <JobState job={job} />],
          [t.lastRun, <Time at={job.last_ended_at} />],
          [t.nextRun, job.next_run_at && <Time at={job.next_run_at} />],
          [t.group, job.job_group],
          [words.owner, job.owner],
        ]}
      />
    </Card>
  );
}

function Drawing({
  jobs,
  dependencies,
  around,
}: {
  jobs: Job[];
  dependencies: Dependency[];
  around?: string;
}) {
  const [[chosen, choose], navigate, recent] = [useSearchParam("job"), useNavigate(), useRecentStates()];
  const line = around === undefined ? undefined : lineOf(around, dependencies);
  const shown = jobs.filter((job) => line?.has(job.name) ?? true);
  const names = new Set(shown.map((job) => job.name));
  const selected = shown.find((job) => job.name === chosen);
  const lit = selected && lineOf(selected.name, dependencies);
  const links = dependencies.filter(
    ({ job, kind, depends_on }) =>
      names.has(job) && depends_on !== null && (kind !== "job" || names.has(depends_on)),
  );
  const isLit = ({ job, kind, depends_on }: Dependency) =>
    lit?.has(job) && (kind !== "job" || lit.has(depends_on ?? ""));

  const jobNodes = shown.map((job): GraphNode => {
    const state = job.failed_runs > 0 && job.paused ? "failed" : job.state;
    const content = (
      <GraphCard
        icon={job.schedule ? CalendarClock : Zap}
        tone={stateTone(state)}
        title={job.name}
        subtitle={triggerOf(job, dependencies)}
      >
        <div className={css.nodeFoot}>
          <RunStrip states={recent.get(job.name)} />
          <StateBadge state={state} />
        </div>
      </GraphCard>
    );
    const [highlighted, dimmed] = [job.name === around, lit && !lit.has(job.name)];
    return {
      id: jobId(job.name),
      label: `${job.name}, ${stateLabel(state)}`,
      width: 232,
      height: 84,
      content,
      highlighted,
      dimmed,
    };
  });
  const watched = new Map(
    links.filter(({ kind }) => kind !== "job").map((link) => [sourceId(link), link.depends_on ?? ""]),
  );
  const tableNodes = [...watched].map(([id, name]): GraphNode => {
    const content = <GraphCard icon={Table2} title={splitName(name).join(".")} subtitle={t.watchedTable} />;
    const dimmed = lit && !links.some((link) => sourceId(link) === id && isLit(link));
    return { id, label: name, width: 232, height: 52, content, dimmed };
  });
  const edges = links.map((link): GraphEdge => ({
    source: sourceId(link),
    target: jobId(link.job),
    dashed: link.kind !== "job",
    highlighted: isLit(link),
    dimmed: lit && !isLit(link),
  }));
  const nameOf = (id: string) => id.slice(id.indexOf(":") + 1);
  return (
    <div className={css.canvas}>
      <Graph
        label={t.graph}
        nodes={[...jobNodes, ...tableNodes]}
        edges={edges}
        selected={selected && jobId(selected.name)}
        focus={around === undefined ? undefined : jobId(around)}
        onSelect={(id) => choose(id?.startsWith("job:") ? nameOf(id) : null)}
        onOpen={(id) =>
          void navigate(watched.has(id) ? tableTarget(splitName(nameOf(id))) : jobTarget(nameOf(id)))
        }
      />
      {selected && <Inspector job={selected} />}
    </div>
  );
}

/** All jobs, or only those above and below one. */
export function JobGraph({ jobs, around }: { jobs: Job[]; around?: string }) {
  return (
    <QueryState query={useDependencies()}>
      {(rows) => <Drawing jobs={jobs} dependencies={rows} around={around} />}
    </QueryState>
  );
}
