import type { UseQueryResult } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { CalendarClock, CircleCheck, KeyRound, type LucideIcon, ShieldCheck, Waves } from "lucide-react";
import type { ReactNode } from "react";
import { splitName, useRows } from "../../api";
import { formatNumber } from "../../i18n";
import {
  Badge,
  Card,
  Empty,
  Grid,
  LinkButton,
  Muted,
  QueryState,
  Skeleton,
  StateBadge,
  type Target,
  Time,
  type Tone,
} from "../../ui";
import { lagOf, type Pipe, PipeState, pipeTarget } from "../load/pipes/pipe";
import { checksTarget, isFailing, useChecks } from "../quality/data";
import css from "./Home.module.css";
import { LIVE } from "./inventory";
import { t } from "./messages";

const SHOWN = 4;

interface Line {
  name: string;
  detail?: ReactNode;
  state?: ReactNode;
  at: number | null;
  target: Target;
}

interface WatchProps<Row> {
  texts: {
    title: string;
    /** Said when no row is troubled. Without it, the others are listed too. */
    fine?: string;
    /** Said when there are no rows at all. */
    none?: string;
    noneHint?: string;
  };
  icon: LucideIcon;
  to: string;
  tone: Tone;
  query: UseQueryResult<Row[]>;
  /** Whether a row needs somebody. Only those are counted. */
  troubled: (row: Row) => boolean;
  line: (row: Row) => Line;
}

function Watch<Row>({ texts, icon: Icon, to, tone, query, troubled, line }: WatchProps<Row>) {
  const { title, fine, none, noneHint } = texts;
  const count = query.data?.filter(troubled).length;
  const list = (rows: Row[]) => {
    const listed = [...rows.filter(troubled), ...(fine ? [] : rows.filter((row) => !troubled(row)))];
    if (!rows.length && none)
      return (
        <Empty compact icon={Icon} title={none}>
          {noneHint}
        </Empty>
      );
    if (!listed.length) return <Empty compact icon={CircleCheck} tone="success" title={fine} />;
    return (
      <ul className={css.lines}>
        {listed
          .slice(0, SHOWN)
          .map(line)
          .map(({ name, detail, state, at, target }, place) => (
            <li key={place}>
              <Link {...target}>
                <span className={css.subject} data-tip-cut>
                  <strong>{name}</strong> <Muted>{detail}</Muted>
                </span>
                {state}
                <span className={css.when}>
                  <Time at={at} />
                </span>
              </Link>
            </li>
          ))}
      </ul>
    );
  };
  return (
    <Card
      flush
      title={
        <>
          <Icon className={css.icon} />
          {title}
          {count ? <Badge tone={tone}>{formatNumber(count)}</Badge> : null}
        </>
      }
      actions={
        <LinkButton small variant="ghost" to={to}>
          {t.viewAll}
        </LinkButton>
      }
    >
      <QueryState compact query={query} loading={<Skeleton lines={3} />}>
        {list}
      </QueryState>
    </Card>
  );
}

function FailingChecks() {
  return (
    <Watch
      texts={t.checks}
      icon={ShieldCheck}
      to="/quality/checks"
      tone="danger"
      query={useChecks()}
      troubled={isFailing}
      line={({ table_name: table, check_name: check, outcome, rows_failed, checked_at }) => ({
        name: check,
        detail: rows_failed ? `${table} · ${t.checks.rows(rows_failed)}` : table,
        state: outcome && <StateBadge state={outcome} />,
        at: checked_at,
        target: checksTarget({ table, check }),
      })}
    />
  );
}

interface Job {
  name: string;
  job_group: string | null;
  failed_runs: number;
  is_late: boolean;
  last_ended_at: number | null;
}

const JOBS =
  "SELECT name, job_group, failed_runs, is_late, last_ended_at FROM system.jobs ORDER BY last_ended_at DESC";

function FailedJobs() {
  return (
    <Watch
      texts={t.jobs}
      icon={CalendarClock}
      to="/jobs"
      tone="danger"
      query={useRows<Job>(JOBS, [], LIVE)}
      troubled={(job) => job.failed_runs > 0 || job.is_late}
      line={(job) => ({
        name: job.name,
        detail: job.job_group,
        state:
          job.failed_runs > 0 ? (
            <Badge dot tone="danger">
              {t.jobs.failed(job.failed_runs)}
            </Badge>
          ) : (
            <StateBadge state="late" />
          ),
        at: job.last_ended_at,
        target: { to: "/jobs/$job", params: { job: job.name } },
      })}
    />
  );
}

const PIPES = `SELECT *, state = 'retrying' OR (state = 'paused' AND paused_by <> 'user') AS stuck
FROM system.pipes ORDER BY stuck DESC, lag DESC NULLS LAST, name`;

function PipeLag() {
  return (
    <Watch
      texts={t.pipes}
      icon={Waves}
      to="/pipes"
      tone="warning"
      query={useRows<Pipe & { stuck: boolean }>(PIPES, [], LIVE)}
      troubled={({ stuck, lag }) => stuck || Boolean(lag)}
      line={(pipe) => ({
        name: pipe.name,
        detail: pipe.lag === 0 ? t.pipes.caughtUp : pipe.lag && t.pipes.behind(lagOf(pipe) ?? ""),
        state: <PipeState pipe={pipe} />,
        at: pipe.last_commit,
        target: pipeTarget(pipe.name),
      })}
    />
  );
}

interface AccessRequest {
  requester: string;
  privileges: string;
  object_name: string;
  requested_at: number;
}

const REQUESTS = `SELECT requester, privileges, object_name, requested_at FROM system.access_requests
WHERE state = 'pending' ORDER BY requested_at`;

function WaitingRequests() {
  return (
    <Watch
      texts={t.requests}
      icon={KeyRound}
      to="/access/requests"
      tone="accent"
      query={useRows<AccessRequest>(REQUESTS, [], LIVE)}
      troubled={() => true}
      line={({ requester, privileges, object_name, requested_at }) => ({
        name: requester,
        detail: t.requests.asks(privileges, splitName(object_name).join(".")),
        at: requested_at,
        target: { to: "/access/requests" },
      })}
    />
  );
}

/** What may need somebody now. */
export function Attention() {
  return (
    <Grid columns={2} min={400}>
      <FailingChecks />
      <FailedJobs />
      <PipeLag />
      <WaitingRequests />
    </Grid>
  );
}
