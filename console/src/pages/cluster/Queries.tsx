import { Ban, Check, History } from "lucide-react";
import { CONSOLE_MARK, useLogin, useRows } from "../../api";
import { formatBytes, formatDateTime, formatDuration, formatNumber, words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  Checkbox,
  type Column,
  DataTable,
  Drawer,
  Empty,
  Facts,
  Muted,
  QueryState,
  Segmented,
  Spacer,
  SqlBlock,
  StateBadge,
  stateLabel,
  stateOptions,
  Time,
  useSearchParam,
  useStatement,
} from "../../ui";
import { t } from "./messages";

interface Query {
  id: number;
  user: string;
  state: string;
  started_at: number;
  elapsed_ms: number;
  rows: number | null;
  door: string | null;
  address: string | null;
  sql: string;
  error: string | null;
}

interface Stage {
  stage: number;
  tasks: number;
  workers: number;
  failed: number;
  elapsed_ms: number | null;
  output_rows: number | null;
  output_bytes: number | null;
}

/** It reads no other table, so it is answered even when the queue is full. A slow lookup of the console's always shows. */
const QUERIES = `SELECT id, \`user\`, state, started_at, elapsed_ms, \`rows\`, door, address, error,
  coalesce(nullif(left(sql, 500), ''), operation) AS sql FROM system.queries
WHERE $1 OR NOT contains(sql, $2) OR elapsed_ms > 5000 OR state = 'failed' ORDER BY id DESC`;

const STAGES = `SELECT stage, count(*) AS tasks, count(DISTINCT worker) AS workers, count_if(state IN ('failed', 'lost')) AS failed,
  sum(elapsed_ms) AS elapsed_ms, sum(output_rows) AS output_rows, sum(output_bytes) AS output_bytes
FROM system.tasks WHERE query_id = $1 GROUP BY stage ORDER BY stage`;

const isOpen = ({ state }: Query) => state === "running" || state === "queued";

function CancelButton({ query, small }: { query: Query; small?: boolean }) {
  const { run } = useStatement();
  const ask = { title: t.cancelTitle(query.user), message: t.cancelHint, action: t.cancelQuery };
  return (
    <Button
      small={small}
      icon={Ban}
      onClick={() => run({ sql: `KILL QUERY ${query.id}`, done: t.cancelled, ask })}
    >
      {t.cancelQuery}
    </Button>
  );
}

function QueryDrawer({ id, query, onClose }: { id: string; query?: Query; onClose: () => void }) {
  const whole = useRows<Pick<Query, "sql">>(
    query ? "SELECT sql FROM system.queries WHERE id = $1" : null,
    [id],
    { staleTime: Infinity },
  );
  const stages = useRows<Stage>(query ? STAGES : null, [id], {
    refetchInterval: query && isOpen(query) ? 2000 : false,
  }).data;
  return (
    <Drawer
      size="large"
      title={t.query(id)}
      footer={query && isOpen(query) && <CancelButton query={query} />}
      onClose={onClose}
    >
      {query ? (
        <>
          <Facts
            items={[
              [words.state, <StateBadge state={query.state} />],
              [t.user, query.user],
              [t.started, formatDateTime(query.started_at)],
              [t.took, formatDuration(query.elapsed_ms)],
              [t.rows, query.rows !== null && formatNumber(query.rows)],
              [t.door, query.door],
              [t.address, query.address],
            ]}
          />
          {query.error && <Callout tone="danger">{query.error}</Callout>}
          <SqlBlock sql={whole.data?.[0]?.sql || query.sql} />
        </>
      ) : (
        <Empty title={t.forgotten}>{t.recentHint}</Empty>
      )}
      {stages && stages.length > 0 && (
        <Card flush title={t.stages}>
          <DataTable
            label={t.stages}
            rows={stages}
            columns={[
              { header: t.stage, cell: (row) => row.stage },
              { header: t.tasks, align: "right", cell: (row) => formatNumber(row.tasks) },
              { header: t.failedTasks, align: "right", cell: (row) => formatNumber(row.failed) },
              { header: t.workers, align: "right", cell: (row) => row.workers },
              { header: t.taskTime, align: "right", cell: (row) => formatDuration(row.elapsed_ms) },
              { header: t.rows, align: "right", cell: (row) => formatNumber(row.output_rows) },
              { header: t.output, align: "right", cell: (row) => formatBytes(row.output_bytes) },
            ]}
          />
        </Card>
      )}
    </Drawer>
  );
}

export function Queries() {
  const { admin } = useLogin();
  const [[state, setState], [all, setAll]] = [useSearchParam("state"), useSearchParam("console")];
  const [id, setId] = useSearchParam("query", "", { push: true });
  const queries = useRows<Query>(QUERIES, [Boolean(all), CONSOLE_MARK], {
    refetchInterval: 4000,
    staleTime: 0,
    keepPrevious: true,
  });
  const columns: (Column<Query> | false)[] = [
    {
      header: words.state,
      width: 124,
      value: (row) => stateLabel(row.state),
      cell: (row) => <StateBadge state={row.state} tip={row.error} />,
    },
    { header: t.statement, grow: true, value: (row) => row.sql, cell: (row) => <code>{row.sql}</code> },
    admin && { header: t.user, width: 130, value: (row) => row.user },
    { header: t.door, width: 116, value: (row) => row.door },
    {
      header: t.started,
      width: 132,
      value: (row) => row.started_at,
      cell: (row) => <Time at={row.started_at} />,
    },
    {
      header: t.took,
      width: 96,
      align: "right",
      value: (row) => row.elapsed_ms,
      cell: (row) => formatDuration(row.elapsed_ms),
    },
  ];
  const table = { rowKey: (row: Query) => row.id, onRowClick: (row: Query) => setId(String(row.id)) };
  const toolbar = (
    <>
      <Segmented
        label={words.state}
        value={state}
        onValue={setState}
        options={[{ value: "", label: words.all }, ...stateOptions(["succeeded", "failed", "cancelled"])]}
      />
      <Spacer />
      <Checkbox label={t.showConsole} checked={Boolean(all)} onValue={(on) => setAll(on ? "1" : null)} />
    </>
  );
  return (
    <QueryState query={queries}>
      {(rows) => (
        <>
          {!admin && <Muted>{t.ownQueries}</Muted>}
          <Card flush title={t.runningNow}>
            <DataTable
              {...table}
              label={t.runningNow}
              rows={rows.filter(isOpen)}
              maxHeight={340}
              columns={[
                ...columns,
                {
                  header: words.actions,
                  hideHeader: true,
                  width: 150,
                  align: "right",
                  cell: (row) => <CancelButton small query={row} />,
                },
              ]}
              empty={<Empty compact icon={Check} title={t.noneRunning} />}
            />
          </Card>
          <Card flush title={t.recent} description={t.recentHint}>
            <DataTable
              {...table}
              filter
              label={t.recent}
              rows={rows.filter((row) => !isOpen(row) && (!state || row.state === state))}
              toolbar={toolbar}
              columns={[
                ...columns,
                {
                  header: t.rows,
                  width: 96,
                  align: "right",
                  value: (row) => row.rows,
                  cell: (row) => formatNumber(row.rows),
                },
              ]}
              empty={<Empty compact icon={History} title={t.noneRecent} />}
            />
          </Card>
          {id && (
            <QueryDrawer
              id={id}
              query={rows.find((row) => String(row.id) === id)}
              onClose={() => setId(null)}
            />
          )}
        </>
      )}
    </QueryState>
  );
}
