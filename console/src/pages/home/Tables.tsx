import { Table2 } from "lucide-react";
import { formatBytes, formatCompact, formatNumber, words } from "../../i18n";
import {
  Card,
  type Column,
  DataTable,
  Empty,
  Grid,
  Meter,
  QueryState,
  Segmented,
  TableLink,
  Time,
  useSearchParam,
} from "../../ui";
import css from "./Home.module.css";
import { countByAge, ranked, type Stored, total, useInventory } from "./inventory";
import { t } from "./messages";

const NAME: Column<Stored> = {
  header: words.table,
  grow: true,
  cell: (table) => <TableLink namespace={table.namespace} name={table.name} />,
};
const NO_DATA = <Empty compact icon={Table2} title={t.noData} />;

function Ages({ counts }: { counts: number[] }) {
  return (
    <div className={css.ages}>
      <div aria-hidden className={css.bar}>
        {counts.map((count, age) => count > 0 && <span key={age} data-age={age} style={{ flex: count }} />)}
      </div>
      <ul>
        {counts.map((count, age) => (
          <li key={age}>
            <span data-age={age} />
            {t.ages[age]} <strong>{formatNumber(count)}</strong>
          </li>
        ))}
      </ul>
    </div>
  );
}

function Freshness() {
  const inventory = useInventory();
  const [order, setOrder] = useSearchParam("freshness", "newest");
  const orders = [
    { value: "newest", label: t.newest },
    { value: "stalest", label: t.stalest },
  ];
  return (
    <Card
      flush
      title={t.freshness}
      actions={<Segmented label={t.order} value={order} onValue={setOrder} options={orders} />}
    >
      <QueryState compact query={inventory}>
        {(tables) => {
          const changed = ranked(tables, "changed_at");
          if (order === "stalest") changed.reverse();
          return !changed.length ? (
            NO_DATA
          ) : (
            <>
              <Ages counts={countByAge(tables, inventory.dataUpdatedAt)} />
              <DataTable
                label={t.freshness}
                rows={changed.slice(0, 4)}
                columns={[
                  NAME,
                  { header: t.changed, align: "right", cell: (table) => <Time at={table.changed_at} /> },
                ]}
              />
            </>
          );
        }}
      </QueryState>
    </Card>
  );
}

function Largest() {
  return (
    <Card flush title={t.largest}>
      <QueryState compact query={useInventory()}>
        {(tables) => {
          const all = total(tables, "size_bytes") ?? 0;
          return (
            <DataTable
              label={t.largest}
              rows={ranked(tables, "size_bytes").slice(0, 6)}
              empty={<Empty compact icon={Table2} title={t.noSizes} />}
              columns={[
                NAME,
                { header: t.rows, align: "right", cell: (table) => formatCompact(Number(table.stored_rows)) },
                { header: t.size, align: "right", cell: (table) => formatBytes(table.size_bytes) },
                {
                  header: t.share,
                  width: 140,
                  cell: (table) => <Meter label={t.share} value={Number(table.size_bytes) / all} />,
                },
              ]}
            />
          );
        }}
      </QueryState>
    </Card>
  );
}

export function Tables() {
  return (
    <Grid columns={2} min={400}>
      <Freshness />
      <Largest />
    </Grid>
  );
}
