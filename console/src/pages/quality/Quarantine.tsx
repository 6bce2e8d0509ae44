import { ArchiveRestore, Check as CheckIcon, PackageX, Trash2 } from "lucide-react";
import { useState } from "react";
import { joinName, useMay, useResult, useRows, useTableColumns } from "../../api";
import { QueryGrid } from "../../grid";
import { formatNumber, words } from "../../i18n";
import {
  Button,
  Card,
  Empty,
  ErrorNote,
  Field,
  Grid,
  Inline,
  Input,
  Muted,
  QueryState,
  Select,
  StatementDialog,
  TableLink,
  useDebounced,
  useForm,
  useSearchParam,
} from "../../ui";
import { type Check, pathOf } from "./data";
import { t } from "./messages";
import { type Quarantined, quarantinedRows, releaseSql } from "./statements";

const MOST_SHOWN = 1000;

interface DialogProps {
  rows: Quarantined;
  onClose: () => void;
}

/** The field that narrows an action to some rows, and how many that leaves. Undefined until that is known. */
function useNarrowing(rows: Quarantined, bound: { value: string; onValue: (value: string) => void }) {
  const condition = useDebounced(bound.value, 400);
  // What the user is typing runs at once, so it must not be able to write.
  const counted = useResult(`SELECT count(*) ${quarantinedRows(rows, condition)}`, [], {
    readOnly: true,
    staleTime: 0,
  });
  const count = counted.data && Number(counted.data.columns[0]?.value(0));
  const field = (
    <>
      <Field label={t.onlyWhere}>
        <Input mono {...bound} placeholder={t.allRows} />
      </Field>
      <ErrorNote error={counted.error} />
    </>
  );
  return [field, condition === bound.value && !counted.error ? count : undefined] as const;
}

function ReleaseDialog({ rows, onClose }: DialogProps) {
  const form = useForm(`release.${rows.quarantine}`, { condition: "", fixes: [] as [string, string][] });
  const [own, kept] = [useTableColumns(rows.table), useTableColumns(rows.quarantine)];
  const columns = (own.data ?? [])
    .map((column) => column.col_name)
    .filter((name) => kept.data?.some((column) => column.col_name === name));
  const fixes = new Map(form.values.fixes);
  const [narrowing, count] = useNarrowing(rows, form.bind("condition"));
  return (
    <StatementDialog
      size="large"
      title={t.releaseTitle}
      description={t.releaseHint}
      submitLabel={count ? t.releaseRows(count) : t.release}
      sql={columns.length ? releaseSql(rows, form.values.condition, columns, fixes) : null}
      disabled={!count}
      done={t.released}
      form={form}
      onClose={onClose}
    >
      <Muted>{t.fixesHint}</Muted>
      <Grid columns={3} gap={3}>
        {columns.map((column) => (
          <Field key={column} label={column}>
            <Input
              mono
              placeholder={t.asItIs}
              value={fixes.get(column) ?? ""}
              onValue={(fix) => form.set({ fixes: [...new Map(fixes).set(column, fix)] })}
            />
          </Field>
        ))}
      </Grid>
      {narrowing}
      <ErrorNote error={own.error ?? kept.error} />
    </StatementDialog>
  );
}

function DiscardDialog({ rows, onClose }: DialogProps) {
  const [condition, setCondition] = useState("");
  const [narrowing, count] = useNarrowing(rows, { value: condition, onValue: setCondition });
  return (
    <StatementDialog
      danger
      title={t.discardTitle}
      description={t.discardHint}
      submitLabel={count ? t.discardRows(count) : t.discard}
      sql={`DELETE ${quarantinedRows(rows, condition)}`}
      disabled={!count}
      done={t.discarded}
      onClose={onClose}
    >
      {narrowing}
    </StatementDialog>
  );
}

function Rows({ table, quarantine }: { table: string; quarantine: string }) {
  const counts = useRows<{ _check: string; n: number; newest: number }>(
    `SELECT _check, count(*) AS n, max(_quarantined_at) AS newest FROM ${quarantine} GROUP BY _check ORDER BY _check`,
  );
  const [asked, setCheck] = useSearchParam("by");
  const [mayOnTable, mayOnRows] = [
    useMay({ type: "table", name: table }),
    useMay({ type: "table", name: quarantine }),
  ];
  // A dialog keeps the rows that it was opened for, whatever comes meanwhile.
  const [dialog, setDialog] = useState<{ releases: boolean; rows: Quarantined }>();
  const Dialog = dialog?.releases ? ReleaseDialog : DiscardDialog;
  return (
    <>
      <QueryState query={counts} empty={<Empty icon={CheckIcon} tone="success" title={t.noRows} />}>
        {(groups) => {
          const check = groups.find((group) => group._check === asked)?._check ?? null;
          const total = groups.reduce(
            (sum, group) => sum + (check === null || group._check === check ? group.n : 0),
            0,
          );
          const rows: Quarantined = {
            table,
            quarantine,
            check,
            newest: Math.max(...groups.map((group) => group.newest)),
          };
          const actions = (
            <>
              <Select
                aria-label={t.check}
                value={check ?? ""}
                onValue={setCheck}
                placeholder={t.allChecks}
                options={groups.map((group) => ({
                  value: group._check,
                  label: `${group._check} (${formatNumber(group.n)})`,
                }))}
              />
              {mayOnRows("DELETE") && (
                <Button icon={Trash2} onClick={() => setDialog({ releases: false, rows })}>
                  {t.discard}
                </Button>
              )}
              {mayOnRows("DELETE") && mayOnTable("INSERT") && (
                <Button icon={ArchiveRestore} onClick={() => setDialog({ releases: true, rows })}>
                  {t.fixAndRelease}
                </Button>
              )}
            </>
          );
          return (
            <Card
              flush
              title={t.rowCount(total)}
              description={total > MOST_SHOWN && t.newestShown(MOST_SHOWN)}
              actions={actions}
              style={{ flex: "1 1 0", minHeight: 320 }}
            >
              <QueryGrid
                readOnly
                label={t.quarantinedRows}
                sql={`SELECT _check, * EXCEPT (_check) ${quarantinedRows(rows)} ORDER BY _quarantined_at DESC LIMIT ${MOST_SHOWN}`}
              />
            </Card>
          );
        }}
      </QueryState>
      {dialog && <Dialog rows={dialog.rows} onClose={() => setDialog(undefined)} />}
    </>
  );
}

export function Quarantine({ checks }: { checks: Check[] }) {
  const [asked, setTable] = useSearchParam("table");
  const diverting = new Map(
    checks.filter((check) => check.quarantine_table).map((check) => [check.table_name, check]),
  );
  const all = [...diverting.values()];
  const chosen = diverting.get(asked) ?? all.find(({ outcome }) => outcome === "quarantined") ?? all[0];
  if (!chosen?.quarantine_table) {
    return (
      <Empty icon={PackageX} title={t.noQuarantine}>
        {t.noQuarantineHint}
      </Empty>
    );
  }
  return (
    <>
      <Inline gap={3}>
        <Select
          aria-label={words.table}
          value={chosen.table_name}
          onValue={setTable}
          options={[...diverting.keys()]}
          style={{ maxWidth: 360 }}
        />
        <Muted>{t.keptIn}</Muted>
        <TableLink name={chosen.quarantine_table} />
      </Inline>
      <Rows key={chosen.table_name} table={joinName(pathOf(chosen))} quarantine={chosen.quarantine_table} />
    </>
  );
}
