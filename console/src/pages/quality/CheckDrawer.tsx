import { useNavigate } from "@tanstack/react-router";
import { Play, Trash2 } from "lucide-react";
import { joinName, quoteName, quoteText, rowsOf, useMay, useRows } from "../../api";
import { Chart } from "../../chart";
import { formatDay, formatTime, words } from "../../i18n";
import {
  Button,
  Callout,
  Card,
  DataTable,
  Drawer,
  Empty,
  Facts,
  LinkButton,
  QueryState,
  Spacer,
  SqlBlock,
  StateBadge,
  type Statement,
  TableLink,
  Time,
  useSearchParam,
  useStatement,
} from "../../ui";
import { type Check, pathOf, quarantineTarget } from "./data";
import { t } from "./messages";
import { failedRows, Outcome } from "./parts";

interface CheckResult {
  checked_at: number;
  outcome: string;
  rows_checked: number | null;
  rows_failed: number | null;
  detail: string | null;
  operation: string;
  principal: string;
}

/** `RUN CHECK` or `RUN CHECKS`, which tells how many have failed. */
export function running(sql: string): Statement {
  return {
    sql,
    done: (result) =>
      t.ran(
        result.rowCount,
        rowsOf<CheckResult>(result).filter(({ outcome }) => outcome !== "passed").length,
      ),
  };
}

function Results({ check }: { check: Check }) {
  const results = useRows<CheckResult>(
    "SELECT * FROM system.check_results WHERE table_name = $1 AND check_name = $2 ORDER BY checked_at DESC LIMIT 100",
    [check.table_name, check.check_name],
  );
  const counted = (results.data ?? []).filter((row) => row.rows_failed !== null).reverse();
  // The number keeps apart the results of one minute, which the chart would add up.
  const bars = counted.map((row, place) => ({
    at: `${formatDay(row.checked_at)} ${formatTime(row.checked_at).slice(0, 5)} (${place + 1})`,
    failed: row.rows_failed,
  }));
  return (
    <>
      {counted.length > 2 && counted.some((row) => row.rows_failed) && (
        <Card title={t.failedRows}>
          <Chart
            label={t.failedRows}
            rows={bars}
            spec={{ kind: "bar", x: "at", y: ["failed"] }}
            height={150}
            formatX={(at) => String(at).replace(/ \(\d+\)$/, "")}
            names={{ failed: t.failedRows }}
            colors={{ failed: "var(--danger)" }}
          />
        </Card>
      )}
      <Card flush title={t.results}>
        <QueryState
          query={results}
          compact
          empty={
            <Empty compact title={t.noResults}>
              {t.noResultsHint}
            </Empty>
          }
        >
          {(rows) => (
            <DataTable
              label={t.results}
              rows={rows}
              columns={[
                { header: t.outcome, cell: (row) => <StateBadge state={row.outcome} /> },
                { header: t.checked, cell: (row) => <Time at={row.checked_at} /> },
                { header: t.failedRows, align: "right", cell: failedRows },
                { header: t.detail, grow: true, cell: (row) => row.detail },
                { header: t.occasion, cell: (row) => `${row.operation} · ${row.principal}` },
              ]}
            />
          )}
        </QueryState>
      </Card>
    </>
  );
}

function OpenCheck({ check, onClose }: { check: Check; onClose: () => void }) {
  const table = joinName(pathOf(check));
  const named = `${quoteName(check.check_name)} ON ${table}`;
  const [may, statements] = [useMay({ type: "table", name: table }), useStatement()];
  // A check keeps the zone of the session that made it.
  const zone = check.time_zone === "UTC" ? "" : `SET TIME ZONE ${quoteText(check.time_zone)};\n`;
  const runNow = running(`RUN CHECK ${named}`);
  const mayRead = may("SELECT") && check.expectation !== null;
  const drop = () =>
    statements.run({
      sql: `DROP CHECK ${named}`,
      done: t.dropped(check.check_name),
      ask: { title: t.dropTitle(check.check_name), message: t.dropHint, action: t.drop },
      onDone: onClose,
    });
  const footer = (mayRead || may("ALTER")) && (
    <>
      {may("ALTER") && (
        <Button icon={Trash2} onClick={drop}>
          {t.drop}
        </Button>
      )}
      <Spacer />
      {mayRead && check.quarantine_table && (
        <LinkButton {...quarantineTarget(check.table_name)}>{t.quarantinedRows}</LinkButton>
      )}
      {mayRead && (
        <Button
          variant="primary"
          icon={Play}
          busy={statements.running === runNow.sql}
          onClick={() => statements.run(runNow)}
        >
          {t.runNow}
        </Button>
      )}
    </>
  );
  return (
    <Drawer size="large" title={check.check_name} footer={footer} onClose={onClose}>
      <Facts
        items={[
          [t.lastResult, <Outcome check={check} />],
          [words.table, <TableLink name={pathOf(check)} tab="quality" />],
          [t.dimension, (t.measures as Record<string, string>)[check.dimension] ?? check.dimension],
          [t.onFailure, t.actionHints[check.on_failure]],
        ]}
      />
      {check.expectation !== null && (
        <SqlBlock
          sql={`${zone}CREATE OR REPLACE CHECK ${named}\nEXPECT ${check.expectation} AS ${check.dimension}\nON FAILURE ${check.on_failure}`}
        />
      )}
      {mayRead ? <Results check={check} /> : <Callout tone="neutral">{t.restricted}</Callout>}
    </Drawer>
  );
}

/** The check that the address names: `check`, on the table `on` or else `table`. */
export function CheckDrawer({ checks }: { checks: Check[] }) {
  const [[name], [on], [table], navigate] = [
    useSearchParam("check"),
    useSearchParam("on"),
    useSearchParam("table"),
    useNavigate(),
  ];
  const check = checks.find((other) => other.check_name === name && other.table_name === (on || table));
  const close = () =>
    void navigate({
      to: ".",
      search: (last: object) => ({ ...last, on: undefined, check: undefined }),
      resetScroll: false,
    });
  return check && <OpenCheck check={check} onClose={close} />;
}
