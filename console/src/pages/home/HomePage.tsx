import { Clock, HardDrive, Rows3, SquareTerminal, Table2, Upload } from "lucide-react";
import { formatBytes, formatCompact, formatNumber, NONE } from "../../i18n";
import { Grid, LinkButton, Page, QueryState, Stat, tableTarget, Time } from "../../ui";
import { nameParts } from "../../api";
import { Attention } from "./Attention";
import { FirstSteps } from "./FirstSteps";
import { type Counts, ranked, total, useCounts, useInventory } from "./inventory";
import { t } from "./messages";
import { Tables } from "./Tables";

function Totals({ counts }: { counts: Counts }) {
  const { data: tables, isError } = useInventory();
  const missing = isError ? NONE : undefined;
  const files = total(tables ?? [], "data_files");
  const latest = tables && ranked(tables, "changed_at")[0];
  const parts = latest && nameParts(latest.namespace, latest.name);
  return (
    <Grid min={150}>
      <Stat
        icon={Table2}
        label={t.tables}
        value={formatNumber(counts.tables)}
        hint={t.tablesHint(counts.views, counts.namespaces)}
        link={{ to: "/catalog" }}
      />
      <Stat
        icon={HardDrive}
        label={t.size}
        value={tables ? formatBytes(total(tables, "size_bytes")) : missing}
        hint={tables && (files === null ? t.unknown : t.sizeHint(files))}
      />
      <Stat
        icon={Rows3}
        label={t.rows}
        value={tables ? formatCompact(total(tables, "stored_rows")) : missing}
        hint={
          tables &&
          (files === null
            ? t.unknown
            : t.rowsHint(tables.filter(({ stored_rows }) => stored_rows === null).length))
        }
      />
      <Stat
        icon={Clock}
        label={t.lastChange}
        value={tables ? <Time at={latest?.changed_at} /> : missing}
        hint={parts?.join(".")}
        link={parts && tableTarget(parts)}
      />
    </Grid>
  );
}

export function HomePage() {
  const actions = (
    <>
      <LinkButton icon={Upload} to="/load">
        {t.loadData}
      </LinkButton>
      <LinkButton variant="primary" icon={SquareTerminal} to="/sql">
        {t.writeSql}
      </LinkButton>
    </>
  );
  return (
    <Page title={t.title} actions={actions}>
      <QueryState query={useCounts()}>
        {(counts) =>
          counts.tables + counts.views === 0 ? (
            <FirstSteps />
          ) : (
            <>
              <Totals counts={counts} />
              <Attention />
              <Tables />
            </>
          )
        }
      </QueryState>
    </Page>
  );
}
