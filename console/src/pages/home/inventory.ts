import { useRow, useRows } from "../../api";

/** Home is left open all day, and each of its reads is an event of the audit log. */
export const LIVE = { refetchInterval: 60_000 };

export interface Counts {
  tables: number;
  views: number;
  namespaces: number;
}

/** Opens no file, so Home has its shape before the sizes come. */
export function useCounts() {
  return useRow<Counts>(
    `SELECT count(*) FILTER (WHERE type NOT IN ('namespace', 'volume', 'view')) AS tables,
count(*) FILTER (WHERE type = 'view') AS views, count(DISTINCT namespace) FILTER (WHERE type <> 'namespace') AS namespaces
FROM system.contents`,
    [],
    LIVE,
  );
}

/** The sizes are null for a table that the user may not read whole. */
export interface Stored {
  namespace: string;
  name: string;
  stored_rows: number | string | null;
  data_files: number | null;
  size_bytes: number | null;
  changed_at: number | null;
}

export function useInventory() {
  return useRows<Stored>(
    "SELECT namespace, name, stored_rows, data_files, size_bytes, changed_at FROM system.inventory WHERE type <> 'view'",
    [],
    LIVE,
  );
}

/** Null if it is known for none of them. */
export function total(
  tables: readonly Stored[],
  column: "stored_rows" | "data_files" | "size_bytes",
): number | null {
  const known = tables.filter((table) => table[column] !== null);
  return known.length ? known.reduce((sum, table) => sum + Number(table[column]), 0) : null;
}

/** The tables that have a value in the column, greatest first. */
export function ranked(tables: readonly Stored[], column: "changed_at" | "size_bytes"): Stored[] {
  return tables.filter((table) => table[column]).sort((a, b) => Number(b[column]) - Number(a[column]));
}

const HOUR = 3_600_000;

/** How many tables last changed within an hour, a day and a week, and how many before that. */
export function countByAge(tables: readonly Stored[], now: number): number[] {
  const limits = [HOUR, 24 * HOUR, 7 * 24 * HOUR, Infinity];
  const ages = tables.map(({ changed_at }) =>
    changed_at === null ? -1 : limits.findIndex((limit) => now - changed_at < limit),
  );
  return limits.map((_, age) => ages.filter((other) => other === age).length);
}
