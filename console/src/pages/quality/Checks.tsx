import { useNavigate } from "@tanstack/react-router";
import { Play, ShieldCheck } from "lucide-react";
import { joinName, useMay } from "../../api";
import { words } from "../../i18n";
import {
  Button,
  DataTable,
  type DataTableProps,
  Empty,
  Segmented,
  Select,
  Spacer,
  stateLabel,
  TableLink,
  Time,
  useSearchParam,
  useStatement,
} from "../../ui";
import { running } from "./CheckDrawer";
import { type Check, isFailing, pathOf } from "./data";
import { t } from "./messages";
import { failedRows, Outcome } from "./parts";

interface CheckTableProps extends Pick<DataTableProps<Check>, "filter" | "toolbar" | "maxHeight"> {
  checks: Check[];
  /** They are all one table's. */
  ofOne?: boolean;
}

/** A row opens its check, in the `CheckDrawer` of the page. */
export function CheckTable({ checks, ofOne, ...table }: CheckTableProps) {
  const navigate = useNavigate();
  const open = ({ table_name, check_name }: Check) =>
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, on: table_name, check: check_name }),
      resetScroll: false,
    });
  return (
    <DataTable
      {...table}
      label={t.checks}
      rows={checks}
      onRowClick={open}
      columns={[
        { header: t.check, value: (row) => row.check_name, cell: (row) => <strong>{row.check_name}</strong> },
        !ofOne && {
          header: words.table,
          value: (row) => row.table_name,
          cell: (row) => <TableLink name={pathOf(row)} tab="quality" />,
        },
        {
          header: t.expects,
          grow: true,
          value: (row) => row.expectation,
          cell: (row) => row.expectation && <code>{row.expectation}</code>,
        },
        { header: t.onFailure, value: (row) => t.actions[row.on_failure] },
        {
          header: t.lastResult,
          value: (row) => row.outcome && stateLabel(row.outcome),
          cell: (row) => <Outcome check={row} />,
        },
        { header: t.failedRows, align: "right", value: (row) => row.rows_failed, cell: failedRows },
        { header: t.checked, value: (row) => row.checked_at, cell: (row) => <Time at={row.checked_at} /> },
      ]}
      empty={<Empty compact icon={ShieldCheck} title={t.noneMatch} />}
    />
  );
}

/** Runs all the checks of the table that `check` is on, if the user may. */
export function RunChecksButton({ check }: { check: Check }) {
  const table = joinName(pathOf(check));
  const [may, statements] = [useMay({ type: "table", name: table }), useStatement()];
  const statement = running(`RUN CHECKS ON ${table}`);
  return (
    may("SELECT") &&
    check.expectation !== null && (
      <Button
        small
        icon={Play}
        busy={statements.running === statement.sql}
        onClick={() => statements.run(statement)}
      >
        {t.runChecks}
      </Button>
    )
  );
}

export function Checks({ checks }: { checks: Check[] }) {
  const [[table, setTable], [state, setState]] = [useSearchParam("table"), useSearchParam("state")];
  const onTable = checks.filter((check) => !table || check.table_name === table);
  const toolbar = (
    <>
      <Select
        aria-label={words.table}
        value={table}
        onValue={setTable}
        placeholder={t.allTables}
        options={[...new Set(checks.map((check) => check.table_name))]}
        style={{ maxWidth: 260 }}
      />
      <Segmented
        label={words.state}
        value={state}
        onValue={setState}
        options={[
          { value: "", label: words.all },
          { value: "failing", label: t.failingOnly },
        ]}
      />
      <Spacer />
      {table && onTable[0] && <RunChecksButton check={onTable[0]} />}
    </>
  );
  return (
    <CheckTable filter toolbar={toolbar} checks={state === "failing" ? onTable.filter(isFailing) : onTable} />
  );
}
