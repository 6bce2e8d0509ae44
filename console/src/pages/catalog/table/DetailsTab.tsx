import { useRow } from "../../../api";
import { formatDuration, formatNumber, words } from "../../../i18n";
import { Card, DataTable, Facts, Grid, QueryState, SqlBlock, StateBadge, Time } from "../../../ui";
import { isDatabase } from "../data";
import { t as common } from "../messages";
import { t } from "./messages";
import type { Table } from "./table";

const REFRESHING = `SELECT state, error, lag_seconds, target_lag_seconds, schedule, refresh_mode, reason, last_refresh
  FROM system.materialized_views WHERE namespace = $1 AND name = $2`;

interface Refreshing {
  state: string;
  error: string | null;
  lag_seconds: number | null;
  target_lag_seconds: number | null;
  schedule: string | null;
  refresh_mode: string;
  reason: string | null;
  last_refresh: number | null;
}

/** What `DESCRIBE` says that is shown in another place. */
const SHOWN = /^(Name|Location|Primary key|Sort order|Snapshot|comment|format-version|total-.*)$/;

export function DetailsTab({ table }: { table: Table }) {
  const { facts, inventory, type } = table;
  const isMaterialized = type === "materialized view";
  const isDefined = !table.catalog || !isDatabase(table.catalog);
  const definition = useRow<Record<string, string>>(
    !isDefined ? null : `SHOW CREATE ${isMaterialized ? "MATERIALIZED VIEW" : "TABLE"} ${table.sql}`,
  );
  const view = useRow<Refreshing>(isMaterialized ? REFRESHING : null, table.names).data;
  const code = (text?: string) => text && <code>{text}</code>;
  const partitioning = table.columns.flatMap(({ partitioning }) => partitioning ?? []).join(", ");
  const version = type !== "external table" && facts.get("format-version");
  const properties = [...facts].filter(([name]) => !SHOWN.test(name));
  return (
    <>
      <Grid min={340} columns={2}>
        <Card title={t.about}>
          <Facts
            items={[
              [words.name, code(table.sql)],
              [words.type, common.types[type]],
              [words.owner, table.owner],
              [t.format, version && t.icebergVersion(version)],
              [t.primaryKey, code(facts.get("Primary key"))],
              [t.partitionedBy, code(partitioning || undefined)],
              [t.sortOrder, code(facts.get("Sort order"))],
              [t.location, code(facts.get("Location"))],
            ]}
          />
        </Card>
        {inventory && (
          <Card title={t.use}>
            <Facts
              items={[
                [t.statementsReading, formatNumber(inventory.reads)],
                [t.statementsWriting, formatNumber(inventory.writes)],
                [t.people, formatNumber(inventory.users)],
                [t.lastRead, <Time at={inventory.last_read_at} />],
              ]}
            />
          </Card>
        )}
      </Grid>
      {view && (
        <Card title={t.refreshing}>
          <Facts
            items={[
              [words.state, <StateBadge state={view.state} />],
              [t.error, view.error],
              [t.behind, view.lag_seconds ? formatDuration(view.lag_seconds * 1000) : null],
              [t.lastRefresh, <Time at={view.last_refresh} />],
              [
                t.refreshes,
                view.target_lag_seconds
                  ? t.within(formatDuration(view.target_lag_seconds * 1000))
                  : (code(view.schedule ?? undefined) ?? t.onRequest),
              ],
              [t.method, view.refresh_mode === "incremental" ? t.incremental : t.full(view.reason ?? "")],
            ]}
          />
        </Card>
      )}
      {isDefined && (
        <Card title={common.definition}>
          <QueryState compact query={definition}>
            {(row) => <SqlBlock sql={Object.values(row).join("")} maxHeight={420} />}
          </QueryState>
        </Card>
      )}
      {properties.length > 0 && (
        <Card flush title={t.properties}>
          <DataTable
            label={t.properties}
            rows={properties}
            columns={[
              { header: words.name, value: ([name]) => name, cell: ([name]) => code(name) },
              { header: t.value, grow: true, cell: ([, value]) => code(value) },
            ]}
          />
        </Card>
      )}
    </>
  );
}
