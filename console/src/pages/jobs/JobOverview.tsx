import { splitName } from "../../api";
import { formatDuration, words } from "../../i18n";
import { Badge, Card, Facts, SqlBlock, TableLink, Time } from "../../ui";
import { type Job, useDependencies } from "./data";
import css from "./jobs.module.css";
import { t } from "./messages";
import { JobLink, Schedule, triggerOf } from "./parts";
import { Runs } from "./Runs";

function Details({ job }: { job: Job }) {
  const dependencies = useDependencies().data ?? [];
  const own = dependencies.filter((dependency) => dependency.job === job.name);
  const jobs = (names: (string | null)[]) =>
    names.length > 0 &&
    names.map((name, place) => (
      <div key={place}>{name === null ? t.hiddenJob : <JobLink name={name} />}</div>
    ));
  const tables = own
    .filter(({ kind }) => kind !== "job")
    .map(({ kind, depends_on }, place) => (
      <div key={place}>
        {kind === "dropped table" ? (
          <Badge tone="danger">{t.droppedTable}</Badge>
        ) : depends_on ? (
          <TableLink name={splitName(depends_on)} />
        ) : (
          t.hiddenTable
        )}
      </div>
    ));
  return (
    <Card title={t.details}>
      <Facts
        items={[
          [
            t.schedule,
            job.schedule ? (
              <Schedule cron={job.schedule} zone={job.time_zone} />
            ) : (
              triggerOf(job, dependencies)
            ),
          ],
          [t.nextRun, job.next_run_at && <Time at={job.next_run_at} />],
          [t.after, jobs(own.filter(({ kind }) => kind === "job").map(({ depends_on }) => depends_on))],
          [t.watches, tables.length > 0 && tables],
          [
            t.before,
            jobs(
              dependencies
                .filter(({ kind, depends_on }) => kind === "job" && depends_on === job.name)
                .map((other) => other.job),
            ),
          ],
          [t.group, job.job_group],
          [words.owner, job.owner],
          [t.language, t.languages[job.language] ?? job.language],
          [t.retries, job.retries],
          [t.timeout, formatDuration(job.timeout_ms)],
          [t.atOnce, job.concurrency],
          [t.priority, job.priority !== 0 && job.priority],
          [t.lateAfter, job.late_after_ms !== null && formatDuration(job.late_after_ms)],
          [t.missedWindows, job.period && (job.catch_up ? t.runsAll : t.runsLatest)],
        ]}
      />
    </Card>
  );
}

export function JobOverview({ job }: { job: Job }) {
  return (
    <div className={css.columns}>
      <Runs job={job.name} />
      <Details job={job} />
    </div>
  );
}

export function JobDefinition({ job }: { job: Job }) {
  return (
    <Card title={t.definition} description={t.definitionHint}>
      <SqlBlock sql={job.definition ?? ""} editable={false} maxHeight="none" />
    </Card>
  );
}
