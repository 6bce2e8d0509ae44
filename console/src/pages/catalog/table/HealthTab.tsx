import { Wrench } from "lucide-react";
import { type Result, rowsOf, runSql, useAction, useRow, useRows } from "../../../api";
import { formatNumber, words } from "../../../i18n";
import {
  Badge,
  Button,
  Callout,
  Card,
  confirm,
  DataTable,
  Empty,
  Grid,
  QueryState,
  Stat,
  StateBadge,
  Time,
  type Statement,
  useStatement,
} from "../../../ui";
import { actionName, describeResult } from "../../cluster/upkeep";
import { t } from "./messages";
import { procedure, type Table } from "./table";
import css from "./table.module.css";

const HEALTH = "SELECT * FROM system.table_health WHERE namespace = $1 AND name = $2";
const RUNS = `SELECT action, reason, started_at, state, result, error FROM system.maintenance_runs
  WHERE namespace = $1 AND name = $2 ORDER BY started_at DESC LIMIT 30`;

interface Health {
  /** Null if the table could not be examined. */
  data_files: number | null;
  small_files: number;
  delete_files: number;
  manifests: number;
  snapshots: number;
  maintained: boolean;
  due: string | null;
  reason: string | null;
}

interface Run {
  action: string;
  reason: string;
  started_at: number;
  state: string;
  result: string | null;
  error: string | null;
}

/** Gives the number of its runs. The procedure itself succeeds when one of them fails. */
async function runMaintenance(sql: string): Promise<number> {
  const runs = rowsOf<Run>(await runSql(sql));
  const failed = runs.find(({ state }) => state === "failed" || state === "skipped");
  if (failed) throw new Error(failed.error ?? failed.reason);
  return runs.length;
}

function remedies(table: Table): (Statement & { id: keyof typeof t.remedies; mends?: string })[] {
  const ask = {
    title: t.vacuumQuestion(table.path.join(".")),
    message: t.vacuumWhat,
    action: t.remedies.vacuum.verb,
  };
  const compacted = (result: Result) => {
    const [counts] = rowsOf<{ rewritten_data_files_count: number; added_data_files_count: number }>(result);
    return t.compacted(counts?.rewritten_data_files_count ?? 0, counts?.added_data_files_count ?? 0);
  };
  const options = "options => map('min-input-files', '2', 'delete-file-threshold', '1')";
  return [
    {
      id: "compact",
      mends: "rewrite_data_files",
      sql: procedure(table, "rewrite_data_files", options),
      done: compacted,
    },
    {
      id: "manifests",
      mends: "rewrite_manifests",
      sql: procedure(table, "rewrite_manifests"),
      done: t.finished,
    },
    { id: "analyze", sql: `ANALYZE TABLE ${table.sql}`, done: t.finished },
    { id: "vacuum", sql: `VACUUM ${table.sql}`, ask, done: t.finished },
  ];
}

export function HealthTab({ table }: { table: Table }) {
  const [health, runs] = [useRow<Health>(HEALTH, table.names), useRows<Run>(RUNS, table.names)];
  const [statement, mayMend] = [useStatement(), table.access.may("ALTER", "SELECT")];
  const round = useAction(runMaintenance, { success: t.maintenanceDone });
  return (
    <QueryState query={health}>
      {(health) => {
        if (health.data_files === null) {
          return (
            <Callout tone="danger" title={t.unexamined}>
              {health.reason}
            </Callout>
          );
        }
        const due = health.due?.split(", ") ?? [];
        const names = due.map(actionName);
        const mend = async () => {
          const sql = procedure(table, "run_maintenance");
          const question = { title: t.roundQuestion, message: t.roundWhat(names), action: t.mendNow, sql };
          // Anything else deletes history or rows.
          const isSafe = due.every((action) => action.startsWith("rewrite_"));
          if (isSafe || (await confirm(question))) round.mutate(sql);
        };
        return (
          <>
            <Callout
              tone={due.length ? "warning" : health.maintained ? "success" : "neutral"}
              title={due.length ? t.due(names) : health.maintained ? t.healthy : t.notMaintained}
              action={
                due.length > 0 &&
                health.maintained &&
                mayMend && (
                  <Button icon={Wrench} busy={round.isPending} onClick={() => void mend()}>
                    {t.mendNow}
                  </Button>
                )
              }
            >
              {health.reason ?? t.healthyWhy}
            </Callout>
            <Grid min={150}>
              <Stat
                label={t.smallFiles}
                value={t.outOf(health.small_files, health.data_files)}
                tone={due.includes("rewrite_data_files") ? "warning" : undefined}
              />
              <Stat label={t.deleteFiles} value={formatNumber(health.delete_files)} />
              <Stat
                label={t.manifests}
                value={formatNumber(health.manifests)}
                tone={due.includes("rewrite_manifests") ? "warning" : undefined}
              />
              <Stat label={t.snapshotsKept} value={formatNumber(health.snapshots)} />
            </Grid>
            {mayMend && (
              <Card flush title={t.byHand} description={t.byHandWhy}>
                {remedies(table).map(({ id, mends, ...remedy }) => (
                  <div key={id} className={css.remedy}>
                    <div>
                      <strong>{t.remedies[id].title}</strong>{" "}
                      {mends && due.includes(mends) && <Badge tone="warning">{t.isDue}</Badge>}
                      <p>{t.remedies[id].what}</p>
                    </div>
                    <Button
                      small
                      busy={statement.running === remedy.sql}
                      onClick={() => statement.run(remedy)}
                    >
                      {t.remedies[id].verb}
                    </Button>
                  </div>
                ))}
              </Card>
            )}
            <Card flush title={t.recentRuns}>
              <QueryState compact query={runs}>
                {(runs) => (
                  <DataTable
                    label={t.recentRuns}
                    rows={runs}
                    empty={<Empty compact icon={Wrench} title={t.noRuns} />}
                    columns={[
                      { header: t.action, cell: (run) => actionName(run.action) },
                      {
                        header: words.state,
                        cell: ({ state }) => <StateBadge state={state} />,
                      },
                      { header: t.why, grow: true, cell: (run) => run.reason },
                      {
                        header: t.outcome,
                        grow: true,
                        cell: (run) => run.error ?? (run.result && describeResult(run.result)),
                      },
                      { header: t.started, align: "right", cell: (run) => <Time at={run.started_at} /> },
                    ]}
                  />
                )}
              </QueryState>
            </Card>
          </>
        );
      }}
    </QueryState>
  );
}
