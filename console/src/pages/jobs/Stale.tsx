import { Check, RotateCw } from "lucide-react";
import { words } from "../../i18n";
import { Button, Card, DataTable, Empty, errorMessage, Muted, QueryState, TableLink, Time } from "../../ui";
import { type Job, type StaleWindow, useStaleWindows } from "./data";
import { t } from "./messages";
import { JobLink } from "./parts";
import { formatWindow } from "./windows";

interface StaleProps {
  jobs: Job[];
  /** Keeps the list to one job. */
  only?: string;
  /** Left out if the user may not run them. */
  onRun?: () => void;
}

export function Stale({ jobs, only, onRun }: StaleProps) {
  const stale = useStaleWindows();
  const windowOf = (row: StaleWindow) => {
    const job = jobs.find(({ name }) => name === row.job);
    return job && formatWindow(row, job);
  };
  return (
    <QueryState query={stale}>
      {(all) => {
        const rows = all.filter(({ job }) => only === undefined || job === only);
        if (rows.length === 0) {
          return (
            <Empty icon={Check} tone="success" title={t.nothingStale}>
              {t.staleHint}
            </Empty>
          );
        }
        const run = onRun && (
          <Button small icon={RotateCw} onClick={onRun}>
            {t.runStale}
          </Button>
        );
        return (
          <Card flush title={t.stale} description={t.staleHint} actions={run}>
            <DataTable
              label={t.stale}
              rows={rows}
              filter={rows.length > 10}
              columns={[
                only === undefined && {
                  header: t.job,
                  value: (row) => row.job,
                  cell: (row) => <JobLink name={row.job} />,
                },
                { header: t.window, value: (row) => row.window_start, cell: windowOf },
                {
                  header: words.table,
                  value: (row) => row.table_name,
                  // Several tables may have changed.
                  cell: ({ table_name }) =>
                    table_name && (table_name.includes(", ") ? table_name : <TableLink name={table_name} />),
                },
                {
                  header: t.whatChanged,
                  grow: true,
                  value: (row) => row.cause,
                  cell: (row) =>
                    row.upstream_job ? (
                      <Muted>{t.staleUpstream(row.upstream_job)}</Muted>
                    ) : (
                      errorMessage(row.cause)
                    ),
                },
                rows.some((row) => row.obstacle) && {
                  header: t.obstacle,
                  grow: true,
                  value: (row) => row.obstacle,
                },
                { header: t.lastRun, value: (row) => row.ran_at, cell: (row) => <Time at={row.ran_at} /> },
              ]}
            />
          </Card>
        );
      }}
    </QueryState>
  );
}
