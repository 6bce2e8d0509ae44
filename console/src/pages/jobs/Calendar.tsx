import { useNavigate } from "@tanstack/react-router";
import { ChevronLeft, ChevronRight, Play } from "lucide-react";
import type { KeyboardEvent, ReactNode } from "react";
import { useLiveRows } from "../../api";
import { formatDate, formatNumber } from "../../i18n";
import {
  Badge,
  Button,
  Card,
  cx,
  Empty,
  IconButton,
  QueryState,
  Skeleton,
  stateLabel,
  stateTone,
  useSearchParam,
} from "../../ui";
import { isUnderWay, type Job, type Run, RUN_STATES } from "./data";
import css from "./jobs.module.css";
import { t } from "./messages";
import { MOST_RUNS, RunTable } from "./Runs";
import { addMonths, dayIn, daysAround, formatMonth, formatWeekday, isDay } from "./windows";

/** Each window's last run, with the day on which the window starts. A run of a job without windows has its own day. */
const PLACED = `WITH placed AS (
  SELECT r.*, j.period, j.time_zone,
    CAST(convert_timezone(j.time_zone, CAST(if(j.period IS NULL, r.requested_at, r.window_start) AS TIMESTAMP_NTZ)) AS DATE) AS day,
    row_number() OVER (PARTITION BY r.job, if(j.period IS NULL, r.run_id, 0), r.window_start ORDER BY r.run_id DESC) AS age
  FROM system.job_runs r JOIN system.jobs j ON j.name = r.job WHERE coalesce(r.job = $1, true))`;

interface Count {
  day: string;
  state: string;
  runs: number;
}

const STEPS = new Map([
  ["ArrowLeft", -1],
  ["ArrowRight", 1],
  ["ArrowUp", -7],
  ["ArrowDown", 7],
]);

function moveFocus(event: KeyboardEvent<HTMLElement>): void {
  const step = STEPS.get(event.key);
  if (!step) return;
  event.preventDefault();
  const days = [...event.currentTarget.querySelectorAll("button")];
  days[days.indexOf(event.target as HTMLButtonElement) + step]?.focus();
}

interface MonthProps {
  month: string;
  today: string;
  chosen: string;
  counts: Count[];
  onChoose: (day: string) => void;
}

function Month({ month, today, chosen, counts, onChoose }: MonthProps) {
  const days = daysAround(month);
  const entry = days.includes(chosen) ? chosen : `${month}-01`;
  return (
    <div className={css.month} role="group" aria-label={formatMonth(month)} onKeyDown={moveFocus}>
      {days.slice(0, 7).map((day) => (
        <span key={day} className={css.weekday} aria-hidden>
          {formatWeekday(day)}
        </span>
      ))}
      {days.map((day) => {
        const own = counts
          .filter((count) => count.day === day)
          .sort((a, b) => RUN_STATES.indexOf(a.state) - RUN_STATES.indexOf(b.state));
        return (
          <button
            key={day}
            type="button"
            className={cx(css.day, !day.startsWith(month) && css.outside)}
            tabIndex={day === entry ? 0 : -1}
            aria-pressed={day === chosen}
            aria-current={day === today ? "date" : undefined}
            onClick={() => onChoose(day)}
          >
            <span className="sr-only">{formatDate(day)}</span>
            <span className={css.date} aria-hidden>
              {Number(day.slice(8))}
            </span>
            <span className={css.counts}>
              {own.map(({ state, runs }) => (
                <Badge key={state} tone={stateTone(state)}>
                  {t.inState(formatNumber(runs), stateLabel(state))}
                </Badge>
              ))}
            </span>
          </button>
        );
      })}
    </div>
  );
}

function Day({ job, day, actions }: { job: string | null; day: string; actions: ReactNode }) {
  const runs = useLiveRows<Run>(
    `${PLACED} SELECT * FROM placed WHERE age = 1 AND day = CAST($2 AS DATE) ORDER BY window_start, run_id LIMIT ${MOST_RUNS}`,
    [job, day],
    isUnderWay,
  );
  return (
    <Card flush title={formatDate(day)} actions={actions}>
      <QueryState query={runs} compact>
        {(rows) => (
          <RunTable runs={rows} ofOne={job !== null} empty={<Empty compact title={t.noRunsThatDay} />} />
        )}
      </QueryState>
    </Card>
  );
}

/** The windows of a job, or of all, by day. It opens at the last day that has any. */
export function Calendar({ job, onBackfill }: { job?: Job; onBackfill?: (day: string) => void }) {
  const name = job?.name ?? null;
  const counts = useLiveRows<Count>(
    `${PLACED} SELECT day, state, count(*) AS runs FROM placed WHERE age = 1 AND day IS NOT NULL GROUP BY day, state ORDER BY day`,
    [name],
    isUnderWay,
  );
  const [[askedMonth], [askedDay], navigate] = [
    useSearchParam("month"),
    useSearchParam("day"),
    useNavigate(),
  ];
  const show = (change: { month: string; day?: string }) =>
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, ...change }),
      replace: true,
      resetScroll: false,
    });
  const today = dayIn(Date.now(), job?.time_zone ?? Intl.DateTimeFormat().resolvedOptions().timeZone);
  const latest = counts.data?.at(-1)?.day ?? today;
  const day = isDay(askedDay) ? askedDay : latest;
  const month = isDay(`${askedMonth}-01`) ? askedMonth : day.slice(0, 7);
  const earlier = counts.data?.findLast((count) => count.day < `${month}-01`)?.day;
  const isFar = earlier !== undefined && earlier < `${addMonths(month, -1)}-01`;
  const failed = counts.data?.findLast((count) => count.state === "failed")?.day;
  const actions = (
    <>
      {failed && failed !== day && (
        <Button small variant="ghost" onClick={() => show({ month: failed.slice(0, 7), day: failed })}>
          {t.lastFailure}
        </Button>
      )}
      {isFar && (
        <Button small variant="ghost" onClick={() => show({ month: earlier.slice(0, 7), day: earlier })}>
          {t.goTo(formatMonth(earlier.slice(0, 7)))}
        </Button>
      )}
      <Button small onClick={() => show({ month: today.slice(0, 7), day: today })}>
        {t.today}
      </Button>
      <IconButton
        small
        icon={ChevronLeft}
        label={t.previousMonth}
        onClick={() => show({ month: addMonths(month, -1) })}
      />
      <IconButton
        small
        icon={ChevronRight}
        label={t.nextMonth}
        onClick={() => show({ month: addMonths(month, 1) })}
      />
    </>
  );
  const backfill = onBackfill && day <= today && (
    <Button small icon={Play} onClick={() => onBackfill(day)}>
      {t.runThisDay}
    </Button>
  );
  return (
    <QueryState query={counts} loading={<Skeleton height={440} />}>
      {(rows) => (
        <>
          <Card flush title={formatMonth(month)} description={t.calendarHint} actions={actions}>
            <Month
              month={month}
              today={today}
              chosen={day}
              counts={rows}
              onChoose={(next) => show({ month, day: next })}
            />
          </Card>
          <Day job={name} day={day} actions={backfill} />
        </>
      )}
    </QueryState>
  );
}
