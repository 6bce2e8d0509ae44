import { Files } from "lucide-react";
import { useMemo } from "react";
import { type Result, useResult, useRows } from "../../../api";
import { Chart } from "../../../chart";
import { formatBytes, formatCompact, formatNumber } from "../../../i18n";
import {
  Card,
  DataTable,
  Empty,
  Grid,
  Muted,
  QueryState,
  Segmented,
  Stat,
  Time,
  useSearchParam,
} from "../../../ui";
import { t as common } from "../messages";
import { barsAround, partitionLabel, SIZE_BAR, unitOf } from "./files";
import { t } from "./messages";
import type { Table } from "./table";

const CHARTED = 60;
const MOST_PARTITIONS = 20_000;

interface Bar {
  is_data: boolean;
  bar: number;
  files: number;
  bytes: number;
}

export function FilesTab({ table }: { table: Table }) {
  const bars = useRows<Bar>(
    `SELECT content = 0 AS is_data, ${SIZE_BAR} AS bar, count(*) AS files, sum(file_size_in_bytes) AS bytes
     FROM ${table.sql}.files GROUP BY 1, 2`,
  );
  const partitions = useResult(`SELECT * FROM ${table.sql}.partitions`, [], { maxRows: MOST_PARTITIONS });
  const empty = (
    <Empty icon={Files} title={t.noFiles}>
      {t.noFilesWhy}
    </Empty>
  );
  return (
    <QueryState query={bars} empty={empty}>
      {(bars) => {
        const data = bars.filter((bar) => bar.is_data);
        const sum = (bars: Bar[], key: "files" | "bytes") => bars.reduce((sum, bar) => sum + bar[key], 0);
        const [files, bytes] = [sum(data, "files"), sum(data, "bytes")];
        const histogram = barsAround(data.map(({ bar }) => bar)).map((bar) => ({
          size: `< ${formatBytes(2 ** (bar + 1))}`,
          files: data.find((own) => own.bar === bar)?.files ?? 0,
        }));
        return (
          <>
            <Grid min={150}>
              <Stat label={t.dataFiles} value={formatNumber(files)} />
              <Stat label={common.size} value={formatBytes(bytes)} />
              <Stat label={t.meanFile} value={formatBytes(files ? Math.round(bytes / files) : null)} />
              <Stat label={t.deleteFiles} value={formatNumber(sum(bars, "files") - files)} />
            </Grid>
            <Card title={t.fileSizes} description={t.fileSizesWhy}>
              <Chart
                label={t.fileSizes}
                rows={histogram}
                spec={{ kind: "bar", x: "size", y: ["files"] }}
                names={{ files: t.dataFiles }}
                height={170}
              />
            </Card>
            <QueryState query={partitions}>
              {(result) => <Partitions table={table} result={result} />}
            </QueryState>
          </>
        );
      }}
    </QueryState>
  );
}

const MEASURES = [
  { value: "bytes", label: common.size },
  { value: "rows", label: common.rows },
  { value: "files", label: t.dataFiles },
] as const;

function Partitions({ table, result }: { table: Table; result: Result }) {
  const transforms = table.columns.flatMap(({ partitioning }) => partitioning ?? []).join(", ");
  const rows = useMemo(() => {
    const column = (name: string) => result.columns.find((column) => column.name === name);
    const partition = column("partition");
    const all = Array.from({ length: partition ? result.rowCount : 0 }, (_, row) => {
      const number = (name: string) => column(name)?.value(row) as number;
      return {
        partition: partitionLabel(partition?.text(row) ?? "{}", transforms),
        rows: number("record_count"),
        files: number("file_count"),
        bytes: number("total_data_file_size_in_bytes"),
        deletes: number("position_delete_file_count") + number("equality_delete_file_count"),
        changed: number("last_updated_at") as number | null,
      };
    });
    const { compare } = new Intl.Collator("en", { numeric: true });
    return all.sort((a, b) => compare(a.partition, b.partition));
  }, [result, transforms]);
  const [wanted, setMeasure] = useSearchParam("measure", "bytes");
  const measure = MEASURES.find(({ value }) => value === wanted) ?? MEASURES[0];
  if (rows.length === 0) return <Card title={t.partitions} description={t.unpartitioned} />;

  const largest = new Set(rows.toSorted((a, b) => b[measure.value] - a[measure.value]).slice(0, CHARTED));
  const charted = rows.filter((row) => largest.has(row));
  const unit = unitOf(Math.max(...charted.map(({ bytes }) => bytes)));
  const number = (header: string, key: "rows" | "files" | "bytes" | "deletes", format = formatNumber) => ({
    header,
    align: "right" as const,
    value: (row: (typeof rows)[number]) => row[key],
    cell: (row: (typeof rows)[number]) => format(row[key]),
  });
  return (
    <>
      <Card
        title={t.partitions}
        description={[
          result.truncated ? t.firstPartitions(rows.length) : t.partitionCount(rows.length),
          transforms,
          rows.length > CHARTED && t.largestCharted(CHARTED),
        ]
          .filter(Boolean)
          .join(" · ")}
        actions={
          <Segmented label={t.measure} value={measure.value} onValue={setMeasure} options={MEASURES} />
        }
      >
        <Chart
          label={t.partitions}
          rows={charted.map((row) => ({ ...row, bytes: row.bytes / unit }))}
          spec={{ kind: "bar", x: "partition", y: [measure.value] }}
          names={{ [measure.value]: measure.label }}
          format={measure.value === "bytes" ? (size) => formatBytes(size * unit) : formatCompact}
          height={200}
        />
      </Card>
      <DataTable
        label={t.partitions}
        rows={rows}
        filter={rows.length > 20}
        maxHeight={420}
        columns={[
          { header: t.partition, grow: true, value: (row) => row.partition },
          number(common.storedRows, "rows"),
          number(t.dataFiles, "files"),
          number(t.deleteFiles, "deletes"),
          number(common.size, "bytes", formatBytes),
          {
            header: common.changed,
            align: "right",
            value: (row) => row.changed,
            cell: ({ changed }) =>
              changed === null ? (
                <span data-tip={t.earlierWhy}>
                  <Muted>{t.earlier}</Muted>
                </span>
              ) : (
                <Time at={changed} />
              ),
          },
        ]}
      />
    </>
  );
}
