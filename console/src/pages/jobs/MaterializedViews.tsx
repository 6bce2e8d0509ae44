import { CalendarClock, Layers, RotateCw } from "lucide-react";
import { useState } from "react";
import { qualify, quoteText, useMay, useRows } from "../../api";
import { formatDuration, formatNumber, words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Drawer,
  editorTarget,
  Empty,
  Facts,
  Field,
  Grid,
  Input,
  LinkButton,
  Muted,
  QueryState,
  Segmented,
  Spacer,
  SqlBlock,
  StateBadge,
  stateLabel,
  StatementDialog,
  TableLink,
  Time,
  useForm,
  useSearchParam,
  useStatement,
} from "../../ui";
import { t } from "./messages";
import { Schedule } from "./parts";

interface View {
  namespace: string;
  name: string;
  state: string;
  refresh_mode: string;
  reason: string | null;
  lag_seconds: number | null;
  target_lag_seconds: number | null;
  schedule: string | null;
  time_zone: string | null;
  last_refresh: number | null;
  error: string | null;
  holds_expired_rows: boolean;
  sources: string;
  owner: string;
  comment: string | null;
  definition: string;
}

interface Refresh {
  started_at: number;
  ended_at: number | null;
  state: string;
  refresh_mode: string | null;
  reason: string | null;
  written_rows: number | null;
  error: string | null;
}

const EXAMPLE = `CREATE MATERIALIZED VIEW city_totals TARGET LAG '5 minutes'
AS SELECT city, sum(amount) AS amount FROM orders GROUP BY city`;

const sqlName = (view: View) => qualify(view.namespace, view.name);

function When({ view: { schedule, time_zone, target_lag_seconds } }: { view: View }) {
  if (schedule) return <Schedule cron={schedule} zone={time_zone} />;
  return target_lag_seconds ? (
    t.withinLag(formatDuration(target_lag_seconds * 1000))
  ) : (
    <Muted>{t.byHand}</Muted>
  );
}

function WhenDialog({ view, onClose }: { view: View; onClose: () => void }) {
  const before = view.schedule ? "schedule" : view.target_lag_seconds ? "lag" : "never";
  const form = useForm(`refresh.${sqlName(view)}`, {
    when: before as string,
    lag: view.target_lag_seconds ? `${view.target_lag_seconds} seconds` : "5 minutes",
    cron: view.schedule ?? "0 2 * * *",
    zone: view.time_zone ?? Intl.DateTimeFormat().resolvedOptions().timeZone,
  });
  const { when, lag, cron, zone } = form.values;
  const change = {
    lag: `SET TARGET LAG ${quoteText(lag)}`,
    schedule: `SET SCHEDULE ${quoteText(cron)} TIME ZONE ${quoteText(zone)}`,
    never: before !== "never" && `UNSET ${before === "lag" ? "TARGET LAG" : "SCHEDULE"}`,
  }[when];
  const options = [
    { value: "lag", label: t.targetLag },
    { value: "schedule", label: t.onSchedule },
    { value: "never", label: t.byHand },
  ];
  return (
    <StatementDialog
      title={t.whenToRefresh}
      submitLabel={words.save}
      sql={change ? `ALTER MATERIALIZED VIEW ${sqlName(view)} ${change}` : null}
      done={words.saved}
      form={form}
      onClose={onClose}
    >
      <div>
        <Segmented label={t.whenToRefresh} {...form.bind("when")} options={options} />
      </div>
      {when === "lag" && (
        <Field label={t.targetLag} hint={t.targetLagHint}>
          <Input {...form.bind("lag")} suggestions={["10 seconds", "1 minute", "5 minutes", "1 hour"]} />
        </Field>
      )}
      {when === "schedule" && (
        <Grid columns={2} gap={3}>
          <Field label={t.cron} hint={<Schedule cron={cron} zone={null} />}>
            <Input mono {...form.bind("cron")} />
          </Field>
          <Field label={t.timeZone}>
            <Input {...form.bind("zone")} suggestions={Intl.supportedValuesOf("timeZone")} />
          </Field>
        </Grid>
      )}
    </StatementDialog>
  );
}

