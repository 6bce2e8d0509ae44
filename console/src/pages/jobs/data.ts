import { useEffect, useRef } from "react";
import { quoteName, refresh, type Securable, useLiveRows, useRows } from "../../api";
import type { Target } from "../../ui";
import type { Period } from "./windows";

export interface Job {
  name: string;
  job_group: string | null;
  state: string;
  /** Also by its group. */
  paused: boolean;
  language: string;
  schedule: string | null;
  time_zone: string;
  period: Period;
  next_run_at: number | null;
  last_state: string | null;
  last_ended_at: number | null;
  running_runs: number;
  queued_runs: number;
  waiting_runs: number;
  held_runs: number;
  failed_runs: number;
  is_late: boolean;
  late_since: number | null;
  late_after_ms: number | null;
  priority: number;
  concurrency: number;
  retries: number;
  timeout_ms: number;
  catch_up: boolean;
  /** As SQL spells it. */
  namespace: string;
  owner: string;
  comment: string | null;
  definition: string | null;
}

export const jobObject = (name: string): Securable => ({ type: "job", name: quoteName(name) });

export const jobTarget = (job: string, search?: Target["search"]): Target => ({
  to: "/jobs/$job",
  params: { job },
  search,
});

const isBusy = (job: Job) => job.running_runs + job.queued_runs > 0;

export function useJobs() {
  return useLiveRows<Job>("SELECT * FROM system.jobs", [], isBusy);
}

/** Reads the runs again when one has ended. A page calls it once. */
export function useRunsFollowJobs(jobs: Job[] | undefined): void {
  const ended = jobs && Math.max(0, ...jobs.map((job) => job.last_ended_at ?? 0));
  const isQuiet = !jobs?.some(isBusy);
  const seen = useRef<number>(undefined);
  useEffect(() => {
    if (!isQuiet || ended === undefined) return;
    if (seen.current !== undefined && seen.current !== ended)
      void refresh(["system.job_runs", "system.stale_runs"]);
    seen.current = ended;
  }, [ended, isQuiet]);
}

export interface JobGroup {
  name: string;
  paused: boolean;
  concurrency: number | null;
  jobs: number;
  running_runs: number;
  owner: string;
  comment: string | null;
}

export function useGroups() {
  return useRows<JobGroup>("SELECT * FROM system.job_groups");
}

export interface Dependency {
  job: string;
  kind: "job" | "table" | "dropped table";
  /** Null if the user may not see it. */
  depends_on: string | null;
}

export function useDependencies() {
  return useRows<Dependency>("SELECT * FROM system.job_dependencies");
}

export interface Run {
  run_id: number;
  job: string;
  state: string;
  cause: string;
  attempts: number;
  window_start: number | null;
  window_end: number | null;
  requested_at: number;
  due_at: number;
  started_at: number | null;
  ended_at: number | null;
  retry_at: number | null;
  is_late: boolean;
  rows: number | null;
  commit_number: number | null;
  requested_by: string | null;
  server: string | null;
  reason: string | null;
  error: string | null;
  period: Period;
  time_zone: string;
}

export const RUN_STATES = [
  "running",
  "queued",
  "waiting",
  "held",
  "failed",
  "cancelled",
  "skipped",
  "succeeded",
];

export const isUnderWay = ({ state }: { state: string }) => state === "running" || state === "queued";
export const hasEnded = ({ state }: { state: string }) =>
  !["running", "queued", "waiting", "held"].includes(state);

/** Rows of `Run`. */
export const RUNS =
  "SELECT r.*, j.period, j.time_zone FROM system.job_runs r JOIN system.jobs j ON j.name = r.job";

export function durationOf({ started_at, ended_at, state }: Run): number | null {
  if (started_at === null) return null;
  return state === "running" ? Math.max(0, Date.now() - started_at) : ended_at && ended_at - started_at;
}

export interface StaleWindow {
  job: string;
  window_start: number | null;
  window_end: number | null;
  table_name: string | null;
  cause: string;
  upstream_job: string | null;
  obstacle: string | null;
  ran_at: number | null;
}

/** It compares files, so it is read seldom. */
export function useStaleWindows() {
  return useRows<StaleWindow>("SELECT * FROM system.stale_runs ORDER BY window_start DESC", [], {
    staleTime: 60_000,
  });
}
