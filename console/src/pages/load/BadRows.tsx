import type { ReactNode } from "react";
import { joinName, splitName, useRows } from "../../api";
import { DataTable, Muted, QueryState } from "../../ui";
import { t } from "./messages";

export interface BadRow {
  source: string | null;
  place: string | null;
  column_name: string | null;
  reason: string;
  hint: string | null;
  raw: string | null;
}

export function BadRows({ rows }: { rows: readonly BadRow[] }) {
  return (
    <DataTable
      label={t.badRows}
      rows={rows}
      maxHeight={480}
      columns={[
        {
          header: t.place,
          width: "18%",
          wrap: true,
          cell: ({ source, place }) => (
            <span data-tip={source ?? undefined}>
              {[source?.split("/").at(-1), place].filter(Boolean).join(", ")}
            </span>
          ),
        },
        { header: t.column, cell: (row) => row.column_name },
        {
          header: t.reason,
          grow: true,
          wrap: true,
          cell: ({ reason, hint }) => (
            <>
              <div>{reason}</div>
              {hint && <Muted small>{hint}</Muted>}
            </>
          ),
        },
        { header: t.raw, grow: true, cell: ({ raw }) => raw && <code>{raw}</code> },
      ]}
    />
  );
}

export const MOST_REJECTS = 100;

export interface RejectsProps {
  /** The rejects table, as the server spelled it. */
  table: string;
  /** Null for those of loads. */
  pipe: string | null;
  count?: number;
  empty?: ReactNode;
}

/** The latest rows of a rejects table. */
export function Rejects({ table, pipe, count = MOST_REJECTS, empty }: RejectsProps) {
  const rows = useRows<BadRow>(
    `SELECT source, place, column_name, reason, hint, left(CAST(raw AS STRING), 1000) AS raw
     FROM ${joinName(splitName(table))} WHERE ${pipe === null ? "pipe IS NULL" : "pipe = $1"}
     ORDER BY id DESC LIMIT ${Math.min(count, MOST_REJECTS)}`,
    pipe === null ? [] : [pipe],
    { staleTime: 0 },
  );
  return (
    <QueryState compact query={rows} empty={empty}>
      {(rows) => <BadRows rows={pipe === null ? rows.toReversed() : rows} />}
    </QueryState>
  );
}
