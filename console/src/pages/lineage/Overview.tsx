import { useNavigate } from "@tanstack/react-router";
import { Waypoints } from "lucide-react";
import { useMemo } from "react";
import { Graph } from "../../graph";
import { formatNumber, words } from "../../i18n";
import { Card, DataTable, Empty, Inline, Page, Time } from "../../ui";
import { drawingOf, nameOf } from "./drawing";
import { DatasetLink, lineageTarget, lookOf, Writer, writersOf } from "./look";
import { t } from "./messages";
import { neighbours, reach } from "./network";
import type { Lake } from "./queries";
import { TableFinder } from "./TableFinder";

/** A larger lake's whole graph tells nothing. */
const MOST_DRAWN = 30;
/** Following every table to its ends takes time with the square of their number. */
const MOST_FOLLOWED = 1500;

/** The start page: the whole graph if it is small, and the tables that most depends on. */
export function Overview({ lake }: { lake: Lake }) {
  const navigate = useNavigate();
  const { network } = lake;
  const isFollowed = network.size <= MOST_FOLLOWED;
  const rows = useMemo(
    () =>
      [...network.values()].map(({ name, type, up }) => ({
        name,
        isOutside: type === "external",
        sources: neighbours(network, name, "up").length,
        direct: neighbours(network, name, "down").length,
        total: isFollowed ? reach(network, name, "down").size : 0,
        writers: writersOf(up),
        written: up.reduce((last, { written_at }) => Math.max(last, written_at ?? 0), 0) || null,
      })),
    [network, isFollowed],
  );
  const drawing = useMemo(
    () => (network.size <= MOST_DRAWN ? drawingOf({ lake, shown: new Set(network.keys()) }) : undefined),
    [lake, network],
  );
  const tables = rows.filter(({ isOutside }) => !isOutside);
  if (network.size === 0) {
    return (
      <Page title={t.lineage}>
        <Empty icon={Waypoints} title={t.nothing}>
          {t.nothingHint}
        </Empty>
      </Page>
    );
  }
  const writers = writersOf(rows.flatMap((row) => row.writers));
  return (
    <Page
      title={t.lineage}
      description={t.extent(tables.length, rows.length - tables.length, writers.length)}
      actions={<TableFinder lake={lake} />}
    >
      {drawing && (
        <Card flush>
          <div style={{ height: 440 }}>
            <Graph
              isInset
              label={t.wholeLake}
              {...drawing}
              onSelect={(id) => id && void navigate(lineageTarget(nameOf(id) ?? ""))}
            />
          </div>
        </Card>
      )}
      <DataTable
        label={t.tables}
        rows={tables}
        filter={t.filter}
        fill={!drawing}
        initialSort={{ header: isFollowed ? t.allDependants : t.directDependants, descending: true }}
        rowLink={({ name }) => lineageTarget(name)}
        columns={[
          {
            header: words.table,
            grow: true,
            value: (row) => row.name,
            cell: (row) => <DatasetLink lake={lake} name={row.name} />,
          },
          { header: words.type, value: (row) => lookOf(lake, row.name).type },
          {
            header: t.sources,
            align: "right",
            value: (row) => row.sources,
            cell: (row) => formatNumber(row.sources),
          },
          {
            header: t.directDependants,
            align: "right",
            value: (row) => row.direct,
            cell: (row) => formatNumber(row.direct),
          },
          isFollowed && {
            header: t.allDependants,
            align: "right",
            value: (row) => row.total,
            cell: (row) => formatNumber(row.total),
          },
          {
            header: t.writtenBy,
            value: (row) => row.writers.map(({ job }) => job).join(" ") || null,
            cell: ({ writers }) =>
              writers.length > 0 && (
                <Inline gap={3}>
                  {writers.slice(0, 2).map((link, place) => (
                    <Writer key={place} link={link} />
                  ))}
                </Inline>
              ),
          },
          { header: t.lastWritten, value: (row) => row.written, cell: (row) => <Time at={row.written} /> },
        ]}
      />
    </Page>
  );
}
