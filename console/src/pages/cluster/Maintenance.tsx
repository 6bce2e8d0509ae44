import { Play, Wrench } from "lucide-react";
import { useState } from "react";
import { joinName, quoteText, splitName, useLiveRows, useLogin, useObjectNames } from "../../api";
import { formatDuration, words } from "../../i18n";
import {
  Button,
  Card,
  DataTable,
  Empty,
  Field,
  Input,
  QueryState,
  Select,
  StateBadge,
  stateLabel,
  StatementDialog,
  stateOptions,
  TableLink,
  Time,
  useSearchParam,
} from "../../ui";
import { t } from "./messages";
import { describeResult } from "./upkeep";

interface Run {
  namespace: string;
  name: string;
  action: string;
  reason: string | null;
  started_at: number;
  ended_at: number | null;
  state: string;
  result: string | null;
  error: string | null;
}

function RunDialog({ onClose }: { onClose: () => void }) {
  const [{ admin }, tables] = [useLogin(), useObjectNames("table")];
  const [table, setTable] = useState("");
  const named = table.trim() && `table => ${quoteText(joinName(splitName(table.trim())))}`;
  return (
    <StatementDialog
      title={t.runMaintenance}
      description={t.runMaintenanceHint}
      submitLabel={words.run}
      sql={named || admin ? `CALL system.run_maintenance(${named})` : null}
      done={(result) => t.maintained(result.rowCount)}
      onClose={onClose}
    >
      <Field label={words.table}>
        <Input
          mono
          autoFocus
          value={table}
          onValue={setTable}
          suggestions={tables}
          placeholder={admin ? t.allTables : undefined}
        />
      </Field>
    </StatementDialog>
  );
}

export function Maintenance() {
  const [state, setState] = useSearchParam("state");
  const runs = useLiveRows<Run>(
    "SELECT * FROM system.maintenance_runs WHERE $1 IN ('', state) ORDER BY started_at DESC LIMIT 1000",
    [state],
    (run) => run.state === "running",
    { keepPrevious: true },
  );
  const [asking, setAsking] = useState(false);
  const states = stateOptions(["running", "succeeded", "failed", "interrupted", "fruitless"]);
  const action = (
    <Button small icon={Play} onClick={() => setAsking(true)}>
      {t.runMaintenance}
    </Button>
  );
  return (
    <Card flush title={t.maintenanceRuns} description={t.maintenanceHint} actions={action}>
      <QueryState query={runs}>
        {(rows) => (
          <DataTable
            filter
            label={t.maintenanceRuns}
            rows={rows}
            toolbar={
              <Select
                aria-label={words.state}
                value={state}
                onValue={setState}
                placeholder={t.anyState}
                options={states}
              />
            }
            columns={[
              {
                header: words.state,
                width: 124,
                value: (run) => stateLabel(run.state),
                cell: (run) => <StateBadge state={run.state} />,
              },
              {
                header: words.table,
                value: (run) => `${run.namespace}.${run.name}`,
                cell: (run) => <TableLink namespace={run.namespace} name={run.name} />,
              },
              { header: t.action, value: (run) => t.actions[run.action] ?? run.action },
              { header: t.reason, value: (run) => run.reason },
              {
                header: t.result,
                grow: true,
                value: (run) => run.error ?? (run.result && describeResult(run.result)),
              },
              {
                header: t.started,
                width: 132,
                value: (run) => run.started_at,
                cell: (run) => <Time at={run.started_at} />,
              },
              {
                header: t.took,
                width: 96,
                align: "right",
                cell: (run) => formatDuration(run.ended_at && run.ended_at - run.started_at),
              },
            ]}
            empty={<Empty compact icon={Wrench} title={t.noMaintenance} />}
          />
        )}
      </QueryState>
      {asking && <RunDialog onClose={() => setAsking(false)} />}
    </Card>
  );
}
