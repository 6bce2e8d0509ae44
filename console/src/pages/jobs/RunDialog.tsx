import { useMemo } from "react";
import { type Result, rowsOf, useResult } from "../../api";
import { formatNumber, words } from "../../i18n";
import {
  Callout,
  Checkbox,
  DataTable,
  ErrorNote,
  errorMessage,
  Field,
  Grid,
  Input,
  Segmented,
  Skeleton,
  Stack,
  StateBadge,
  StatementDialog,
  useDebounced,
  useForm,
} from "../../ui";
import { type Job, useJobs } from "./data";
import { t } from "./messages";
import { type RunForm, runSql } from "./statements";
import { addDays, dayIn, formatWindow, type Windowed } from "./windows";

interface Planned extends Windowed {
  job: string;
  state: string;
  reason: string | null;
}

/** A line for each job and fate, from the start of its first window to the end of its last. */
function summarize(plan: Planned[]): (Planned & { count: number })[] {
  const lines = new Map<string, Planned & { count: number }>();
  for (const line of plan) {
    const reason = line.state === "planned" ? null : line.reason;
    const key = JSON.stringify([line.job, line.state, reason]);
    const first = lines.get(key) ?? { ...line, reason, count: 0 };
    lines.set(key, { ...first, window_end: line.window_end, count: first.count + 1 });
  }
  return [...lines.values()];
}

function Plan({ lines, warnings }: { lines: ReturnType<typeof summarize>; warnings: string[] }) {
  const jobs = useJobs().data;
  const windows = (line: Planned) => {
    const job = jobs?.find(({ name }) => name === line.job);
    return job && formatWindow(line, job);
  };
  if (lines.length === 0) return <Callout tone="success">{t.nothingStale}</Callout>;
  return (
    <>
      <DataTable
        label={t.plan}
        rows={lines}
        maxHeight={230}
        columns={[
          { header: t.job, cell: (line) => line.job },
          { header: t.windows, grow: true, cell: windows },
          { header: t.runs, align: "right", cell: (line) => formatNumber(line.count) },
          { header: t.plan, cell: (line) => <StateBadge state={line.state} tip={line.reason} /> },
        ]}
      />
      {warnings.map((warning) => (
        <Callout key={warning} tone="warning">
          {errorMessage(warning)}
        </Callout>
      ))}
    </>
  );
}

export interface RunRequest {
  /** Null for the stale windows of all jobs. */
  job: Job | null;
  which?: RunForm["which"];
  /** To run again. */
  window?: Windowed;
  /** To backfill. */
  day?: string;
}

function initialForm({ job, which, window, day }: RunRequest): RunForm {
  const today = dayIn(Date.now(), job?.time_zone ?? "UTC");
  const [from, to] = day ? [day, day] : [addDays(today, -7), addDays(today, -1)];
  const range = hasTimes(job) ? { from: `${from}T00:00`, to: `${addDays(to, 1)}T00:00` } : { from, to };
  const chosen =
    job === null ? "stale" : job.period === null ? "latest" : window ? "window" : day ? "range" : "latest";
  return { which: which ?? chosen, ...range, upstream: false, downstream: which === "stale", force: false };
}

const hasTimes = (job: Job | null) => job?.period === "hour" || job?.period === "span";

/** Runs a job now, runs a window again, or backfills a range. It first shows what would run. */
export function RunDialog({ onClose, ...request }: RunRequest & { onClose: () => void }) {
  const { job, window } = request;
  const form = useForm(
    `run.${JSON.stringify([job?.name, request.which, window?.window_start, request.day])}`,
    initialForm(request),
  );
  const { which } = form.values;
  const sql = runSql(job?.name ?? null, form.values, window);
  const asked = useDebounced(sql?.plan ?? null, 250);
  const plan = useResult(asked, [], { staleTime: 0 });
  const lines = useMemo(() => plan.data && summarize(rowsOf<Planned>(plan.data)), [plan.data]);
  const isCurrent = asked === sql?.plan && !plan.error;
  const count =
    isCurrent && lines
      ? lines.reduce((sum, line) => sum + (line.state === "planned" ? line.count : 0), 0)
      : 0;
  const choices = [
    window && { value: "window" as const, label: t.thisWindow },
    { value: "latest" as const, label: t.latestWindow },
    { value: "range" as const, label: t.range },
    { value: "stale" as const, label: t.stale },
  ].filter((choice) => choice !== undefined);
  const done = (result: Result) => {
    const reached = (state: string) => rowsOf<Planned>(result).filter((line) => line.state === state).length;
    return which === "stale" ? t.ranCount(reached("succeeded")) : t.queuedCount(reached("queued"));
  };
  const type = hasTimes(job) ? "datetime-local" : "date";
  return (
    <StatementDialog
      size="large"
      title={job ? t.runTitle(job.name) : t.runStale}
      description={which === "stale" ? t.staleWaits : t.serverRuns}
      submitLabel={count ? t.startRuns(count) : words.run}
      sql={sql?.run ?? null}
      disabled={count === 0}
      done={done}
      form={form}
      onClose={onClose}
    >
      {job?.period && (
        <div>
          <Segmented label={t.windows} {...form.bind("which")} options={choices} />
        </div>
      )}
      {job && which === "range" && (
        <Grid columns={2} gap={3}>
          <Field label={hasTimes(job) ? t.from : t.firstDay} hint={t.inZone(job.time_zone)}>
            <Input type={type} {...form.bind("from")} />
          </Field>
          <Field label={hasTimes(job) ? t.until : t.lastDay} hint={t.rangeHint}>
            <Input type={type} {...form.bind("to")} />
          </Field>
        </Grid>
      )}
      <Stack gap={2}>
        {job && (
          <>
            <Checkbox label={t.withDownstream} hint={t.withDownstreamHint} {...form.check("downstream")} />
            <Checkbox label={t.withUpstream} hint={t.withUpstreamHint} {...form.check("upstream")} />
          </>
        )}
        <Checkbox label={t.force} hint={t.forceHint} {...form.check("force")} />
      </Stack>
      {sql &&
        (plan.error ? (
          <ErrorNote error={plan.error} />
        ) : lines ? (
          <Plan lines={lines} warnings={plan.data?.summary.warnings ?? []} />
        ) : (
          <Skeleton height={74} />
        ))}
    </StatementDialog>
  );
}
