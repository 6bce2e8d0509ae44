import { Link } from "@tanstack/react-router";
import { useMemo } from "react";
import { useLiveRows } from "../../api";
import { Badge, Inline, Muted, StateBadge, stateLabel, stateTone } from "../../ui";
import { type Dependency, isUnderWay, type Job, jobTarget } from "./data";
import css from "./jobs.module.css";
import { t } from "./messages";
import { describeCron } from "./windows";

export function JobLink({ name }: { name: string }) {
  return (
    <Link {...jobTarget(name)} style={{ fontWeight: 500 }}>
      {name}
    </Link>
  );
}

/** A pause would hide that runs have failed, so those show beside it. */
export function JobState({ job }: { job: Job }) {
  return (
    <Inline gap={1}>
      <StateBadge state={job.state} />
      {job.failed_runs > 0 && job.state !== "failed" && (
        <Badge tone="danger">{t.failedCount(job.failed_runs)}</Badge>
      )}
      {job.is_late && <StateBadge state="late" />}
    </Inline>
  );
}

/** What starts a job, in a few words. */
export function triggerOf(job: Job, dependencies: readonly Dependency[]): string {
  if (job.schedule) return describeCron(job.schedule);
  const own = dependencies.filter((dependency) => dependency.job === job.name);
  return own.some(({ kind }) => kind !== "job") ? t.onChange : own.length ? t.afterOthers : t.byHand;
}

export function Schedule({ cron, zone }: { cron: string; zone: string | null }) {
  return (
    <span data-tip={cron}>
      {describeCron(cron)} <Muted small>{zone}</Muted>
    </span>
  );
}

const STRIP = 14;
const RECENT = `SELECT job, state FROM (
  SELECT job, state, row_number() OVER (PARTITION BY job ORDER BY run_id DESC) AS age
  FROM system.job_runs WHERE requested_at > now() - INTERVAL 35 DAYS)
WHERE age <= ${STRIP} ORDER BY age DESC`;

/** By job, the states of its last runs, oldest first. */
export function useRecentStates(): Map<string, string[]> {
  const { data } = useLiveRows<{ job: string; state: string }>(RECENT, [], isUnderWay);
  return useMemo(() => {
    const states = new Map<string, string[]>();
    for (const { job, state } of data ?? []) states.set(job, [...(states.get(job) ?? []), state]);
    return states;
  }, [data]);
}

export function RunStrip({ states = [] }: { states?: string[] }) {
  const counts = [...new Set(states)].map(
    (state) => `${stateLabel(state)} ${states.filter((other) => other === state).length}`,
  );
  const said = counts.join(" · ") || t.noRecentRuns;
  return (
    <span className={css.strip} role="img" aria-label={said} data-tip={said}>
      {Array.from({ length: STRIP }, (_, place) => {
        const state = states[place - STRIP + states.length];
        return <span key={place} data-tone={state && stateTone(state)} />;
      })}
    </span>
  );
}
