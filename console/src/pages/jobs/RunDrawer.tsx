import { Ban, RotateCw } from "lucide-react";
import { Fragment, useState } from "react";
import { timestampParam, useLiveRows, useLogin, useMay, useOwned, useRows } from "../../api";
import { formatDateTime, formatDuration, formatNumber, formatTime, words } from "../../i18n";
import {
  Button,
  Callout,
  CopyButton,
  Drawer,
  Empty,
  Facts,
  Inline,
  Muted,
  QueryState,
  Spacer,
  StateBadge,
  useSearchParam,
  useStatement,
} from "../../ui";
import { durationOf, hasEnded, isUnderWay, jobObject, type Run, RUNS, useJobs } from "./data";
import css from "./jobs.module.css";
import { t } from "./messages";
import { JobLink } from "./parts";
import { RunDialog } from "./RunDialog";
import { formatWindow } from "./windows";

interface LogLine {
  logged_at: number;
  attempt: number;
  line: number;
  level: string;
  message: string;
}

function Log({ run }: { run: Run }) {
  // The state is in the key, so that the last lines are read once the run has ended.
  const lines = useRows<LogLine>(
    "SELECT *, $3 AS run_state FROM system.job_logs WHERE run_id = $1 AND logged_at >= $2 ORDER BY attempt, line",
    [run.run_id, timestampParam(Math.min(run.requested_at, run.due_at)), run.state],
    { keepPrevious: true, refetchInterval: isUnderWay(run) && 2000 },
  );
  const text = lines.data
    ?.map((line) => `${new Date(line.logged_at).toISOString()} ${line.level} ${line.message}`)
    .join("\n");
  return (
    <>
      <Inline>
        <h3>{t.log}</h3>
        <Spacer />
        {text && <CopyButton text={text} />}
      </Inline>
      <QueryState query={lines} compact empty={<Muted>{t.noLog}</Muted>}>
        {(rows) => (
          <div className={css.log} role="log" aria-label={t.log} tabIndex={0}>
            {rows.map(({ logged_at, attempt, line, level, message }, place) => (
              <Fragment key={`${attempt} ${line}`}>
                {run.attempts > 1 && attempt !== rows[place - 1]?.attempt && (
                  <div className={css.attempt}>{t.attempt(attempt)}</div>
                )}
                <div className={css.line} data-level={level}>
                  <time>{formatTime(logged_at)}</time>
                  <span>{message}</span>
                </div>
              </Fragment>
            ))}
          </div>
        )}
      </QueryState>
    </>
  );
}

function RunDetails({ run }: { run: Run }) {
  const isOwned = useOwned()(jobObject(run.job));
  const state = (
    <Inline gap={1}>
      <StateBadge state={run.state} />
      {run.is_late && <StateBadge state="late" />}
    </Inline>
  );
  const took = durationOf(run);
  return (
    <>
      <Facts
        items={[
          [words.state, state],
          [t.job, <JobLink name={run.job} />],
          [t.window, run.period && `${formatWindow(run, run)} (${run.time_zone})`],
          [t.cause, run.requested_by ? t.askedBy(run.requested_by) : t.causes[run.cause]],
          [t.started, run.started_at && formatDateTime(run.started_at)],
          [t.took, took !== null && formatDuration(took)],
          [t.attempts, run.attempts > 1 && run.attempts],
          [t.nextAttempt, run.retry_at && formatDateTime(run.retry_at)],
          [t.rows, run.rows !== null && formatNumber(run.rows)],
          [t.commit, run.commit_number],
          [t.server, run.server],
        ]}
      />
      {run.reason && <Callout tone={run.state === "held" ? "warning" : "neutral"}>{run.reason}</Callout>}
      {run.error && (
        <Callout tone="danger">
          <pre style={{ whiteSpace: "pre-wrap" }}>{run.error}</pre>
        </Callout>
      )}
      {isOwned ? <Log run={run} /> : <Callout tone="neutral">{t.ownersOnly}</Callout>}
    </>
  );
}

function OpenRun({ id, onClose }: { id: number; onClose: () => void }) {
  const runs = useLiveRows<Run>(`${RUNS} WHERE run_id = $1`, [id], (run) => !hasEnded(run));
  const run = runs.data?.[0];
  const job = useJobs().data?.find(({ name }) => name === run?.job);
  const [{ user }, may, statement] = [useLogin(), useMay(run ? jobObject(run.job) : null), useStatement()];
  const [rerunning, setRerunning] = useState(false);
  const cancel = () =>
    statement.run({
      sql: `CANCEL RUN ${id}`,
      done: t.cancelled,
      ask: { title: t.cancelTitle(id), message: t.cancelHint, action: t.cancelRun },
    });
  const mayCancel =
    run && (run.cause === "request" && run.requested_by === user ? may("EXECUTE") : may("ALTER"));
  const footer =
    run &&
    (hasEnded(run)
      ? may("EXECUTE") && (
          <Button icon={RotateCw} variant="primary" onClick={() => setRerunning(true)}>
            {t.rerun}
          </Button>
        )
      : mayCancel && (
          <Button icon={Ban} onClick={cancel}>
            {t.cancelRun}
          </Button>
        ));
  return (
    <Drawer size="large" title={t.run(id)} footer={footer} onClose={onClose}>
      <QueryState query={runs} empty={<Empty title={t.noSuchRun}>{t.noSuchRunHint}</Empty>}>
        {() => run && <RunDetails run={run} />}
      </QueryState>
      {rerunning && job && <RunDialog job={job} window={run} onClose={() => setRerunning(false)} />}
    </Drawer>
  );
}

export function useChosenRun() {
  return useSearchParam("run", "", { push: true });
}

/** The run that the address names. */
export function RunDrawer() {
  const [id, setId] = useChosenRun();
  return /^\d{1,15}$/.test(id) && <OpenRun key={id} id={Number(id)} onClose={() => setId(null)} />;
}
