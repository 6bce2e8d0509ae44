import { QueryGrid } from "../../../grid";
import { Card, Segmented, useSearchParam } from "../../../ui";
import { t } from "./messages";
import { readable, type Table } from "./table";
import css from "./table.module.css";

const LIMITS = ["100", "1000"];

export function SampleTab({ table }: { table: Table }) {
  const [wanted, setLimit] = useSearchParam("rows", "100");
  const limit = LIMITS.includes(wanted) ? wanted : "100";
  return (
    <Card
      flush
      className={css.fills}
      title={t.tabs.sample}
      description={table.access.isDenied("files") ? t.sampleRestricted : t.sampleIs}
      actions={
        <Segmented
          label={t.sampleSize}
          value={limit}
          onValue={setLimit}
          options={LIMITS.map((value) => ({ value, label: t.rowCount(Number(value)) }))}
        />
      }
    >
      <QueryGrid
        readOnly
        label={t.tabs.sample}
        sql={`SELECT ${readable(table)} FROM ${table.sql} LIMIT ${limit}`}
      />
    </Card>
  );
}
