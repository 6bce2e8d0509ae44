import { ChartNoAxesColumn } from "lucide-react";
import { useState } from "react";
import { useRows } from "../../../api";
import { formatNumber, formatPercent } from "../../../i18n";
import { Button, Card, DataTable, Empty, Meter, Muted, QueryState } from "../../../ui";
import shared from "../catalog.module.css";
import { t } from "./messages";
import { readable, type Table } from "./table";
import css from "./table.module.css";

/** A table that is known to be smaller is profiled without being asked. */
const SMALL_BYTES = 64 << 20;

interface Profile {
  column_name: string;
  data_type: string;
  row_count: number;
  null_count: number;
  distinct_count: number | null;
  min: string | null;
  max: string | null;
  mean: number | null;
  most_common: string | null;
  most_common_count: number | null;
}

export function ProfileTab({ table }: { table: Table }) {
  const [isAsked, setAsked] = useState(false);
  const runs = isAsked || Number(table.facts.get("total-files-size") ?? Infinity) < SMALL_BYTES;
  const columns = readable(table);
  // An answer holds for as long as the snapshot does, so its id is part of the statement.
  const version = table.facts.get("Snapshot")?.replace(/\D/g, "");
  const sql = `PROFILE TABLE ${table.sql}${columns === "*" ? "" : ` (${columns})`}${version ? ` /* ${version} */` : ""}`;
  const profile = useRows<Profile>(sql, [], {
    enabled: runs,
    staleTime: Infinity,
  });
  if (!runs && !profile.data) {
    const action = <Button onClick={() => setAsked(true)}>{t.runProfile}</Button>;
    return (
      <Empty icon={ChartNoAxesColumn} title={t.profileTitle} action={action}>
        {t.profileCost}
      </Empty>
    );
  }
  const filled = (row: Profile) => (row.row_count ? 1 - row.null_count / row.row_count : null);
  return (
    <QueryState query={profile}>
      {(rows) => (
        <Card flush title={t.tabs.profile} description={t.profiled(rows[0]?.row_count ?? 0)}>
          <DataTable
            label={t.tabs.profile}
            rows={rows}
            columns={[
              {
                header: t.column,
                value: (row) => row.column_name,
                cell: (row) => (
                  <span className={css.field} data-tip={row.data_type}>
                    {row.column_name}
                  </span>
                ),
              },
              {
                header: t.filled,
                value: filled,
                cell: (row) => (
                  <span className={css.share} data-tip={t.nulls(row.null_count)}>
                    <Meter
                      label={t.filled}
                      value={filled(row) ?? 0}
                      tone={row.null_count ? "warning" : "success"}
                    />
                    <span>{formatPercent(filled(row))}</span>
                  </span>
                ),
              },
              {
                header: t.distinct,
                align: "right",
                value: (row) => row.distinct_count,
                cell: (row) => formatNumber(row.distinct_count),
              },
              { header: t.least, grow: true, cell: (row) => row.min },
              { header: t.greatest, grow: true, cell: (row) => row.max },
              {
                header: t.mean,
                align: "right",
                value: (row) => row.mean,
                cell: (row) => (row.mean === null ? null : formatNumber(row.mean)),
              },
              {
                header: t.mostCommon,
                grow: true,
                cell: (row) =>
                  row.most_common === null ? null : (
                    <span className={shared.line}>
                      <span className={shared.cut}>{row.most_common}</span>
                      <Muted small>×{formatNumber(row.most_common_count)}</Muted>
                    </span>
                  ),
              },
            ]}
          />
        </Card>
      )}
    </QueryState>
  );
}
