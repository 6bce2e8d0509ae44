import { type ReactNode, useMemo } from "react";
import { formatBytes, formatNumber, words } from "../../i18n";
import { type Column, DataTable, Muted, Time } from "../../ui";
import css from "./catalog.module.css";
import type { Figures } from "./data";
import { type Entry, entryKey, isContainer, nameOf } from "./entries";
import { EntryLink, TagBadges, targetOf } from "./looks";
import { t } from "./messages";

export interface EntryListProps {
  entries: readonly Entry[];
  /** By dotted name. Null for a list that has none. */
  figures: ReadonlyMap<string, Figures> | undefined | null;
  /** The columns that a search has matched, by dotted name. */
  matched?: ReadonlyMap<string, string[]>;
  /** Names are shown with their namespaces. */
  qualified?: boolean;
  toolbar?: ReactNode;
  empty: ReactNode;
}

export function EntryList({ entries, figures, matched, qualified, toolbar, empty }: EntryListProps) {
  const columns = useMemo((): (Column<Entry> | false)[] => {
    const of = (entry: Entry) =>
      isContainer(entry) || entry.type === "volume" ? undefined : figures?.get(entry.path.join("."));
    const figure = (
      header: string,
      width: number,
      key: "stored_rows" | "size_bytes",
      format = formatNumber,
    ) =>
      figures !== null && {
        header,
        width,
        align: "right" as const,
        value: (entry: Entry) => of(entry)?.[key],
        cell: (entry: Entry) => (of(entry)?.[key] == null ? null : format(of(entry)?.[key])),
      };
    return [
      {
        header: words.name,
        width: figures === null ? "70%" : "27%",
        value: (entry) => (qualified ? entry.path.join(".") : nameOf(entry)),
        cell: (entry) => <EntryLink entry={entry} qualified={qualified} />,
      },
      figures === null && {
        header: words.type,
        width: 132,
        value: (entry) => t.types[entry.type],
        cell: (entry) => <Muted>{t.types[entry.type]}</Muted>,
      },
      figures !== null && {
        header: words.description,
        grow: true,
        value: (entry) => of(entry)?.description,
        cell: (entry) => {
          const columns = matched?.get(entry.path.join("."));
          return (
            <span className={css.line}>
              <span className={css.cut}>
                {columns?.length ? <Muted>{t.matchedColumns(columns)}</Muted> : of(entry)?.description}
              </span>
              <TagBadges tags={entry.tags} most={1} />
            </span>
          );
        },
      },
      figure(t.storedRows, 112, "stored_rows"),
      figure(t.size, 84, "size_bytes", formatBytes),
      figures !== null && {
        header: t.changed,
        width: 124,
        align: "right",
        value: (entry) => of(entry)?.changed_at,
        cell: (entry) => <Time at={of(entry)?.changed_at} />,
      },
    ];
  }, [figures, matched, qualified]);
  return (
    <DataTable
      label={t.contents}
      rows={entries}
      columns={columns}
      rowKey={entryKey}
      rowLink={targetOf}
      toolbar={toolbar}
      empty={empty}
      maxHeight={`max(300px, 100vh - ${qualified ? 166 : 196}px)`}
    />
  );
}