function ViewDrawer({ view, onClose }: { view: View; onClose: () => void }) {
  const refreshes = useRows<Refresh>(
    "SELECT * FROM system.materialized_view_refreshes WHERE namespace = $1 AND name = $2 ORDER BY number DESC",
    [view.namespace, view.name],
  );
  const [may, { run, running }] = [useMay({ type: "table", name: sqlName(view) }), useStatement()];
  const [scheduling, setScheduling] = useState(false);
  const refresh = { sql: `REFRESH MATERIALIZED VIEW ${sqlName(view)}`, done: t.refreshed(view.name) };
  const message = view.holds_expired_rows ? t.recomputeLoses : t.recomputeHint;
  const recompute = {
    ...refresh,
    sql: `${refresh.sql} FULL`,
    ask: {
      title: t.recomputeTitle(view.name),
      message,
      action: t.recompute,
      danger: view.holds_expired_rows,
    },
  };
  const footer = may("ALTER") && (
    <>
      <Button icon={CalendarClock} onClick={() => setScheduling(true)}>
        {t.whenToRefresh}
      </Button>
      <Spacer />
      <Button busy={running === recompute.sql} onClick={() => run(recompute)}>
        {t.recompute}
      </Button>
      <Button variant="primary" icon={RotateCw} busy={running === refresh.sql} onClick={() => run(refresh)}>
        {t.refreshNow}
      </Button>
    </>
  );
  return (
    <Drawer
      size="large"
      title={`${view.namespace}.${view.name}`}
      description={view.comment}
      footer={footer}
      onClose={onClose}
    >
      <Facts
        items={[
          [words.state, <StateBadge state={view.state} />],
          [t.behind, Boolean(view.lag_seconds) && formatDuration((view.lag_seconds ?? 0) * 1000)],
          [t.refreshes, <When view={view} />],
          [t.method, [t.modes[view.refresh_mode], view.reason].filter(Boolean).join(": ")],
          [t.reads, view.sources || null],
          [words.table, <TableLink namespace={view.namespace} name={view.name} />],
          [words.owner, view.owner],
        ]}
      />
      {view.error && <Callout tone="danger">{view.error}</Callout>}
      <SqlBlock sql={view.definition} />
      <Card flush title={t.pastRefreshes}>
        <QueryState query={refreshes} compact>
          {(rows) => (
            <DataTable
              label={t.pastRefreshes}
              rows={rows}
              columns={[
                { header: words.state, cell: (row) => <StateBadge state={row.state} /> },
                { header: t.started, cell: (row) => <Time at={row.started_at} /> },
                { header: t.method, cell: (row) => row.refresh_mode && t.modes[row.refresh_mode] },
                { header: t.details, grow: true, cell: (row) => row.error ?? row.reason },
                {
                  header: t.took,
                  align: "right",
                  cell: (row) => formatDuration(row.ended_at && row.ended_at - row.started_at),
                },
                { header: t.rows, align: "right", cell: (row) => formatNumber(row.written_rows) },
              ]}
            />
          )}
        </QueryState>
      </Card>
      {scheduling && <WhenDialog view={view} onClose={() => setScheduling(false)} />}
    </Drawer>
  );
}

export function MaterializedViews() {
  const views = useRows<View>("SELECT * FROM system.materialized_views", [], { refetchInterval: 20_000 });
  const [name, setName] = useSearchParam("name", "", { push: true });
  const chosen = views.data?.find((view) => sqlName(view) === name);
  const empty = (
    <Empty
      icon={Layers}
      title={t.noViews}
      action={<LinkButton {...editorTarget(EXAMPLE)}>{t.writeOne}</LinkButton>}
    >
      {t.noViewsHint}
    </Empty>
  );
  return (
    <>
      <QueryState query={views} empty={empty}>
        {(rows) => (
          <DataTable
            filter
            label={t.views}
            rows={rows}
            rowKey={sqlName}
            onRowClick={(view) => setName(sqlName(view))}
            selected={(view) => view === chosen}
            columns={[
              {
                header: words.name,
                grow: true,
                value: sqlName,
                cell: (view) => <strong>{`${view.namespace}.${view.name}`}</strong>,
              },
              {
                header: words.state,
                value: (view) => stateLabel(view.state),
                cell: (view) => <StateBadge state={view.state} tip={view.error} />,
              },
              {
                header: t.behind,
                align: "right",
                value: (view) => view.lag_seconds,
                cell: (view) => (view.lag_seconds ? formatDuration(view.lag_seconds * 1000) : null),
              },
              { header: t.refreshes, cell: (view) => <When view={view} /> },
              { header: t.method, value: (view) => t.modes[view.refresh_mode] },
              {
                header: t.lastRefresh,
                value: (view) => view.last_refresh,
                cell: (view) => <Time at={view.last_refresh} />,
              },
              { header: words.owner, value: (view) => view.owner },
            ]}
          />
        )}
      </QueryState>
      {chosen && <ViewDrawer view={chosen} onClose={() => setName(null)} />}
    </>
  );
}
